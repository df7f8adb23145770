"""The promises of llama.h about tokens, batches, samplers and templates, and those of mtmd.h about chunks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sayback import BOS, END, Api, Harm, Launch, cases, must, observed, spell
from sayback.models.miniatures import projector
from sayback.models.miniatures.spec import MiniatureSpec
from sayback.probes.library import MODEL, VOCAB, Filled, Handle, Library
from sayback.sources import LLAMA_H, MTMD_H

OPT_IN = True  # but a target that is a library takes it unasked
EXACT: dict[str, Any] = {"apis": Api.OPENAI, "edition": 3, "harm": Harm.TEXT}
TOKENIZERS: dict[str, Any] = {**EXACT, "models": ("echo", "echo-spm")}
LOGITS = (1.0, 3.0, 0.5, 2.0, -1.0)  # of the tokens 0 to 4, whose odds are about .08, .62, .05, .23 and .01
TURNS = [("system", "S"), ("user", "U"), ("assistant", "A"), ("user", "V")]
CHATML = (
    "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in TURNS).encode() + b"<|im_start|>assistant\n"
)


@must(LLAMA_H, **TOKENIZERS)
@cases("text", {"plain": b"x y\nz", "empty": b"", "nul": b"x\0y", "wide": "丁".encode(), "control": b"<|im_end|>x"})
def test_text_comes_back_from_its_ids(library: Library, text: bytes) -> None:
    """llama_tokenize gives the vocabulary's ids, after BOS if that is asked for, and llama_detokenize their text."""
    vocabulary = library.vocabulary
    ids = [vocabulary.ids[token] for token in vocabulary.tokenize(text.decode())]
    assert library.ids(text, bos=True).items == [vocabulary.id_of(BOS), *ids]
    assert library.text(ids).items == text


@must(LLAMA_H, **TOKENIZERS)
def test_control_token_can_be_taken_as_text(library: Library) -> None:
    """Without parse_special, the name of a control token is plain text."""
    assert library.vocabulary.id_of(END) not in library.ids(b"<|im_end|>", special=False).items


@must(LLAMA_H, hazardous=True, **TOKENIZERS)
@cases("text", {"invalid": b"a\xff\xe4", "beyond-unicode": b"\xf4\x90\x80\x80"})
def test_any_bytes_can_be_tokenized(library: Library, text: bytes) -> None:
    """Bytes that are no UTF-8 give some tokens, and do not end the process."""
    assert library.ids(text).count > 0


@must(LLAMA_H, **EXACT)
@cases("function", {name: name for name in ("tokenize", "detokenize", "token_to_piece")})
def test_short_buffer_tells_the_size(library: Library, function: str) -> None:
    """A buffer that is one item too short is not overrun, and the result is minus the size that is needed."""
    end = library.vocabulary.id_of(END)

    def piece(room: int) -> Filled:
        options = {"vocab": VOCAB, "token": end, "length": room, "lstrip": 0, "special": True}
        return library.filling("llama_token_to_piece", "buf", room, **options)

    fills: dict[str, tuple[Callable[[int], Filled], int]] = {
        "tokenize": (lambda room: library.ids(b"xyz", room), 3),
        "detokenize": (lambda room: library.text([end, end], room), 20),
        "token_to_piece": (piece, 10),
    }
    fill, size = fills[function]
    assert (fill(size - 1).count, fill(size).count) == (-size, size)


@observed(LLAMA_H, apis=Api.OPENAI, edition=3)
def test_tokens_that_end_a_reply(library: Library) -> list[str]:
    """Which of the fixture's control tokens llama_vocab_is_eog accepts."""
    spec = library.vocabulary.spec
    ids = {name: library.ids(name.encode()).items[0] for name in (*spec.end_tokens, *spec.controls)}
    return [name for name, token in ids.items() if library("llama_vocab_is_eog", vocab=VOCAB, token=token)]


@must(LLAMA_H, **EXACT)
def test_batch_gives_the_logits_that_it_asks_for(library: Library) -> None:
    """After llama_decode the last row leads with the script's token, for a prompt and for the token after it."""
    context, prompt = library.context(), library.prompt("ab")
    picks = [int(context.after(prompt).argmax()), int(context.after(prompt[:1], len(prompt)).argmax())]
    assert picks == list(map(library.vocabulary.id_of, spell("ab")))


@must(LLAMA_H, hazardous=True, **EXACT)
def test_row_that_asked_for_no_logits_is_null(library: Library) -> None:
    """llama_get_logits_ith gives NULL for a token whose logits were not asked for. A build without NDEBUG aborts."""
    context = library.context()
    context.after(library.prompt("ab"))
    assert context.logits(3) is None


