"""`sayback golden record` and `check`."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import gguf
import numpy as np
import pytest
from click.testing import CliRunner

import engines
from command import sayback
from reference import Change, embeddings, serving
from reference.job import Refusal
from sayback import Settings
from sayback.cli import main
from sayback.drift.judging import Embedder
from sayback.drift.layouts import read_golden, read_pair
from sayback.errors import UsageError
from sayback.models.encoder import EncoderSpec
from sayback.models.gguf_header import read_header
from sayback.models.real import context_for
from sayback.models.store import build
from sayback.results.loading import load_report
from sayback.results.vectors import VectorRule, drift_of

MINE = EncoderSpec(name="mine", seed=7, context=128)
TEXTS = ["hello world", "Hello WORLD", "the quick brown fox"]
PAIR = ("--texts", "texts.txt", "--values", "values.txt")


def golden(*arguments):
    """In this process, which spares each of the many cases an interpreter's start."""
    done = CliRunner().invoke(main.get_command(None, "golden"), list(map(str, arguments)))
    if done.exception and not isinstance(done.exception, SystemExit):
        return SimpleNamespace(code=done.exception.exit_code, output=str(done.exception))
    return SimpleNamespace(code=done.exit_code, output=done.output)


def mine(*changes):
    return serving(*changes, models=[MINE])


def altered(change):
    return Change(embeddings.scaled, lambda correct, job, vector: change(correct(job, vector)))


def refusing(correct, job, item):
    if "fox" in item:
        raise Refusal("too long")
    return correct(job, item)


def nan_for_the_fox(correct, job, fields):
    reply = correct(job, fields)
    reply["data"][0]["embedding"][3] *= np.nan if "fox" in fields["input"] else 1
    return reply


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("texts.txt").write_text("\n".join(TEXTS) + "\n")


@pytest.fixture
def recorded():
    with mine() as url:
        assert golden("record", url, "--model", "mine", "--texts", "texts.txt").code == 0


def test_what_is_recorded_is_the_models_vector_in_either_layout():
    with mine() as url:
        assert golden("record", url, "--texts", "texts.txt").code == golden("record", url, *PAIR).code == 0
        assert golden("check", url).code == golden("check", url, *PAIR).code == 0
    own, vectors = json.loads(Path("golden.json").read_text()), [MINE.encoder.embed(text) for text in TEXTS]
    lines = [json.loads(line) for line in Path("values.txt").read_text().splitlines()]
    assert (own["model"], [entry["text"] for entry in own["entries"]]) == ("mine", TEXTS)
    assert [entry["vector"] for entry in own["entries"]] == lines
    assert np.allclose(lines, [vector / np.linalg.norm(vector) for vector in vectors])


def test_figures():
    drift = drift_of(np.array([4.0, 3.0, 12.0]), np.array([3.0, 4.0, 0.0]), VectorRule())
    assert (drift.error, drift.element, drift.norm, drift.golden_norm, drift.tolerance) == (12, 2, 13, 5, 0.005)
    assert drift.cosine == pytest.approx(24 / 65)
    near = (np.array([1, 0.003]), np.array([1.0, 0.0]))
    rules = (VectorRule(), VectorRule(quantized=True), VectorRule(0.003), VectorRule(0.002, quantized=True))
    assert [drift_of(*near, rule).within for rule in rules] == [False, True, True, False]


@pytest.mark.slow
def test_drift_fails_with_its_figures_until_the_tolerance_allows_it(recorded):
    with mine(altered(lambda vector: vector + 0.01 * np.eye(len(vector))[5])) as url:
        done = sayback("golden", "check", url, "--json", "r.json", "--junit", "r.xml", "--html", "r.html")
        assert (golden("check", url, "--tolerance", 0.009).code, golden("check", url, "--tolerance", 0.011).code) == (
            1,
            0,
        )
    assert done.returncode == 1
    assert (
        "3 of 3 texts drifted\n  largest element error  1.00e-02 (tolerance 1.00e-03)\n  lowest cosine " in done.stdout
    )
    first = load_report(Path("r.json")).results[0]
    assert first.message == "`hello world`: element 5 is furthest off"
    assert first.observed == pytest.approx({"largest_error": 0.01, "cosine": 0.99995, "norm": 1}, abs=5e-3)
    assert ElementTree.parse("r.xml").getroot().get("failures") == "3"


def test_another_scale_is_drift_unless_the_user_says_that_it_is_not(recorded):
    with mine(altered(lambda vector: vector * 3)) as url:
        done = golden("check", url)
        assert (done.code, golden("check", url, "--normalize").code) == (1, 0)
    assert "lowest cosine          1.0000000\n  norm                   3.0000 (golden 1.0000)" in done.output
    assert "Only the lengths differ" in done.output


