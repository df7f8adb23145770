"""Released builds whose faults are known, each gated on the checks that matter."""

import pytest

import engines
from command import sayback
from sayback.paths import GOLDEN

pytestmark = pytest.mark.engine
BUILDS = (5649, 6191, 6402, 6441, 6999, 7126, 7327, 7423, 7700, 7880, 8224, 8606, 8646, 9222)
INVALID_BYTE = "utf8/valid_text_survives_invalid_bytes/after-a-character"


@pytest.mark.parametrize(
    ("old", "new", "selection", "words"),
    [
        (7126, 7327, "stop/held_prefix_is_released_at_the_budget", '"one ST"'),
        (8224, 8606, INVALID_BYTE, "HTTP 500"),
        (7880, 9222, "structured/json_mode_gives_an_object", "json_object"),
    ],
)
@pytest.mark.heavy
def test_bump_names_its_fault(old, new, selection, words):
    done = sayback("gate", engines.llama_server(old), engines.llama_server(new), "-k", selection)
    assert (done.returncode, ": 1 regression" in done.stdout, words in done.stdout) == (1, True, True), done.output
    assert f"REGRESSION {'/'.join(selection.split('/')[:2])}" in done.stdout


@pytest.mark.heavy
def test_build_against_itself_has_no_difference():
    build = engines.llama_server(8606)
    done = sayback("gate", build, build, "-k", f"{INVALID_BYTE} or held_prefix or wire_shape", "--strict")
    assert (done.returncode, ": no difference\n" in done.stdout, "both sides fail" in done.stdout) == (0, True, True)


def test_template_without_its_generation_prompt_is_a_regression(tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}")
    build = engines.llama_server(9222)
    done = sayback("gate", build, build, f"--new-engine-args=--chat-template-file {template}", "-k", "end_token_first")
    assert (done.returncode, "REGRESSION control/prompt_ends_as_written" in done.stdout) == (1, True), done.output


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("old", "new", "selections"),
    [
        ("0.13.0", "0.13.5", ["embeddings/text_is_normalised", "embeddings/oversized_input_fares_alike"]),
        ("0.13.5", "0.24.0", ["tools/tool_definitions_reach_the_model"]),
    ],
)
def test_ollama_bump_names_its_faults(old, new, selections):
    done = sayback("gate", engines.ollama(old), engines.ollama(new), "-k", " or ".join(selections))
    assert done.returncode == 1, done.output
    assert [name for name in selections if f"REGRESSION {name}" not in done.stdout] == [], done.output


@pytest.mark.heavy
def test_bisect_finds_8606_among_the_14_builds(tmp_path):
    """A build that the search should not reach is not installed: it would be skipped, and count as a run."""
    needed = (5649, 9222, 7327, 7880, 8224, 8606)
    targets = [engines.llama_server(each) if each in needed else f"llama-server:{tmp_path}" for each in BUILDS]
    done = sayback("bisect", *targets, "--check", INVALID_BYTE)
    assert f"First bad build: {engines.llama_server(8606)} (8606)\n" in done.stdout
    assert (done.returncode, done.stdout.endswith("Found in 6 runs.\n")) == (1, True), done.output


@pytest.mark.heavy
def test_golden_files_hold_for_the_binding():
    known, snapshots = GOLDEN / "known/llama-cpp-python-0.3.38.toml", GOLDEN / "snapshots/llama-cpp-python-0.3.38.ambr"
    target = engines.binding()
    for done in (sayback("run", target, "--strict", "--known", known), sayback("snapshot", target, snapshots)):
        assert done.returncode == 0, f"{done.stdout}\ndocs/known-failures.md shows how to write the files anew."
