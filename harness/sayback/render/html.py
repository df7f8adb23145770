"""A run or a gate as one self-contained page."""

from sayback.compare.record import Comparison
from sayback.render.outline import FIXTURES_HINT, at_fault, outline_of, raw_reply, reason_of, script_line
from sayback.render.page import page
from sayback.render.picture import picture_of
from sayback.results.record import Report


def render(subject: Report | Comparison) -> str:
    functions = {"picture_of": picture_of, "at_fault": at_fault, "raw_reply": raw_reply, "script_line": script_line}
    functions["reason_of"] = reason_of
    report = subject if isinstance(subject, Report) else subject.new
    return page("report.html", outline=outline_of(subject), report=report, fixtures_hint=FIXTURES_HINT, **functions)
