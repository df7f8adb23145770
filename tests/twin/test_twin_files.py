"""From what --for names to a twin, without an engine."""

import json

import gguf
import numpy as np
import pytest

from command import invoked
from sayback.errors import Unsupported, UsageError
from sayback.models import gguf_keys
from sayback.models.gguf_header import read_header
from sayback.models.twin import turns, weights
from sayback.models.twin.chat_template import ChatTemplate
from sayback.models.twin.reference import SPLITTINGS
from sayback.models.twin.spec import check_usable, twin_of
from sayback.models.twin.turns import SAMPLE_TOOLS, Turn
from sayback.models.user_model import user_model
from small_models import TEMPLATE, write_folder

pytestmark = pytest.mark.slow  # templates are rendered in a process of their own
SAVE = ("save", {"text": "Paris"})
EACH = "{% for m in messages %}{{ m.role + ': ' }}BODY{{ '<|end|>' }}{% endfor %}"


def twin(path):
    return twin_of(user_model(str(path)))


def template(body, opening=""):
    source = EACH.replace("BODY", body) + "{% if add_generation_prompt %}assistant: " + opening + "{% endif %}"
    return ChatTemplate("test", source, "<s>", "</s>")


@pytest.mark.parametrize("size", [300, 2**18 - 514, 2**18])
def test_weights_say_any_id_from_its_two_digits(size):
    layout = weights.CueLayout(size)
    tensors = weights.tensors(layout)
    plays = tensors["token_embd.weight"]
    output = tensors["output.weight"]["values"] * tensors["output.weight"]["scale"][:, None].astype(np.float32)
    value, out = tensors["blk.0.attn_v.weight"].reshape(2, 32, 32), tensors["blk.0.attn_output.weight"]

    def said(low, high, current):
        heard = np.concatenate([value[0] @ plays[low], value[1] @ plays[high]])
        logits = output[:, 1:] @ (plays[current] + out @ heard)[1:]
        second, first = np.sort(logits)[-2:]
        assert first - second >= 39 and (low < size or abs(first) < 100)
        return logits.argmax()

    for number in (0, 1, size // 2, size - 1, size + 7):
        high, low = divmod(number, layout.base)
        assert said(size + low, size + high, current=size - 1 - number % size) == number
    assert said(size - 1, size + 3, current=0) == size + (size - 1) % layout.base


def test_file_keeps_the_real_ids_and_is_read_by_the_gguf_package(tmp_path):
    spec = twin(write_folder(tmp_path / "mine"))
    spec.write(tmp_path / "twin.gguf")
    reader = gguf.GGUFReader(tmp_path / "twin.gguf")
    tokens = reader.fields["tokenizer.ggml.tokens"].contents()
    assert tokens[: spec.layout.first_cue] == spec.vocabulary.tokens and tokens[-1] == spec.signature
    assert reader.fields["tokenizer.chat_template"].contents() == TEMPLATE
    assert [spec.vocabulary.named(role) for role in ("eos", "eot")] == ["<|im_end|>", "<|stop|>"]
    assert not read_header(tmp_path / "twin.gguf").damage
    with pytest.raises(UsageError, match="a twin itself"):
        check_usable([str(tmp_path / "twin.gguf")], [])


def test_fingerprint_follows_the_content_and_not_the_name(tmp_path):
    one, same = (twin(write_folder(tmp_path / name)).fingerprint for name in "ab")
    assert one == same != twin(write_folder(tmp_path / "c", TEMPLATE + " ")).fingerprint


def test_reference_merges_within_words_and_keeps_special_tokens(tmp_path):
    spec = twin(write_folder(tmp_path / "mine"))
    pieces = [spec.vocabulary.piece(number) for number in spec.reference.encode("Hello planets<think>123</s>")]
    assert pieces == [b"Hello", b" planet", b"s", b"<think>", b"12", b"3", b"</", b"s", b">"]


def test_sentencepiece_folder_adds_a_space_and_falls_back_to_bytes(tmp_path):
    tokens = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "ab", "▁a", "</s>"]
    model = {"vocab": {text: n for n, text in enumerate(tokens)}, "merges": ["a b", "▁ a"], "byte_fallback": True}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model, "normalizer": {"type": "Prepend"}}))
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": {"content": "</s>"}}')
    encoded = twin(tmp_path).reference.encode("ab aé")
    assert [tokens[number] for number in encoded] == ["▁", "ab", "▁a", "<0xC3>", "<0xA9>"]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("glm5", "I'm 1234", "I|'m| |123|4"),
        ("granite-docling", "a 1234", "a| 1234"),
        ("tekken-num3", "aB 1234567", "a|B| |1|234|567"),
        ("kimi-k2", "ab世界cD I'm 1234!\n/", "ab|世界|c|D| I'm| |123|4|!\n|/"),
        ("seed-coder", "a:\n12", "a|:|\n|1|2"),
        ("bailingmoe2", "I'M:\n 12", "I|'M|:\n| |1|2"),
        ("laguna", "a:\r\n\n b", "a|:|\r\n\n| b"),
        ("minicpm5", "a  1234", "a|  |123|4"),
    ],
)
def test_pre_tokenizer_splits_words(name, text, words):
    (splitting,) = (each for each in SPLITTINGS if name in each.names)
    assert splitting.words(text) == words.split("|")


