"""A run or a gate as one self-contained page. Every value is escaped, and what a browser would hide is spelt out."""

import base64
import hashlib
import math
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from sayback.policy.comparison import Comparison
from sayback.render.findings import FIXTURES_HINT, at_fault, raw_reply, script_line
from sayback.render.measured import sheets_of
from sayback.render.outline import outline_of, reason_of
from sayback.render.picture import LEAKED, LOST, BytePicture, picture_of
from sayback.results.divergence import LogitDivergence
from sayback.results.record import Report, Result
from sayback.text import is_link, visible

_TEMPLATES = Path(__file__).with_name("templates")

_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 628, 10, 154  # as templates/logits.html has them
_LOWEST, _HIGHEST = -4, 1  # powers of ten


def render(subject: Report | Comparison) -> str:
    report = subject if isinstance(subject, Report) else subject.new
    return page("report.html", outline=outline_of(subject), sheets=sheets_of(subject), report=report)


def _picture(result: Result) -> BytePicture | None:
    """Only where the tokens are the point: some of their bytes were lost, or others leaked in."""
    picture = picture_of(result)
    return picture if picture and (picture.marked(LOST) or picture.marked(LEAKED)) else None


def page(template: str, **values: Any) -> str:
    style, script = ((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    own = {"style": Markup(style), "script": Markup(script), "policy": policy}
    return _environment().get_template(template).render(**own, **values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value, keep="\n") if type(value) is str else value,
    )
    environment.filters |= {"prose": _prose, "source": _source, "glyphs": _glyphs}
    environment.globals.update({"at_fault": at_fault, "raw_reply": raw_reply, "script_line": script_line})
    environment.globals.update({"picture_of": _picture, "chart_of": chart_of, "reason_of": reason_of})
    environment.globals["fixtures_hint"] = FIXTURES_HINT
    return environment


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(visible(text, keep="\n")))))


def _source(text: str) -> Markup:
    url, _, rest = text.partition(" ")
    if not is_link(url):
        return _prose(text)
    return Markup('<a href="{}" rel="noreferrer">{}</a> {}').format(url, url.partition("//")[2], _prose(rest))


def _glyphs(text: str) -> str:
    """For the picture, where a space or a line end has a column of its own."""
    return visible(text).replace(" ", "␣")


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    position: int
    distance: float
    is_wrong: bool


@dataclass(frozen=True)
class Mark:
    at: float
    label: str


@dataclass(frozen=True)
class Chart:
    dots: tuple[Dot, ...]
    positions: tuple[Mark, ...]
    powers: tuple[Mark, ...]
    tolerance: Mark
    window: Mark | None  # the first position that can no longer see BOS


def chart_of(divergence: LogitDivergence | None) -> Chart | None:
    """Each row's distance, on a scale of powers of ten, by its position."""
    if not divergence:
        return None
    points = [point for each in divergence.stretches for point in enumerate(each.distances, each.first)]
    if not points:
        return None
    last = max(8, *(position for position, _ in points))

    def x(position: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (position + 0.5) / (last + 1), 1)

    dots = (Dot(x(position), _y(each), position, each, each > divergence.tolerance) for position, each in points)
    step = 2 ** max(0, (last // 8).bit_length())
    return Chart(
        dots=tuple(dots),
        positions=tuple(Mark(x(position), str(position)) for position in range(0, last + 1, step)),
        powers=tuple(Mark(_y(10.0**power), f"{10.0**power:g}") for power in range(_LOWEST, _HIGHEST + 1)),
        tolerance=Mark(_y(divergence.tolerance), f"tolerance {divergence.tolerance:g}"),
        window=Mark(x(divergence.window), f"window of {divergence.window}") if 0 < divergence.window <= last else None,
    )


def _y(distance: float) -> float:
    power = min(math.log10(max(distance, 10.0**_LOWEST)), _HIGHEST)
    return round(_BOTTOM - (_BOTTOM - _TOP) * (power - _LOWEST) / (_HIGHEST - _LOWEST), 1)
