"""Embeddings as input: a prompt given as rows of `llama_batch.embd` is the same as its token ids.

Each reply is fed back a token at a time, so the right pick at every step is the greedy continuation.
"""

from collections.abc import Sequence

from sayback import cases, must
from sayback.models.prompts import filler
from sayback.probes.decode import Batch, Decode
from sayback.sources import report

LLAMA_BATCH = report("llama.cpp", "blob/master/include/llama.h") + " (llama_batch)"
IDS = "embd/token_ids_play_the_script"
ROWS = "embd/rows_give_the_logits_of_their_ids"
POSITIONS = {"automatic": None, "explicit": 0, "explicit-from-100": 100}


def in_turn(parts: Sequence[tuple[Sequence[int], bool]], start: int | None) -> list[Batch]:
    """A batch for each part, of embeddings or not. Positions count from `start`, or are left to the engine."""
    batches = []
    for tokens, embd in parts:
        batches.append(Batch(tokens, embd, None if start is None else range(start, start + len(tokens))))
        start = None if start is None else start + len(tokens)
    return batches


def fed_back(reply: Sequence[int], *, embd: bool = False) -> list[tuple[Sequence[int], bool]]:
    return [([token], embd) for token in reply[:-1]]


@must(LLAMA_BATCH)
def test_token_ids_play_the_script(decode: Decode) -> None:
    """A prompt decoded as token ids gives the scripted tokens, one after another."""
    prompt, reply = decode.playing("abc")
    decode.expect(in_turn([(prompt, False), *fed_back(reply)], 0), reply)


@must(LLAMA_BATCH, after=IDS)
def test_rows_give_the_logits_of_their_ids(decode: Decode) -> None:
    """A prompt given as embeddings alone, with every field of the batch filled in, gives the logits of its ids."""
    prompt, reply = decode.playing("abc")
    count = len(prompt)
    decode.expect([Batch(prompt, True, range(count), [0] * count, [count - 1])], reply[:1])


@must(LLAMA_BATCH, after=ROWS)
def test_rows_need_no_other_field(decode: Decode) -> None:
    """With no positions, sequences or flags, embeddings go to sequence 0 from position 0, and the last has logits."""
    prompt, reply = decode.playing("abc")
    decode.expect([Batch(prompt, True)], reply[:1])


@must(LLAMA_BATCH, after=ROWS)
@cases("start", POSITIONS)
def test_rows_followed_by_tokens(decode: Decode, start: int | None) -> None:
    """Token ids after a batch of embeddings go on from it, to the same continuation."""
    prompt, reply = decode.playing("abc")
    batches = in_turn([(prompt[:200], True), (prompt[200:], False), *fed_back(reply)], start)
    decode.expect([Batch(prompt[:200], True, batches[0].pos, logits=[]), *batches[1:]], reply)


@must(LLAMA_BATCH, after=ROWS)
@cases("start", POSITIONS)
def test_rows_follow_what_the_cache_holds(decode: Decode, start: int | None) -> None:
    """Embeddings after token ids, and after other embeddings, go on from them, to the same continuation."""
    prompt, reply = decode.playing("abc")
    batches = in_turn([(prompt[:3], False), (prompt[3:], True), *fed_back(reply, embd=True)], start)
    decode.expect([Batch(prompt[:3], False, batches[0].pos, logits=[]), *batches[1:]], reply)


@must(LLAMA_BATCH, after=ROWS)
def test_each_flagged_row_has_its_own_logits(decode: Decode) -> None:
    """In one batch of embeddings, each row that asks for logits gets those of its own place."""
    prompt, reply = decode.playing("abcde")
    tokens = prompt + reply[:-1]
    flagged = [len(prompt) - 1 + step for step in (0, 2, 3)]
    decode.expect([Batch(tokens, True, range(len(tokens)), logits=flagged)], [reply[step] for step in (0, 2, 3)])


@must(LLAMA_BATCH, after=ROWS)
def test_rows_beyond_one_micro_batch(decode: Decode) -> None:
    """A batch of over 800 embeddings, which llama.cpp splits at 512 by default, gives the same continuation."""
    prompt, reply = decode.playing("abc", before=filler(600))  # the script lies beyond the split
    decode.expect(in_turn([(prompt + reply[:1], True), *fed_back(reply[1:])], 0), reply[1:])


@must(LLAMA_BATCH, after=ROWS)
@cases("interleaved", {"one-after-the-other": False, "interleaved": True})
def test_two_sequences_in_a_batch(decode: Decode, interleaved: bool) -> None:
    """Two prompts in one batch of embeddings each give their own logits and their own continuation."""
    prompts, replies = zip(decode.playing("abc"), decode.playing("XYZ"), strict=True)
    length = len(prompts[0])
    places = [(sequence, pos) for sequence in (0, 1) for pos in range(length)]
    places.sort(key=lambda place: place[1] if interleaved else 0)
    first = Batch(
        [prompts[sequence][pos] for sequence, pos in places],
        embd=True,
        pos=[pos for _, pos in places],
        seq_id=[sequence for sequence, _ in places],
        logits=[places.index((sequence, length - 1)) for sequence in (0, 1)],
    )
    pairs = list(zip(*replies, strict=True))
    steps = [Batch(pair, False, [length + step] * 2, [0, 1], [0, 1]) for step, pair in enumerate(pairs[:-1])]
    decode.expect([first, *steps], [token for pair in pairs for token in pair])
