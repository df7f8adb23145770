"""A run or a gate as one self-contained page."""

from sayback.results.comparison import Comparison
from sayback.results.digest import FIXTURES_HINT, at_fault, digest_of, raw_reply, script_line
from sayback.results.page import page
from sayback.results.picture import picture_of
from sayback.results.record import Report


def render(subject: Report | Comparison) -> str:
    functions = {"picture_of": picture_of, "at_fault": at_fault, "raw_reply": raw_reply, "script_line": script_line}
    report = subject if isinstance(subject, Report) else subject.new
    return page("report.html", digest=digest_of(subject), report=report, fixtures_hint=FIXTURES_HINT, **functions)