@must(LLAMA_H, **EXACT | {"harm": Harm.SHAPE})
@cases(
    "ids, start, sequence",
    {
        "empty": ([], 9, 0),
        "no-such-token": ([99_999], 9, 0),
        "no-such-sequence": ([40], 0, 1),
        "gap": ([40], 12, 0),
        "same-position": ([40], 8, 0),
    },
)
def test_invalid_batch_is_refused(library: Library, ids: list[int], start: int, sequence: int) -> None:
    """llama_decode returns -1 for an invalid batch, and leaves the memory as it was."""
    context = library.context()
    context.after([40] * 9)
    assert (context.decode(ids, start, sequence), context.last_position()) == (-1, 8)


@must(LLAMA_H, **EXACT | {"harm": Harm.SHAPE})
def test_full_context_is_reported(library: Library) -> None:
    """llama_decode returns 1 for a token that the context has no room for, and leaves the memory as it was."""
    context = library.context(n_ctx=256)
    size = library("llama_n_ctx", ctx=context.handle)
    context.after([40] * size)
    assert (size >= 256, context.decode([40], size), context.last_position()) == (True, 1, size - 1)


@observed(LLAMA_H, apis=Api.OPENAI, edition=3)
def test_size_of_a_context(library: Library) -> dict[str, int]:
    """What llama_n_ctx says of a context for 100 tokens, for 300, and for 1,000 in three sequences."""
    asked = {"100": (100, 1), "300": (300, 1), "1000 in 3": (1000, 3)}
    contexts = {name: library.context(n_ctx=size, n_seq_max=count) for name, (size, count) in asked.items()}
    return {name: library("llama_n_ctx", ctx=context.handle) for name, context in contexts.items()}


def applied(library: Library, sampler: Handle) -> dict[str, Any]:
    data = [{"fields": {"id": token, "logit": logit}} for token, logit in enumerate(LOGITS)]
    candidates = {"fields": {"data": data, "size": len(data), "selected": -1}}
    answer = library.answer("llama_sampler_apply", {"smpl": sampler, "cur_p": candidates}, show=["cur_p"])
    after: dict[str, Any] = answer["shown"]["cur_p"]
    return after


def logits_in(candidates: dict[str, Any]) -> dict[int, float]:
    kept = candidates["data"][: candidates["size"]]
    return {each["id"]: round(each["logit"], 3) for each in kept if each["logit"] is not None}


@must(LLAMA_H, **EXACT)
@cases(
    "name, arguments, left",
    {
        "top-k": ("top_k", {"k": 2}, {1: 3, 3: 2}),
        "top-k-off": ("top_k", {"k": 0}, dict(enumerate(LOGITS))),
        "top-p": ("top_p", {"p": 0.9, "min_keep": 1}, {1: 3, 3: 2, 0: 1}),
        "min-p": ("min_p", {"p": 0.2, "min_keep": 1}, {1: 3, 3: 2}),
        "temperature": ("temp", {"t": 2}, {token: logit / 2 for token, logit in enumerate(LOGITS)}),
        "temperature-zero": ("temp", {"t": 0}, {1: 3}),
    },
)
def test_sampler_leaves_its_candidates(library: Library, name: str, arguments: dict[str, Any], left: object) -> None:
    """Each sampler leaves the candidates and the logits that its definition gives."""
    assert logits_in(applied(library, library(f"llama_sampler_init_{name}", **arguments))) == left


@must(LLAMA_H, **EXACT)
def test_penalties_count_accepted_tokens(library: Library) -> None:
    """The penalties for repetition, frequency and presence apply to the tokens that were accepted, and to no other."""
    penalties = {"penalty_last_n": 8, "penalty_repeat": 2, "penalty_freq": 0.5, "penalty_present": 0.25}
    sampler = library("llama_sampler_init_penalties", n_vocab=len(LOGITS), **penalties)
    for token in (1, 1, 4):
        library("llama_sampler_accept", smpl=sampler, token=token)
    assert logits_in(applied(library, sampler)) == {0: 1, 1: 0.25, 2: 0.5, 3: 2, 4: -2.75}


@must(LLAMA_H, **EXACT)
def test_chain_selects_a_token(library: Library) -> None:
    """A chain applies its samplers in order, and the greedy one selects the likeliest candidate that is left."""
    chain = library("llama_sampler_chain_init", params=library("llama_sampler_chain_default_params"))
    bias = {"n_vocab": len(LOGITS), "n_logit_bias": 1, "logit_bias": [{"fields": {"token": 1, "bias": -9}}]}
    for sampler in (library("llama_sampler_init_logit_bias", **bias), library("llama_sampler_init_greedy")):
        library("llama_sampler_chain_add", chain=chain, smpl=sampler)
    after = applied(library, chain)
    assert after["data"][after["selected"]]["id"] == 3