FLAWS = {
    "nan": (Change(embeddings.listing, nan_for_the_fox), "NaN"),
    "huge": (altered(lambda vector: np.append(vector[1:], 1e300)), "element 31 is 1e+300"),
    "zero": (altered(lambda vector: vector * 0), "every element is 0"),
    "empty": (altered(lambda vector: vector[:0]), "it is empty"),
    "twice": (Change(embeddings.pooled, lambda correct, job, batch: correct(job, batch) * 2), "2 vectors for one text"),
    "none": (Change(embeddings.pooled, lambda correct, job, batch: []), "0 vectors for one text"),
    "refused": (Change(embeddings.encode, refusing), "HTTP 400: too long"),
}


@pytest.mark.parametrize(("change", "cause"), FLAWS.values(), ids=FLAWS)
def test_a_flawed_reply_is_never_green_and_never_recorded(recorded, change, cause):
    before = Path("golden.json").read_text()
    with mine(change) as url:
        checked, again = golden("check", url, "--tolerance", 1e30, "--normalize"), golden("record", url)
    assert (checked.code, again.code) == (1, 3)
    assert all(cause in done.output for done in (checked, again))
    assert Path("golden.json").read_text() == before


def test_another_dimension_fails_and_can_be_recorded_anew(recorded):
    with mine(altered(lambda vector: vector[:8])) as url:
        done = golden("check", url, "--tolerance", 100)
        assert (done.code, "a vector of 8 values, not 32" in done.output) == (1, True)
        assert golden("record", url).code == golden("check", url).code == 0


def test_a_target_that_embeds_nothing_gets_no_verdict(recorded):
    with mine() as url:
        unknown = golden("check", url, "--model", "other")
    gone = golden("check", url, "--json", "r.json")
    assert (unknown.code, "there is no model 'other'" in unknown.output) == (3, True)
    assert (gone.code, "cannot reach" in gone.output) == (3, True)
    assert [result.outcome for result in load_report(Path("r.json")).results] == ["error"] * 3


def test_an_interrupted_check_is_saved_as_partial(recorded, monkeypatch):
    def interrupting(embedder, text, embed=Embedder.__call__):
        if "fox" in text:
            raise KeyboardInterrupt
        return embed(embedder, text)

    monkeypatch.setattr(Embedder, "__call__", interrupting)
    with mine() as url:
        assert golden("check", url, "--json", "r.json").code == 3
    report = load_report(Path("r.json"))
    assert (report.partial, [result.outcome for result in report.results]) == (True, ["pass", "pass", "error"])


