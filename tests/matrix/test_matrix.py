"""`sayback matrix`."""

import json
import tracemalloc
from dataclasses import replace

import pytest

from command import sayback
from saved import FORMAT_1, HELD, failure, report, result, saved
from sayback.errors import AS_DESCRIBED
from sayback.matrix import pages
from sayback.matrix.columns import columns_of
from sayback.matrix.grid import Filter, grid_of
from sayback.results.loading import load_report
from sayback.results.record import Obstacle

CONTROL = result("control/ok/chat")
COUNTED = result("usage/counted/chat", level="observed", observed=True)
LOST = failure("stop/held/chat", [b"one", b" ST"], [b"one"], "one ST")


def build(version, *, lost=False, counted=True, name="llama-server:/home/me/bin/llama-server"):
    held = replace(LOST, launch=f"{name.partition(':')[2]} -m echo.gguf", repro=f"curl -d {version}")
    results = [held if lost else result(LOST.id), result("stop/held/chat-stream"), replace(COUNTED, observed=counted)]
    return report(CONTROL, *results, name=name, version=version)


def paths(folder, *reports):
    return [saved(folder / f"r{number}.json", each) for number, each in enumerate(reports)]


def grid(folder, *reports, **chosen):
    return grid_of(columns_of(paths(folder, *reports)), Filter(**chosen))


def signs(drawn):
    return {row.id: " ".join(cell.sign or "_" for cell in row.cells) for row in drawn.rows}


def titles(drawn):
    return [target.title for target in drawn.targets]


def test_checks_against_engines_with_versions_in_order(tmp_path):
    ollama = [build(version, name="ollama:/bin/ollama", counted=False) for version in ("0.12.3", "0.9.6")]
    drawn = grid(tmp_path, build("9222", lost=True), *ollama, build("999"))
    assert titles(drawn) == ["llama-server 999", "llama-server 9222", "ollama 0.9.6", "ollama 0.12.3"]
    assert signs(drawn) == {"control/ok": "✓ ✓ ✓ ✓", "stop/held": "✓ ✗1 ✓ ✓", "usage/counted": "A A B B"}


def test_parts_of_a_run_share_a_column_and_the_worst_result_counts(tmp_path):
    one = report(CONTROL, LOST, name="llama-server:/linux/server", label="main")
    two = report(replace(CONTROL, outcome="fail"), COUNTED, name="llama-server:/mac/server", label="main")
    drawn = grid(tmp_path, one, report(CONTROL, result(LOST.id), label="older", version="0"), two)
    assert titles(drawn) == ["main", "older"]
    assert signs(drawn) == {"control/ok": "✗1 ✓", "stop/held": "✗1 ✓", "usage/counted": "A _"}


def test_two_whole_runs_of_one_url_are_not_merged(tmp_path):
    runs = [build("", name="http://127.0.0.1:8080", lost=lost) for lost in (False, True)]
    drawn = grid(tmp_path, *runs)
    assert titles(drawn) == ["http://127.0.0.1:8080 (r0)", "http://127.0.0.1:8080 (r1)"]
    assert signs(drawn)["stop/held"] == "✓ ✗1"


def test_flags_tell_two_targets_of_one_version_apart(tmp_path):
    runs = [
        build(version, name=f"ollama:/bin/ollama{flags}") for version in ("0.10", "0.9") for flags in ("", " NEW=1")
    ]
    assert titles(grid(tmp_path, *runs)) == ["ollama 0.9", "ollama 0.10", "ollama 0.9 NEW=1", "ollama 0.10 NEW=1"]


@pytest.mark.parametrize(
    ("chosen", "rows"),
    [
        ({"suites": ("stop", "control")}, ["control/ok", "stop/held"]),
        ({"words": ("HELD",)}, ["stop/held"]),
        ({"words": ("u*/chat",)}, ["usage/counted"]),
        ({"words": ("held",), "each": True}, ["stop/held/chat", "stop/held/chat-stream"]),
        ({"levels": ("observed",)}, ["usage/counted"]),
        ({"only": "failing"}, ["stop/held"]),
        ({"only": "differing"}, ["stop/held", "usage/counted"]),
        ({"only": "differing", "targets": ("server 2", "server 3")}, ["usage/counted"]),
    ],
)
def test_filter(tmp_path, chosen, rows):
    reports = (build("1"), build("2", lost=True), build("3", lost=True, counted=False))
    assert list(signs(grid(tmp_path, *reports, **chosen))) == rows


def test_the_same_number_of_failures_on_other_routes_is_a_difference(tmp_path):
    one = report(LOST, result("stop/held/completion"))
    two = report(result(LOST.id), result("stop/held/completion", "fail"), version="2")
    assert signs(grid(tmp_path, one, two, only="differing")) == {"stop/held": "✗1 ✗1"}


def test_what_makes_a_column_doubtful_is_said(tmp_path):
    down = report(version="3", obstacle=Obstacle("unreachable", "nobody there"))
    drawn = grid(tmp_path, build("1"), report(replace(LOST, revision=2), version="2", partial=True), down)
    assert [note.partition(",")[0] for note in drawn.notes] == [
        "llama-server 2 has no verdict: the run was interrupted",
        "llama-server 3 has no verdict: nobody there",
        "`stop/held` was revised between these reports",
    ]