@must(LLAMA_H, **EXACT)
def test_seed_repeats_its_draws(library: Library) -> str:
    """Two samplers with one seed draw the same tokens, and not always the likeliest."""

    def draws() -> str:
        sampler = library("llama_sampler_init_dist", seed=42)
        return "".join(
            str(each["data"][each["selected"]]["id"]) for each in (applied(library, sampler) for _ in range(16))
        )

    first = draws()
    assert (draws(), len(set(first)) > 1) == (first, True)
    return first


@must(LLAMA_H, **EXACT)
def test_grammar_bars_other_tokens(library: Library) -> None:
    """A grammar that does not parse gives NULL, and one that does leaves only the tokens that fit it."""

    def sampler(grammar: str) -> Any:
        return library("llama_sampler_init_grammar", vocab=VOCAB, grammar_str=grammar, grammar_root="root")

    context, chain = (
        library.context(),
        library("llama_sampler_chain_init", params=library("llama_sampler_chain_default_params")),
    )
    context.after(library.prompt("ab"))
    for each in (sampler('root ::= "z"'), library("llama_sampler_init_greedy")):
        library("llama_sampler_chain_add", chain=chain, smpl=each)
    picked = library("llama_sampler_sample", smpl=chain, ctx=context.handle, idx=-1)
    assert (sampler("root ::= x"), library.text([picked]).items) == (None, b"z")


def rendered(library: Library, template: str, room: int = 600) -> Filled:
    chat = [{"fields": {"role": role, "content": text}} for role, text in TURNS]
    options = {"tmpl": template, "chat": chat, "n_msg": len(chat), "add_ass": True, "length": room}
    return library.filling("llama_chat_apply_template", "buf", room, **options)


@must(LLAMA_H, **EXACT)
def test_chatml_is_rendered(library: Library) -> None:
    """ChatML is rendered by name and from the file's template, a short buffer learns the size, and others give -1."""
    own = library("llama_model_chat_template", model=MODEL, name=None)
    assert [rendered(library, template).items for template in ("chatml", own)] == [CHATML, CHATML]
    assert (rendered(library, "chatml", 9).count, rendered(library, "{{ nothing }}").count) == (len(CHATML), -1)


@observed(LLAMA_H, apis=Api.OPENAI, edition=3)
def test_built_in_templates(library: Library) -> dict[str, str]:
    """What each built-in template makes of one conversation."""
    names = library.filling("llama_chat_builtin_templates", "output", 100, len=100).items
    return {name: rendered(library, name).items.decode(errors="replace") for name in names}


@must(MTMD_H, models=Launch.PROJECTOR.of("mini-gemma3"), **EXACT)
def test_picture_becomes_a_chunk(library: Library) -> None:
    """mtmd_tokenize puts a picture's chunk between the texts, or returns 1 if one lacks, and the chunk encodes."""
    params = {**library("mtmd_context_params_default"), "fields": {"use_gpu": False, "n_threads": 1}}
    context = library("mtmd_init_from_file", mmproj_fname=library.projector_path, text_model=MODEL, ctx_params=params)
    assert context, "the projector loads"
    pixels, chunks = projector.picture("chunk"), library("mtmd_input_chunks_init")
    bitmap = library("mtmd_bitmap_init", nx=projector.SIDE, ny=projector.SIDE, data=pixels.tobytes())

    def tokenized(text: str) -> int:
        fields = {"fields": {"text": text, "text_len": len(text), "add_special": True, "parse_special": True}}
        return int(library("mtmd_tokenize", ctx=context, output=chunks, text=fields, bitmaps=[bitmap], n_bitmaps=1))

    marker = library("mtmd_default_marker")
    assert (tokenized(marker * 2), tokenized(f"a{marker}b")) == (1, 0)
    count = library("mtmd_input_chunks_size", chunks=chunks)
    each = [library("mtmd_input_chunks_get", chunks=chunks, idx=place) for place in range(count)]
    found = [[library(f"mtmd_input_chunk_get_{what}", chunk=chunk) for what in ("type", "n_tokens")] for chunk in each]
    assert found == [[0, 3], [1, projector.TOKENS], [0, 2]]
    assert library("mtmd_encode_chunk", ctx=context, chunk=each[1]) == 0
    golden = projector.embedded(library.session.spec(library.model, MiniatureSpec).design, pixels).ravel()
    rows = library.floats("mtmd_get_output_embd", len(golden), ctx=context)
    assert rows is not None and np.abs(rows - golden).max() < 0.05, "the rows are those of the NumPy pass"