@pytest.mark.slow
def test_a_crash_fails_its_text_and_the_rest_are_judged():
    build(MINE, "mine.gguf")
    Path("adapter.py").write_text(
        "import sys\n"
        "for line in sys.stdin:\n"
        "    if 'WORLD' in line: sys.exit(9)\n"
        """    print('{"ready": {"routes": ["embeddings"]}}' if '"load"' in line else\n"""
        """          '{"openai": {"data": [{"embedding": [1, 0]}]}, "done": true}', flush=True)\n"""
    )
    Path("values.txt").write_text("[1, 0]\n" * 3)
    done = golden("check", f"exec:{sys.executable} adapter.py", *PAIR, "--model", "mine.gguf", "--json", "r.json")
    assert (done.code, "the engine exited with status 9" in done.output) == (1, True)
    assert [(r.outcome, r.fault) for r in load_report(Path("r.json")).results] == [
        ("pass", ""),
        ("fail", "crash"),
        ("pass", ""),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "--golden", "absent.json"], "`sayback golden record` writes it"),
        (["check", "--values", "golden.json"], "--values holds no texts"),
        (["check", *PAIR, "--golden", "golden.json"], "Give one of them"),
        (["check", "--texts", "golden.json"], "does not hold the texts of golden.json"),
        (["check", "--tolerance", "nan"], "finite number"),
        (["check", "--tolerance", "-1"], "finite number"),
        (["check", "--model", "texts.txt"], "not a GGUF file"),
        (["check"], "--model is a GGUF file"),
        (["check", "--model", "mine.gguf", "--json", "golden.json"], "would replace a file"),
        (["record", "--texts", "texts.txt"], "needs the model's file"),
        (["record", "--golden", "new.json"], "no texts to embed"),
        (["record", "--texts", "texts.txt", "--values", "texts.txt"], "would replace a file"),
    ],
)
def test_wrong_usage(recorded, arguments, cause):
    build(MINE, "mine.gguf")
    done = golden(*arguments)
    assert (done.code, cause in done.output) == (2, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_bindings_layout_as_people_save_it(encoding):
    Path("texts.txt").write_text(" a, b \n\n人\u2028生\n\n", encoding, newline="\r\n")
    Path("values.txt").write_text("\n[1, -.5,2E-3]\n  [ +1.0 ,2., 3, ],  ", encoding, newline="\r\n")
    read = read_pair(Path("texts.txt"), Path("values.txt"))
    assert read.texts == [" a, b ", "人\u2028生"]
    assert [vector.tolist() for vector in read.vectors] == [[1, -0.5, 0.002], [1, 2, 3]]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("[1]\n[2]\n", "texts.txt has 3 texts, and values.txt has 2 vectors"),
        ("[1]\n" * 4, "values.txt has 4 vectors"),
        ("", "values.txt has 0 vectors"),
        ("[1]\n\n[nan]\n[1]", 'line 3: element 0 is "nan"'),
        ("[1]\n[1e999]\n[1]", "line 2: this vector cannot be golden: element 0 is inf"),
        ("[1]\n[0]\n[1]", "line 2: this vector cannot be golden: every element is 0"),
        ("[1]\n[]\n[1]", "line 2: this vector cannot be golden: it is empty"),
        ("[1]\n[1, 2]\n[1]", "line 2: this vector has 2 values, and the first has 1"),
        ("[1]\n[1]\n[0.5, 0.2", "line 3: expected one vector in brackets"),
        ("[1,,2]", 'line 1: element 1 is ""'),
        ("[0,5; 0,2]", 'line 1: element 1 is "5; 0"'),
        ("[0,5, 0,2]\n" * 3, "line 1: a comma seems to stand for a decimal point"),
    ],
)
def test_bad_values_name_the_line_and_the_cause(values, cause):
    Path("values.txt").write_text(values)
    with pytest.raises(UsageError, match=cause):
        read_pair(Path("texts.txt"), Path("values.txt"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[1, 2]\n[3, 4]\n", "looks like a file of values"),
        ('{"format": 1, "entries": []}', "it has no `entries`"),
        ('{"format": 2, "entries": [1]}', "reads format 1, not 2"),
        ('{"format": 1, "entries": [{"text": "a"}]}', r"entries\[0\]: the key 'vector' is missing"),
        ('{"format": 1, "entries": [{"text": "a", "vector": [NaN]}]}', "element 0 is nan"),
        (
            '{"format": 1, "entries": [{"text": "a", "vector": [1, true]}]}',
            "element 1 of 'vector' must be a number, not true",
        ),
    ],
)
def test_a_bad_golden_file(text, cause):
    Path("golden.json").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_golden(Path("golden.json"))


def test_a_models_file_tells_its_context_and_whether_it_is_quantized():
    writer = gguf.GGUFWriter("q.gguf", "bert")
    writer.add_context_length(32768)
    kind = gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor("w", gguf.quantize(np.ones((2, 32), np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    headers = [read_header(build(MINE, "mine.gguf").path), read_header(Path("q.gguf"))]
    assert [(context_for(header), header.is_quantized) for header in headers] == [(128, False), (4096, True)]
    Path("cut.gguf").write_bytes(Path("mine.gguf").read_bytes()[:200])
    with pytest.raises(UsageError, match="cannot be read"):
        Embedder(Settings(target="binding"), "cut.gguf", None)


@pytest.mark.engine
@pytest.mark.heavy
def test_a_file_recorded_on_one_build_holds_on_another_and_on_the_binding():
    build(MINE, "mine.gguf")
    assert golden("record", engines.llama_server(6191), "--model", "mine.gguf", "--texts", "texts.txt").code == 0
    assert golden("check", engines.llama_server(9222)).code == 0
    assert golden("check", engines.binding(), "--normalize").code == 0
    build(EncoderSpec(name="mine", seed=8, context=128), "mine.gguf")
    done = golden("check", engines.llama_server(9222))
    assert (done.code, "not the one that was recorded" in done.output) == (1, True)


@pytest.mark.engine
def test_ollamas_lost_case_folding_shows():
    build(EncoderSpec(name="nomic", architecture="nomic-bert"), "nomic.gguf")
    assert golden("record", engines.llama_server(9222), "--model", "nomic.gguf", "--texts", "texts.txt").code == 0
    assert golden("check", engines.ollama("0.24.0"), "--json", "r.json").code == 1
    assert [result.outcome for result in load_report(Path("r.json")).results] == ["pass", "fail", "pass"]
