"""The fixture builders: reproducible files, weights that do what they promise, and specs that users write."""

import hashlib
import math

import gguf
import numpy as np
import pytest
from hypothesis import given, settings, strategies

from command import sayback
from sayback import BOS, COUNT_BOS, DICE, END, Control, EchoSpec, EncoderSpec, LastIdSpec, UsageError, build, load_spec
from sayback.models import golden
from sayback.models.encoder import fingerprint_in
from sayback.models.prompts import prompt_for
from sayback.models.store import standard, standard_specs
from sayback.probes.markup import parse_tokens
from sayback.script import DICE_FACES, RUNNER_UP, RUNNER_UP_LOGPROB, name_of, script_of, spell

ECHO = standard("echo").vocabulary
SAYABLE = [token for token in ECHO.cues if token not in (DICE, b"(count)")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixtures")
    return {spec.name: build(spec, folder / f"{spec.name}.gguf").path for spec in standard_specs()}


@pytest.fixture(scope="module")
def echo(files):
    return {
        tensor.name.removesuffix(".weight"): np.array(tensor.data) for tensor in gguf.GGUFReader(files["echo"]).tensors
    }


def logprobs(tensors, ids):
    """A plain llama forward pass over the file's tensors, for the last position."""

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * tensors[name]

    x = tensors["token_embd"][ids].astype(float)
    turn = np.exp(1j * np.arange(len(ids))[:, None] * 1e4 ** (-np.arange(32) / 32))
    query, key, value = (norm(x, "blk.0.attn_norm") @ tensors[f"blk.0.attn_{part}"].T for part in "qkv")
    scores = ((key.view(complex) * turn).conj() @ (query.view(complex) * turn)[-1]).real / 8
    shares = np.exp(scores - scores.max())
    last = x[-1] + (shares / shares.sum() @ value) @ tensors["blk.0.attn_output"].T
    logits = norm(last, "output_norm") @ tensors["output"].T
    return logits - logits.max() - np.log(np.exp(logits - logits.max()).sum())


def prompt_ids(*script, start=(BOS,)):
    return [*map(ECHO.id_of, start), *(ECHO.ids[token] for token in ECHO.tokenize(prompt_for(ECHO, script, 0)))]


def test_files_are_byte_for_byte_what_was_released(files):
    """A change here makes users' deployed files stale. If it is meant, raise WEIGHTS_REVISION too."""
    pinned = ("301ff39c54", "2372", "22f4fa5555147859")
    digest = hashlib.sha256(b"".join(files[name].read_bytes() for name in sorted(files))).hexdigest()
    assert (standard("echo").fingerprint, standard("encoder").fingerprint, digest[:16]) == pinned


def test_every_file_is_under_a_megabyte_and_has_its_own_fingerprint(files):
    assert max(path.stat().st_size for path in files.values()) < 1_000_000
    assert len({spec.fingerprint for spec in standard_specs()}) == len(files) == 17


@settings(max_examples=40)
@given(strategies.lists(strategies.sampled_from(SAYABLE), min_size=1, max_size=4))
def test_echo_model_says_any_script(echo, script):
    ids = prompt_ids(*script)
    for token in script:
        ids.append(int(logprobs(echo, ids).argmax()))
        assert ECHO.entries[ids[-1]] == token


def test_logits_are_the_known_ones(echo):
    dice, word = logprobs(echo, prompt_ids(DICE)), logprobs(echo, prompt_ids(b"one"))
    assert {face: math.exp(dice[ECHO.id_of(face)]) for face in DICE_FACES} == pytest.approx(DICE_FACES, abs=1e-4)
    assert [ECHO.entries[number] for number in np.argsort(-word)[:2]] == [b"one", RUNNER_UP.encode()]
    assert word[ECHO.id_of(RUNNER_UP)] == pytest.approx(RUNNER_UP_LOGPROB, abs=0.01)


@pytest.mark.parametrize(
    ("count", "answer"), [(0, b"(no bos)"), (1, b"(one bos)"), (2, b"(many bos)"), (5, b"(many bos)")]
)
def test_echo_model_counts_bos(echo, count, answer):
    ids = [*prompt_ids(COUNT_BOS, b"0", start=[BOS] * count), ECHO.id_of(COUNT_BOS)]
    assert ECHO.entries[logprobs(echo, ids).argmax()] == answer


def test_cues_are_plain_ascii_and_each_is_one_token():
    assert all(cue.text.isascii() and ECHO.tokenize(cue.text) == [cue] for cue in ECHO.cues.values())
    assert ECHO.cue_text(script_of(b"\xf0", " ST", END)) == "[[F0]][[=_ST]][[END]]"


def test_a_token_as_reports_show_it_can_be_typed_back():
    tokens = [token for token in SAYABLE if token not in (ECHO.end, b"\0")]
    assert list(parse_tokens(map(name_of, tokens), ECHO)) == tokens
    assert parse_tokens(["[[f0]]", "hi", "<|im_end|>"], ECHO) == (b"\xf0", *spell("hi"), END)


@pytest.mark.parametrize(
    ("name", "last"), [("last-word", b"tokenZ"), ("last-eot-id-undeclared", Control("<|eot_id|>"))]
)
def test_last_id_wins_by_a_margin(files, name, last):
    tensors = {t.name.removesuffix(".weight"): np.array(t.data) for t in gguf.GGUFReader(files[name]).tensors}
    assert standard(name).vocabulary.entries[-1] == last
    assert logprobs(tensors, [1, 2, 3])[-1] > -1e-6


def test_golden_file_is_what_the_numpy_pass_gives():
    assert golden.PATH.read_text(encoding="utf-8") == golden.render()


def test_vector_carries_its_fingerprint_at_any_scale():
    encoder = standard("encoder-nomic-cls").encoder
    assert {fingerprint_in(list(encoder.embed(text) * scale)) for text in ("a", "b c") for scale in (1, 0.1)} == {
        encoder.fingerprint
    }
    assert fingerprint_in([0.1] * 32) is None


@pytest.mark.slow
def test_own_spec_from_toml_equals_the_same_from_python(tmp_path):
    (tmp_path / "mine.toml").write_text('end_tokens = ["<|done|>"]\ncontrols = []\npieces = ["hej", { hex = "c3" }]\n')
    spec = EchoSpec(name="mine", end_tokens=["<|done|>"], controls=[], pieces=["hej", b"\xc3"])
    done = sayback("fixtures", tmp_path / "out", tmp_path / "mine.toml")
    assert done.returncode == 0, done.output
    assert build(spec, tmp_path / "py.gguf").path.read_bytes() == (tmp_path / "out/mine.gguf").read_bytes()
    reader = gguf.GGUFReader(tmp_path / "py.gguf")
    tokens, eos = (reader.fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "eos_token_id"))
    assert tokens[eos] == "<|done|>"


