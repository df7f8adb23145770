"""Filling the HTML templates. Every value is escaped, and what a browser would hide is spelt out."""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from sayback.text import is_link, visible

_TEMPLATES = Path(__file__).with_name("templates")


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
