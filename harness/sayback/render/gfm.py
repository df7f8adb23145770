"""Any text as GitHub's Markdown, so that it stays text: no markup, no mention, no link that was not meant."""

import re
from collections.abc import Iterable, Sequence

from sayback.text import is_link, visible

_SPAN = re.compile(r"(?<!\S)`([^`]+)`([,.;:)]*)(?!\S)|\S+")
# GitHub finds mentions, references, addresses and emoji after it has undone escapes, so only code is safe from it.
_HARMLESS = re.compile(r"(?!.*(?:\b_|_\b|www\.|gh-\d|[0-9a-f]{7}))[\w,.;()'\"/?!%=+\x80-\U0010ffff-]+:?", re.IGNORECASE)


def code(text: str, *, cell: bool = False) -> str:
    """One line of code. `cell` is for a table, where a pipe would end the cell even inside backticks."""
    text = visible(text)
    if cell and "|" in text:
        return "<code>" + re.sub(r"[!-/:-@\[-`{-~]", lambda match: f"&#{ord(match[0])};", text) + "</code>"
    if not text:
        return ""
    ticks = _fence(text, 1)
    if text.strip() and (text[0] in "` " or text[-1] in "` "):
        text = f" {text} "  # Markdown takes one space off each end
    return f"{ticks}{text}{ticks}"


def prose(text: str, *, cell: bool = False) -> str:
    """A sentence on one line. What it has in backticks stays code, and so becomes any word that could act."""

    def word(match: re.Match[str]) -> str:
        if match[1]:
            return code(match[1], cell=cell) + match[2]
        starts_a_block = match.start() == 0 and re.fullmatch(r"[-+=]+|\d+[.)]", match[0])
        return match[0] if _HARMLESS.fullmatch(match[0]) and not starts_a_block else code(match[0], cell=cell)

    return _SPAN.sub(word, visible(" ".join(text.split("\n")).strip(" ")))


def block(text: str, language: str = "text") -> str:
    text = visible(text, keep="\n").strip("\n")
    fence = _fence(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def source(text: str) -> str:
    """A check's source as a link. GitHub's redirect keeps each comment from leaving a trace on the cited issue."""
    url, _, rest = text.partition(" ")
    if not is_link(url):
        return prose(text)
    quiet = re.sub(r"^https://(github\.com/[^/]+/[^/]+/(?:issues|pull|commit)/)", r"https://redirect.\1", url)
    return f"[source]({quiet}) {prose(rest)}".rstrip()


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def notes(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {prose(sentence)}" for sentence in sentences)


def claim(sentence: str, its_source: str) -> str:
    return f"{prose(sentence)} {source(its_source)}".strip()


def page(parts: Iterable[str]) -> str:
    """Empty parts are left out."""
    return "\n\n".join(filter(None, parts)) + "\n"


def folded(summary: str, *parts: str) -> str:
    """`summary` is HTML, and so must be our own words."""
    return "\n\n".join((f"<details><summary>{summary}</summary>", *parts, "</details>"))


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