def test_extending_adds_pieces_and_replaces_the_rest(tmp_path):
    (tmp_path / "mine.toml").write_bytes(
        'extends = "echo"\r\ntokenizer = "spm"\r\npieces = ["hej"]\r\n'.encode("utf-16")
    )
    spec = load_spec(tmp_path / "mine.toml")
    assert (spec.name, spec.tokenizer, spec.pieces) == ("mine", "spm", (*standard("echo").pieces, "hej"))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('peices = ["a"]', "unknown key 'peices'\nDid you mean 'pieces'?"),
        ('kind = "encodr"', "Did you mean 'encoder'?"),
        ('kind = "last-id"', "the key 'last' is missing"),
        ('architecture = "lama"', "Did you mean 'llama'?"),
        ('pieces = [{ hex = "zz" }]', "neither text nor bytes"),
        ('context = "4096"', "'context' must be an integer, not a string"),
        ("end_tokens = []", "one to three tokens"),
        ('extends = "bad.toml"', "extends itself"),
        ("pieces = [", "not valid TOML"),
        ("", "the spec is empty"),
        ('name = "a/b"', "cannot be a file's name"),
    ],
)
def test_bad_spec_names_file_and_cause(tmp_path, text, complaint):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(UsageError) as raised:
        load_spec(tmp_path / "bad.toml")
    assert "bad.toml" in str(raised.value)
    assert complaint in str(raised.value)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: EchoSpec(name="x", template="{% if %}"), "does not render"),
        (lambda: EchoSpec(name="x", template="nothing"), "leaves out the user's message"),
        (lambda: EchoSpec(name="x", pieces=["<|im_end|>"]), "cannot be a piece"),
        (lambda: EchoSpec(name="../x"), "name"),
        (lambda: LastIdSpec(name="x", last="a"), "two characters"),
        (lambda: EncoderSpec(name="x", pooling="max"), "not one of mean, cls, last"),
    ],
)
def test_unplayable_spec_is_refused(tmp_path, make, complaint):
    with pytest.raises(UsageError, match=complaint):
        build(make(), tmp_path / "x.gguf")
