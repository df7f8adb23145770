"""Gates on the user's weights, with a real engine that has a fault. A miniature stands for the user's model."""

import json
import signal
import subprocess
import sys
import time
import zipfile
from dataclasses import replace

import pytest

import engines
from command import sayback
from programs.faulty_build import faulty_build
from sayback import build, load_spec
from small_models import TEMPLATE

pytestmark = pytest.mark.engine
SECRET = "Zanzibar"
TEXTS = [
    "The first text is about nothing much, and is long enough.",
    f"The second is about {SECRET}, which nobody else may hear of.",
    "今日は天気がとても良いので、公園へ散歩に行きます。",
    "word " * 2000,
    "The fifth text closes the file, as a last text would.",
]
YOURS = ["--suite=model", "-kyour_texts", "--texts=texts.txt"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the model, the texts, and OLD's report on them."""
    folder = tmp_path_factory.mktemp("mine")
    build(load_spec("mini-llama"), folder / "mine.gguf")
    (folder / "texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    done = sayback("run", sound(), "--for=mine.gguf", *YOURS, "--json=old.json", cwd=folder)
    assert done.returncode == 0 and "text 4 is longer than the context" in done.stdout, done.output
    return folder


def sound():
    return f"{engines.llama_server(9222)} -t 1"


@pytest.fixture
def faulty(tmp_path):
    return lambda code: faulty_build(tmp_path / "llama-server", engines.llama_server(9222), code)


def gate(folder, old, new, *options):
    done = sayback("gate", old, new, "--for=mine.gguf", "--json=g.json", *options, cwd=folder)
    return done, json.loads((folder / "g.json").read_text())


def test_each_text_is_judged_in_any_script(folder, faulty):
    garbling = """
def hook(request, send):
    if request.get("prompt", "").startswith(("今", "The fifth")):
        return 200, json.loads(json.dumps(send()[1]).replace('"logprob": -', '"logprob": -1'))
    return send()
"""
    done, record = gate(folder, "old.json", faulty(garbling), *YOURS)
    assert [each["new"]["message"].partition(";")[0] for each in record["regressions"]] == ["on texts 3, 5"], (
        done.output
    )
    assert gate(folder, "old.json", f"{sound()} -fa off", *YOURS)[0].returncode == 0


@pytest.mark.parametrize("fault", ['return 500, {"error": {"message": str(request)}}', "crash()"])
def test_users_texts_are_in_no_output(folder, faulty, fault):
    quoting = f"""
def hook(request, send):
    print(request, flush=True)
    if {SECRET[1:]!r} in str(request):
        {fault}
    return send()
"""
    formats = [f"--{name}=out.{name}" for name in ("html", "junit", "markdown")]
    options = [
        "--for=mine.gguf",
        "--suite=model",
        "-ktexts or long",
        "--texts=texts.txt",
        "--verbose",
        "--json=out.json",
        *formats,
    ]
    done = sayback("run", faulty(quoting), *options, cwd=folder)
    assert (done.returncode, "on text 2 of --texts" in done.stdout) == (1, True), done.output
    outputs = [done.output, *(path.read_text(encoding="utf-8") for path in folder.glob("out.*"))]
    outputs.append(sayback("bundle", "out.json", "-o", "b.zip", cwd=folder).output)
    if (folder / "b.zip").exists():
        with zipfile.ZipFile(folder / "b.zip") as bundle:
            outputs += [str(bundle.read(name)) for name in bundle.namelist()]
    assert not [text for text in outputs if SECRET[1:] in text or "second is about" in text]


def test_logprobs_that_are_off_whenever_the_cache_is_used_fail(folder, faulty):
    stale = """
def hook(request, send):
    status, reply = send()
    if reply.get("timings", {}).get("cache_n"):
        for entry in reply.get("completion_probabilities", ()):
            for number, each in enumerate(entry["top_logprobs"]):
                each["logprob"] -= 0.6 * (number % 2)
    return status, reply
"""
    done = sayback("run", faulty(stale), "--for=mine.gguf", "--suite=model", "-kcached_equals", cwd=folder)
    assert (done.returncode, "within 0.05 of the fresh ones" in done.stdout) == (1, True), done.output


def test_crash_at_a_later_load_is_a_regression(folder, faulty):
    done, record = gate(folder, sound(), faulty("def at_start(): start < 4 or crash()"), "--suite=speed")
    assert (done.returncode, {each["new"]["fault"] for each in record["regressions"]}) == (1, {"crash"}), done.output


def test_new_that_spends_the_budget_has_no_verdict(folder, faulty):
    slow = faulty("def hook(request, send): time.sleep(0.3); return send()")
    done, _ = gate(folder, "old.json", f"{slow} --rope-freq-base 10", *YOURS, "--time-budget=1")
    assert (done.returncode, "the time budget of 1 s is spent" in done.stdout.splitlines()[0]) == (3, True), done.output


def test_gate_that_is_ended_during_its_rounds_keeps_what_had_finished(folder, faulty, tmp_path):
    new = faulty("def at_start(): start < 4 or time.sleep(60)")
    command = [sys.executable, "-m", "sayback", "gate", sound(), new, "--for=mine.gguf", "--suite=speed"]
    counter = tmp_path / "llama-server.starts"
    with subprocess.Popen([*command, "--json=g.json"], cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (counter.exists() and len(counter.read_text()) >= 4):
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
    reports = json.loads((folder / "g.json").read_text())["reports"].values()
    assert process.returncode == 3
    assert [sum(bool(each["measured"]) for each in side["results"]) for side in reports] == [7, 7]


@pytest.mark.parametrize("suite", ["model", "template"])
def test_model_that_loads_on_neither_side_has_no_verdict(suite, tmp_path):
    spec = load_spec("mini-llama")
    build(replace(spec, design=replace(spec.design, architecture="novel")), tmp_path / "model.gguf")
    (tmp_path / "template.jinja").write_text("{% with a = 1 %}{% endwith %}" + TEMPLATE)
    given = "model.gguf" if suite == "model" else "template.jinja"
    selection = [f"--suite={suite}", "--suite=stop", "-kmodel or text_comes_back or end_token_first"]
    done = sayback("gate", sound(), sound(), f"--for={given}", *selection, cwd=tmp_path)
    assert (done.returncode, f"{suite} was not judged for {suite}" in done.stdout) == (3, True), done.output


def test_measurements_are_compared_after_a_load_that_failed_by_chance(folder, faulty):
    new = faulty("def at_start(): start > 1 or 'mine.gguf' not in str(arguments) or sys.exit(1)")
    new += " --rope-freq-base 10"
    done, record = gate(folder, "old.json", new, *YOURS)
    assert "model/odds_on_your_texts_are_as_before" in {each["new"]["check"] for each in record["regressions"]}, (
        done.output
    )


def test_server_error_is_no_observed_value_and_no_long_text(folder, faulty):
    failing = """
def hook(request, send):
    if request.get("max_tokens") == 32 or "The fifth" in str(request):
        return 500, {"error": {"message": "context deadline exceeded"}}
    return send()
"""
    options = ["--for=mine.gguf", "--suite=model", "-kgreedy or your_texts", "--texts=texts.txt"]
    done = sayback("run", faulty(failing), *options, cwd=folder)
    assert (done.returncode, "2 checks failed" in done.stdout) == (1, True), done.output
