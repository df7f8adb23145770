"""A run or a gate as one self-contained page."""

from sayback.policy.comparison import Comparison
from sayback.render.findings import FIXTURES_HINT, at_fault, raw_reply, script_line
from sayback.render.logits_chart import chart_of
from sayback.render.measured import sheets_of
from sayback.render.outline import outline_of, reason_of
from sayback.render.page import page
from sayback.render.picture import LEAKED, LOST, Picture, picture_of
from sayback.results.record import Report, Result


def render(subject: Report | Comparison) -> str:
    functions = {"picture_of": _picture, "at_fault": at_fault, "raw_reply": raw_reply, "script_line": script_line}
    functions |= {"reason_of": reason_of, "chart_of": chart_of}
    report = subject if isinstance(subject, Report) else subject.new
    return page(
        "report.html",
        outline=outline_of(subject),
        sheets=sheets_of(subject),
        report=report,
        fixtures_hint=FIXTURES_HINT,
        **functions,
    )


def _picture(result: Result) -> Picture | None:
    """Only where the tokens are the point: some of their bytes were lost, or others leaked in."""
    picture = picture_of(result)
    return picture if picture and (picture.marked(LOST) or picture.marked(LEAKED)) else None
