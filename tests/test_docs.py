"""The docs against the product: their commands run, their links lead somewhere, and the list of checks is current."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import click
import httpcore
import msgspec
import pytest

import engines
from command import sayback
from sayback import Settings, build, load_spec
from sayback.cli import main
from sayback.targets import named
from sayback.targets.launch import answers, command, launch
from sayback.targets.llama_server import serving_flags
from sayback.targets.process import Process

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=[page.stem for page in PAGES])


def blocks(page):
    found = re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```$", page.read_text(encoding="utf-8"))
    return [(language, textwrap.dedent(text)) for language, text in found]


def lines(text, program):
    return re.findall(rf"(?m)^(?:\$ )?(?:\w+=\S+ )*(?:\S*/)?({program} .*)", text.replace("\\\n", " "))


def program(version):
    return command(engines.llama_server(version).partition(":")[2], Settings())[0]


@contextlib.contextmanager
def server(name, folder):
    model = build(load_spec(name), folder / f"{name}.gguf")
    process, port = launch(
        lambda port: Process([program(9222), *serving_flags(model, str(model.path), port)]),
        lambda port: answers(port, "/health"),
        60,
    )
    try:
        yield f"127.0.0.1:{port}"
    finally:
        process.stop()


@pytest.mark.heavy
@pytest.mark.engine
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(kind == "sh" and lines(text, "sayback") for kind, text in blocks(page))],
    ids=lambda page: page.stem,
)
def test_commands_exit_as_the_page_says(page, tmp_path, tmp_path_factory):
    """A command exits 0, unless its line ends in `# exit 1`.

    A block that starts with `# NAME.EXT` is that file. The usual ports stand for free ones.
    """
    for folder, version in (("bin", 9222), ("old", 7880), ("new", 9222)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "llama-server").symlink_to(program(version))
    path = os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    models = tmp_path_factory.mktemp("models")
    with server("echo", models) as echo, server("encoder", models) as encoder:
        for kind, text in blocks(page):
            text = text.replace("127.0.0.1:8080", echo).replace("127.0.0.1:8081", encoder)
            if named := re.match(r"# ([\w/-]+\.\w+)\n", text):
                (tmp_path / named[1]).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / named[1]).write_text(text, encoding="utf-8")
            for line in lines(text, "sayback") if kind == "sh" else ():
                env = os.environ | {"PATH": path}
                done = subprocess.run(line, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
                expected = 1 if line.endswith("# exit 1") else 0
                assert done.returncode == expected, f"{line}\n{done.stdout}{done.stderr}"
                assert "Traceback" not in done.stderr, f"{line}\n{done.stderr}"


@each_page
def test_every_command_shown_parses(page):
    sessions = re.findall(
        r'name="([\w-]+)"|\ndef (\w+)\(session: nox.Session\) -> None', (ROOT / "noxfile.py").read_text()
    )
    for kind, text in blocks(page):
        for line in lines(text, "nox -s"):
            assert line.split()[2] in {name or function for name, function in sessions}, line
        for line in lines(text, "sayback") if kind in ("sh", "console") else ():
            words, chosen = shlex.split(re.split(r" (?:[|>#]|&&|\|\|) ", line)[0])[1:], main
            while isinstance(chosen, click.Group) and not words[0].startswith("-"):
                chosen = chosen.get_command(click.Context(chosen), words.pop(0))
            with contextlib.suppress(click.exceptions.Exit):
                chosen.make_context(line, words)


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}, anchor


def test_every_key_of_a_named_target_is_listed():
    page = (ROOT / "docs" / "targets.md").read_text(encoding="utf-8")
    assert [
        each.encode_name for each in msgspec.structs.fields(named._TargetTable) if f"`{each.encode_name}`" not in page
    ] == []


def test_limit_on_headers_is_that_of_the_http_library():
    limit = httpcore.HTTP11Connection.MAX_INCOMPLETE_EVENT_SIZE // 1024
    assert f"| The headers of a reply | {limit} KiB |" in (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")


def test_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text(encoding="utf-8")))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


@pytest.mark.slow
def test_page_of_checks_is_current():
    """If this fails: sayback list --markdown > docs/checks.md"""
    assert (ROOT / "docs" / "checks.md").read_text(encoding="utf-8") == sayback("list", "--markdown").stdout
