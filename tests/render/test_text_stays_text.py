"""Whatever a model or a server says is harmless and legible in the terminal, in Markdown and in a shell command."""

import json
import re
import subprocess
from html.parser import HTMLParser

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from command import sayback
from reference import Change, serving
from reference.server import serve
from saved import AWKWARD, awkward_report, report, result, saved
from sayback.checks.evidence import plain
from sayback.policy.gate import compare
from sayback.protocols.address import address_of
from sayback.render import gfm, markdown
from sayback.render.shell import portable
from sayback.settings import Settings
from sayback.text import visible

OWN_TAGS = {"h1", "h2", "h3", "h4", "p", "ul", "li", "strong", "code", "pre", "details", "summary"}
OWN_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
# What GitHub acts on outside code, beyond Markdown itself.
ACTIVE = re.compile(r"@\w|#\d|://|www\.|:\w+:|\$")
BITS = [*"`*_~|\\<>&[]()!#@$:-+=. \n\t\0", "```", "a", "1", "amp;", "<b>", "www.", "http://", "\udcff", "人"]
TEXTS = st.lists(st.sampled_from(BITS), max_size=12).map("".join)


class Rendered(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.outside, self.depth = [], "", "", 0
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.depth += tag == "code"

    def handle_endtag(self, tag):
        self.depth -= tag == "code"
        self.outside += " "

    def handle_data(self, data):
        self.text += data
        self.outside += "" if self.depth else data


def assert_inert(page):
    rendered = Rendered(page)
    assert set(rendered.tags) <= OWN_TAGS
    assert not ACTIVE.search(rendered.outside)
    assert page.replace("\n", "").isprintable()
    assert "<script>document.title" in rendered.text


@given(TEXTS.filter(str.strip))
def test_code_reads_back_exactly(text):
    assert Rendered(f"a {gfm.code(text)} b").text == f"a {visible(text)} b\n"
    row = Rendered(gfm.table(["h", "i"], [[f"a {gfm.code(text, cell=True)} b", "end"]]))
    assert f"\na {visible(text)} b\nend\n" in row.text
    assert row.tags.count("td") == 2
    fenced = Rendered(gfm.block(text) + "\n\nafter")
    assert fenced.tags == ["pre", "code", "p"]
    assert fenced.text == visible(text, keep="\n").strip("\n") + "\n\nafter\n"


@given(TEXTS)
@example("1. item")
@example("-- -")
@example("a _b c_ d")
def test_prose_has_no_markup_and_loses_nothing_but_backticks(text):
    rendered = Rendered(gfm.prose(text))
    assert set(rendered.tags) <= {"p", "code"}
    assert not ACTIVE.search(rendered.outside)
    assert re.sub(r"[`\s]", "", rendered.text) == re.sub(r"[`\s]", "", visible(text.replace("\n", " ")))


def test_an_ordinary_claim_is_left_as_it_is():
    claim = "`stop` may be a list (of four), or null: max_tokens=2 isn't `length`."
    assert gfm.prose(claim) == claim


def test_a_source_is_a_link_only_if_it_is_a_plain_web_address():
    assert gfm.source("https://github.com/a/b/issues/1 (c)") == "[source](https://redirect.github.com/a/b/issues/1) (c)"
    for source in ("javascript:alert(1)", "https://a.example/)[x](y"):
        assert "a" not in Rendered(gfm.source(source)).tags


def test_markdown_of_a_run_and_of_a_gate():
    new = awkward_report()
    assert_inert(markdown.render(new))
    assert_inert(markdown.render(compare(report(*(result(each.id) for each in new.results)), new)))


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_terminal_and_matrix(tmp_path, encoding):
    path, env = saved(tmp_path / "r.json", awkward_report()), {"PYTHONIOENCODING": encoding}
    pages = ["--markdown", tmp_path / "m.md", "--faults", tmp_path / "f.md"]
    for command in (["report", path, "--verbose"], ["matrix", path, *pages], ["bundle", path, "-o", tmp_path / "b"]):
        output = sayback(*command, env=env).output
        assert output.replace("\n", "").isprintable()
        assert r"[red]r[/red] \x1b[31m" in output
    for name in ("m.md", "f.md"):
        assert_inert((tmp_path / name).read_text())


BODIES = {
    "json": json.dumps({"prompt": AWKWARD + " $(touch made) `touch made` '; touch made; ' !! %s \\c"}).encode(),
    "raw": AWKWARD.encode(errors="surrogatepass") + b"\xff%d\\0 1\n\n",
    "file-name": b"@absent",
    "flag": b"-v\n",
    "empty": b"",
    "long": json.dumps({"prompt": "x" * 300_000}).encode(),
}


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_shell_sends_the_very_bytes_of_a_request(tmp_path, shell, body):
    received = []

    def noting(correct, job):
        received.append(job.body)
        correct(job)

    with serving(Change(serve, noting)) as url:
        command = address_of(url, Settings()).curl("/absent", body)
        assert command.isprintable()
        assert portable(command) == command
        subprocess.run([shell], input=command.encode(), cwd=tmp_path, check=True, capture_output=True, timeout=60)
    assert received == [body]
    assert list(tmp_path.iterdir()) == []


def test_a_traceback_is_recorded_without_the_place_of_its_environment():
    assert plain('File "/home/me/env/lib/python3.11/site-packages/a/b.py"') == 'File "<varies>/site-packages/a/b.py"'


def test_only_the_commands_own_paths_are_shortened():
    script = "<<'EOF'\nopen( /a/b )\nEOF"
    assert portable(f"'/my env/bin/python' - {script}") == f"python - {script}"
    assert (
        portable("env A=1 /x/y/ollama list >/dev/null; echo ' /a/b '")
        == "env A=1 ollama list >/dev/null; echo ' /a/b '"
    )