def test_faults_page_has_one_entry_a_check_and_no_path_of_the_machine(tmp_path):
    builds = [build(str(version), lost=version > 1) for version in range(1, 6)]
    page = pages.faults(grid(tmp_path, *builds, build("0.9", lost=True, name="ollama:/home/me/ollama")))
    assert page.count("### ") == 1
    assert "- fails on: llama-server 2 to llama-server 5, ollama 0.9\n- passes on: llama-server 1\n" in page
    assert '  - expected: `"one ST"`\n  - observed: `"one"`' in page
    assert "```sh\nllama-server -m echo.gguf\n```" in page
    assert "```sh\ncurl -d 5\n```" in page
    assert "/home/me" not in page


def test_faults_page_tells_a_later_regression_from_an_old_fault_of_the_same_check(tmp_path):
    worse = report(LOST, result("stop/held/chat-stream", "fail"), version="2")
    page = pages.faults(grid(tmp_path, build("1", lost=True), worse))
    assert "- fails on: llama-server 1 (chat)\n- fails on: llama-server 2 (chat, chat-stream)\n" in page


def test_causes_page_puts_what_is_still_open_first(tmp_path):
    alike = replace(LOST, id="utf8/cut/chat", check="utf8/cut")
    mended = result("a/mended/chat", "fail", fault="crash", observed="SIGSEGV")
    old = report(LOST, alike, mended, result("a/unjudged/chat", "fail", observed="wrong"), version="1")
    new = report(LOST, alike, result(mended.id), result("a/unjudged/chat", "not-run"), version="2")
    still, _, gone = pages.causes(grid(tmp_path, old, new)).partition("## No longer seen")
    assert '| text | `stop/held`, `utf8/cut` | `expected "one ST", got "one"` | llama-server 1, llama-' in still
    assert ("a/unjudged" in still, "a/mended" in still) == (True, False)
    assert "| crash | `a/mended` | `SIGSEGV` | llama-server 1 |" in gone


def test_version_with_a_remark_continues_its_series(tmp_path):
    def labelled(each, label):
        return replace(each, target=replace(each.target, label=label))

    breach = result("a/shaped/chat", "fail", expected=AS_DESCRIBED, observed=["the reply lacks `id`"])
    old = labelled(report(breach, version="1"), "llama.cpp 1")
    new = labelled(report(result(breach.id), name="xllamacpp@2", version="2 (xllamacpp-0.2)"), "llama.cpp 2")
    page = pages.causes(grid(tmp_path, old, new))
    assert ("## Open" in page, "## No longer seen" in page, "`` the reply lacks `id` ``" in page) == (False, True, True)


def test_long_values_are_shown_where_they_part(tmp_path):
    expected, observed = (f"{'a' * 50}{word}{'z' * 50}" for word in ("RIGHT", "WRONG"))
    page = pages.causes(grid(tmp_path, report(result("a/long/chat", "fail", expected=expected, observed=observed))))
    assert ("expected …RIGHT" in page, "got …WRONG" in page) == (True, True)


def test_note_names_a_program_without_its_folder(tmp_path):
    unloaded = result("a/loads/chat", "fail", message="/home/me/bin/llama-server exited with status 1")
    assert "<dd>llama-server exited with status 1" in pages.html(grid(tmp_path, report(unloaded)))


@pytest.mark.slow
def test_command_reads_a_folder_and_writes_each_format(tmp_path):
    (runs := tmp_path / "runs" / "shard").mkdir(parents=True)
    paths(runs, build("1"), build("2", lost=True))
    flags = ["--json", "m.json", "--markdown", "m.md", "--html", "m.html", "--faults", "f.md"]
    done = sayback("matrix", "runs", *flags, cwd=tmp_path, env={"COLUMNS": "100"})
    assert done.returncode == 0
    assert done.stdout.splitlines()[:3] == [
        "llama-server 1  llama-server 2",
        "✓               ✓               control/ok",
        "✓               ✗1              stop/held",
    ]
    assert "| `held` | ✓ | **✗1** |" in (tmp_path / "m.md").read_text()
    cells = json.loads((tmp_path / "m.json").read_text())["rows"][1]["cells"]
    assert cells[1] == {"outcome": "fail", "counts": {"fail": 1, "pass": 1}, "failing": ["chat"]}
    assert not any("/home/me" in (tmp_path / name).read_text() for name in flags[1::2])
    narrow = sayback("matrix", "runs", cwd=tmp_path, env={"COLUMNS": "30"}).stdout.splitlines()
    assert narrow[:6] == ["  1 llama-server 1", "  2 llama-server 2", "", "1 2", "✓ ✓  control/ok", "✓ ✗1 stop/held"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--suite", "stpo"], "Did you mean 'stop'?"),
        (["-k", HELD + "x"], f"Did you mean '{HELD}'?"),
        (["--target", "vllm"], "Targets: llama-server 9222."),
        (["--suite", "utf8", "--level", "must"], "no check matches"),
        (["absent.json"], "absent.json: cannot be read"),
        (["."], "holds no JSON file"),
    ],
)
def test_wrong_usage(tmp_path, flags, cause):
    done = sayback("matrix", FORMAT_1, *flags, "--html", "m.html", cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_page_is_small_and_memory_is_linear(tmp_path):
    real = load_report(FORMAT_1).results[12:18]
    results = [replace(each, id=f"{n}{each.id}", check=f"{n}{each.check}") for n in range(20) for each in real]
    files = paths(tmp_path, *(report(*results, version=str(version)) for version in range(30)))
    peaks = []
    for count in (3, 30):
        tracemalloc.start()
        page = pages.html(grid_of(columns_of(files[:count]), Filter()))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 10 * peaks[0]
    assert len(page) < sum(path.stat().st_size for path in files) / 100
