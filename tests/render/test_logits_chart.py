"""The picture of where logits part."""

import json
import re

from sayback.render import html
from sayback.render.html import chart_of
from sayback.results.divergence import LogitDivergence, Stretch
from sayback.results.record import Report, Result, TargetInfo

PARTING = LogitDivergence(0.02, (Stretch(0, (0.0,) * 16 + (0.3, 0.2)), Stretch(135, (10.0,))), window=16)


def test_wrong_rows_lie_above_the_tolerance_and_from_the_window_on():
    chart = chart_of(PARTING)
    above = [dot for dot in chart.dots if dot.y < chart.tolerance.at]
    assert [dot.position for dot in above] == [dot.position for dot in chart.dots if dot.is_wrong] == [16, 17, 135]
    assert above[0].x == chart.window.at
    assert all(56 <= dot.x <= 628 and 10 <= dot.y <= 154 for dot in chart.dots)


def test_nothing_is_drawn_without_rows():
    assert chart_of(None) is None
    assert chart_of(LogitDivergence(0.02, (Stretch(0, ()),))) is None


def test_saved_report_shows_each_row():
    result = Result("architectures/x/mini-gemma3/logits", "architectures", "must", "fail", parting=PARTING)
    saved = Report.from_json(json.loads(Report(TargetInfo("engine"), (result,)).dumps()))
    page = html.render(saved)
    assert (page.count('<circle class="right"'), page.count('<circle class="wrong"')) == (16, 3)
    assert re.search(r"position 16: 0\.3<", page)