def test_folder_has_its_template_for_tools_in_a_file(tmp_path):
    folder = write_folder(tmp_path / "mine")
    (folder / "chat_template.jinja").write_text("plain")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tool_use.jinja").write_text("with tools")
    assert (twin(folder).template.source, twin(folder).template.source_with_tools) == ("plain", "with tools")


def test_ollamas_gemma4_is_bpe_and_may_get_a_bos(tmp_path):
    own = {"model": "llama", "pre": "gemma4", "merges": ["b c", "a b"], "add_bos_token": False, "eos_token_id": 4}
    own["tokens"] = ["a", "b", "c", "ab", "</s>", "bc", *(f"<0x{byte:02X}>" for byte in range(256))]
    header = gguf_keys.encoded({"general.architecture": "gemma4"} | {gguf_keys.GGML + key: own[key] for key in own})
    gguf_keys.write(tmp_path / "gemma.gguf", header, {})
    spec = twin(tmp_path / "gemma.gguf")
    assert (spec.vocabulary.family, spec.reference.encode("abc"), spec.vocabulary.adds_bos) == ("gemma4", [0, 5], None)


def test_bare_template_gets_its_special_tokens_guessed(tmp_path):
    (tmp_path / "mine.jinja").write_text(TEMPLATE)
    vocabulary = twin(tmp_path / "mine.jinja").vocabulary
    assert vocabulary.named("eos") == "<|im_end|>"
    assert [vocabulary.is_control(vocabulary.specials[text]) for text in ("<|im_start|>", "<think>")] == [True, False]


def test_turn_is_what_the_template_adds_to_its_generation_prompt():
    written = turns.written(ChatTemplate("test", TEMPLATE, "", ""), Turn("Hi", "So", [SAVE]), SAMPLE_TOOLS)
    call = '<tool_call>\n{"name": "save", "arguments": {"text": "Paris"}}\n</tool_call>'
    assert written == f"<think>\nSo\n</think>\n\nHi\n{call}<|im_end|>"


def test_block_that_the_generation_prompt_opens_is_closed():
    assert turns.written(template("{{ m.content }}", "<think>"), Turn("Hi", "So")) == "So</think>Hi<|end|>"


@pytest.mark.parametrize(
    ("body", "turn", "reason"),
    [
        ("{{ m.content }}", Turn("Hi", "So"), "drops or alters reasoning"),
        ("{{ m.content }}", Turn(calls=[SAVE]), "drops or alters calls"),
        ("{{ m.content }}{{ (m.tool_calls or [])[:1] | tojson }}", Turn(calls=[SAVE, SAVE]), "a second call"),
        ("{{ m.tool_calls | tojson if m.tool_calls else m.content }}", Turn("Hi", calls=[SAVE]), "beside a call"),
        ("{{ raise_exception('no tools') if tools else m.content }}", Turn(calls=[SAVE]), "no tools"),
    ],
)
def test_what_a_template_cannot_express_is_unsupported(body, turn, reason):
    with pytest.raises(Unsupported, match=reason):
        turns.written(template(body), turn, SAMPLE_TOOLS if turn.calls else ())


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "has no chat template"),
        ("just words", "holds no Jinja"),
        ("{% if %}", "not valid Jinja: line 1"),
        ("{{ ''.__class__ }}", "reaches for Python's internals"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "loops"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "calls itself"),
        ("{% for a in range(99999) %}{{ 'x' * 999 }}{% endfor %}", "without bound"),
        ("{{ messages | string | center(2 * 10 ** 9) | length }}", "without bound|or memory"),
        ("x" * 2**21, "larger than 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_unusable_template_is_refused(tmp_path, source, words):
    (tmp_path / "mine.jinja").write_text(source)
    with pytest.raises(UsageError, match=words):
        check_usable([str(tmp_path / "mine.jinja")], [])


@pytest.mark.parametrize("text", ["[]", '{"model": {"merges": [], "vocab": 1}}', '{"model": {"type": "Unigram"}}', "{"])
def test_foreign_tokenizer_file_is_refused(tmp_path, text):
    (tmp_path / "tokenizer.json").write_text(text)
    with pytest.raises(UsageError, match=r"not laid out|only a BPE|not JSON"):
        check_usable([str(tmp_path)], [])


def test_fixtures_writes_the_twin_for_a_running_server(tmp_path):
    folder = write_folder(tmp_path / "mine")
    output = invoked("fixtures", tmp_path / "out", "echo", "--for", folder).output
    assert f"fingerprint {twin(folder).fingerprint}" in output
    assert {"twin-mine.gguf", "twin-mine.Modelfile"} < {path.name for path in (tmp_path / "out").iterdir()}
