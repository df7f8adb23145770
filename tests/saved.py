"""Reports for the tests of what is made from them."""

from dataclasses import replace
from pathlib import Path

from sayback.results.loading import with_a_plan
from sayback.results.record import Evidence, Obstacle, Piece, Report, Result, TargetInfo
from sayback.script import name_of

# A real run on llama.cpp 9222. Never write it again: every later release has to open it as it is.
FORMAT_1 = Path(__file__).parent / "data" / "report-format-1.json"
HELD = "stop/held_prefix_is_released_at_the_budget"

AWKWARD = (
    "</pre></code></details></textarea></title><script>document.title='owned'</script><img src=x onerror=alert(1)>"
    "\"'><b>bold</b> &amp; ]]> <!-- a|b \\| `x` ``y`` **z** _u_ ~~s~~ [l](http://example.com) ![i](http://example.com) "
    "@octocat #12 www.example.com :tada: $x$ {{ 7*7 }} [red]r[/red] \x1b[31m\x1b]0;t\x07 \x9b \0 \r \u202e \uffff "
    "\ud800 \udcff\n```\n````\n# heading\n- item\n\n<h1>x</h1>"
)


def result(result_id, outcome="pass", level="must", **details):
    suite, function, *rest = result_id.split("/")
    details = {"check": f"{suite}/{function}", "route": rest[-1] if rest else "", "claim": "It holds.", **details}
    return Result(result_id, suite, level, outcome, **details)


def failure(result_id, tokens, chunks, expected, observed=None, **details):
    """A failed comparison of text, with its evidence."""
    script = tuple(Piece(name_of(token), token.hex() if isinstance(token, bytes) else "") for token in tokens)
    evidence = Evidence(script, chunks=tuple(Piece("raw", chunk.hex()) for chunk in chunks))
    observed = b"".join(chunks).decode(errors="backslashreplace") if observed is None else observed
    return result(result_id, "fail", expected=expected, observed=observed, evidence=(evidence,), **details)


def report(*results, name="llama-server:/opt/llama-server", version="1", label="", **details):
    return with_a_plan(Report(TargetInfo(name, label, version), tuple(results), **details))


def saved(path, subject):
    path.write_text(subject.dumps())
    return path


def awkward_report(text=AWKWARD):
    """The text in every field that can hold any."""
    piece = Piece(text, text.encode(errors="surrogatepass").hex(), text)
    evidence = Evidence((piece,), text, (piece, Piece(text, "", text)), text, text)
    fields = ("check", "route", "model", "claim", "source", "message", "rate", "known", "repro", "launch", "log")
    failed = Result(text + "/a", text, "must", "fail", **dict.fromkeys(fields, text), fault="crash")
    failed = replace(failed, expected={text: [text]}, observed=text, evidence=(evidence,))
    others = [
        replace(failed, id=f"{text}/{outcome}", check=f"{text}/{outcome}", outcome=outcome, level=level, fault="")
        for outcome, level in (("known", "should"), ("error", "must"), ("not-run", "must"), ("pass", "observed"))
    ]
    details = {"obstacle": Obstacle(text, text, text), "stale": (text,), "sayback": text, "created": text}
    return report(failed, *others, name=text, version=text, **details)
