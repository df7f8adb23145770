"""The grid: a row for each check, a cell for each target, and the filter that chooses among them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from string import ascii_uppercase

from sayback.errors import UsageError, suggestion
from sayback.matrix.columns import Column
from sayback.policy.verdict import variant, verdict_of
from sayback.render.findings import Fact, facts_of, grouped_by
from sayback.results.merging import worst_that_ran
from sayback.results.record import FAILED, FORMAT, Result
from sayback.text import clipped, plural, shown, some

ABSENT, VALUE = "absent", "value"
LEGEND = (
    ("pass", "✓", "passes"),
    ("fail", "✗2", "fails, on that many cases and routes"),
    ("known", "k2", "a known failure"),
    ("error", "!", "ended in an error"),
    (VALUE, "A", "observed: alike where the letter is"),
    ("unsupported", "–", "unsupported"),
    ("not-run", "·", "not run"),
)
_SIGNS = {outcome: sign[0] for outcome, sign, _ in LEGEND}
_MOST_VARIANTS, _LONGEST_FACT = 6, 200
_Behaviours = dict[int, dict[str, str]]  # for each letter of a row, what was observed, by result id


@dataclass(frozen=True)
class Filter:
    suites: tuple[str, ...] = ()
    words: tuple[str, ...] = ()  # parts of ids, of which one must match; `*` stands for any text
    levels: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()  # parts of titles
    only: str = ""  # "failing" or "differing"
    each: bool = False  # a row for each result, and not for each check


@dataclass(frozen=True)
class Cell:
    outcome: str  # the worst of its results, or ABSENT or VALUE
    sign: str
    results: tuple[Result, ...]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.outcome in FAILED]


@dataclass(frozen=True)
class Row:
    id: str
    suite: str
    level: str
    claim: str
    source: str
    cells: tuple[Cell, ...]

    @property
    def name(self) -> str:
        return self.id.removeprefix(f"{self.suite}/")

    @property
    def failing(self) -> bool:
        return any(cell.outcome in FAILED for cell in self.cells)

    @property
    def kinds(self) -> list[int]:
        """For each cell, a number that it shares with the cells that are like it. An absent cell has 0."""
        seen: dict[object, int] = {("", frozenset()): 0}
        keys = ((cell.sign, frozenset(result.id for result in cell.failures)) for cell in self.cells)
        return [seen.setdefault(key, len(seen)) for key in keys]


@dataclass(frozen=True)
class Remark:
    """What some targets have in common in a row."""

    sign: str
    targets: str
    facts: tuple[Fact, ...]


@dataclass(frozen=True)
class Grid:
    targets: tuple[Column, ...]
    rows: tuple[Row, ...]
    notes: tuple[str, ...]
    summary: str

    def suites(self) -> dict[str, list[Row]]:
        return grouped_by(lambda row: row.suite, self.rows)

    def remarks(self, row: Row) -> list[Remark]:
        alike: dict[tuple[str, tuple[Fact, ...]], list[int]] = {}
        for place, cell in enumerate(row.cells):
            if cell.outcome not in ("pass", ABSENT):
                facts = tuple(replace(fact, text=clipped(fact.text, _LONGEST_FACT)) for fact in _facts(cell))
                alike.setdefault((cell.sign, facts), []).append(place)
        return [Remark(sign, self.named(places), facts) for (sign, facts), places in alike.items()]

    def named(self, places: Sequence[int]) -> str:
        """These targets' titles, with three or more neighbours of one engine as a range."""
        runs: list[list[int]] = []
        for place in places:
            if runs and runs[-1][-1] == place - 1 and self.targets[place - 1].series == self.targets[place].series:
                runs[-1].append(place)
            else:
                runs.append([place])
        titles = [[self.targets[place].title for place in run] for run in runs]
        return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(run) for run in titles)

    def dumps(self) -> str:
        targets = [
            {"title": each.title, "engine": each.engine, "version": each.report.target.version} for each in self.targets
        ]
        rows = [
            json.dumps({"id": row.id, "suite": row.suite, "level": row.level, "cells": list(map(_data, row.cells))})
            for row in self.rows
        ]
        head = json.dumps({"format": FORMAT, "targets": targets, "notes": self.notes}, indent=1).removesuffix("\n}")
        return head + ',\n "rows": [\n  ' + ",\n  ".join(rows) + "\n ]\n}\n"


def grid_of(columns: Sequence[Column], chosen: Filter) -> Grid:
    _check(columns, chosen)
    columns = [column for column in columns if _any_in(chosen.targets, column.title)]
    rows = _rows(columns, chosen)
    failing = [row for row in rows if row.failing]
    differing = [row for row in rows if max(row.kinds) > 1]
    summary = (
        f"{plural(len(rows), 'result' if chosen.each else 'check')} on {plural(len(columns), 'target')}: "
        f"{len(failing)} failing somewhere, {len(differing)} differing between targets."
    )
    rows = {"failing": failing, "differing": differing}.get(chosen.only, rows)
    rows.sort(key=lambda row: (row.suite != "control", row.suite, row.id))
    return Grid(tuple(columns), tuple(rows), tuple(_notes(columns, rows)), summary)


def _rows(columns: Sequence[Column], chosen: Filter) -> list[Row]:
    rows = [_row(key, cells) for key, cells in _table(columns, chosen).items()]
    if chosen.levels:
        rows = [row for row in rows if row.level in chosen.levels]
    if not rows and any(column.report.results for column in columns):
        raise UsageError("no check matches the filter")
    return rows


def _table(columns: Sequence[Column], chosen: Filter) -> dict[str, list[list[Result]]]:
    """The chosen results, by row and then by column."""
    table: dict[str, list[list[Result]]] = defaultdict(lambda: [[] for _ in columns])
    for place, column in enumerate(columns):
        for result in column.report.results:
            if chosen.suites and result.suite not in chosen.suites:
                continue
            if _any_in(chosen.words, result.id):
                key = result.id if chosen.each else result.check_or_id
                table[key][place].append(result)
    return table


def _check(columns: Sequence[Column], chosen: Filter) -> None:
    results = [result for column in columns for result in column.report.results]
    suites, titles = sorted({result.suite for result in results}), [column.title for column in columns]
    for suite in chosen.suites:
        if suite not in suites:
            hint = suggestion(suite, suites) or f"Suites: {', '.join(suites)}."
            raise UsageError(f"no report holds the suite {suite!r}", hint)
    for word in chosen.words:
        _check_word(word, results)
    for part in chosen.targets:
        if not any(_any_in([part], title) for title in titles):
            raise UsageError(f"no target's title holds {part!r}", f"Targets: {', '.join(titles)}.")


def _check_word(word: str, results: Sequence[Result]) -> None:
    if not any(_any_in([word], result.id) for result in results):
        names = {name for result in results for name in (result.check, result.check.partition("/")[2])}
        raise UsageError(f"no check's id holds {word!r}", suggestion(word, sorted(names)))


def _any_in(parts: Sequence[str], text: str) -> bool:
    return not parts or any(fnmatchcase(text.lower(), f"*{part.lower().replace('[', '[[]')}*") for part in parts)


def _row(key: str, cells: Sequence[Sequence[Result]]) -> Row:
    # A crash raises a result's level to `must`, whatever its check's is.
    sample = min(
        (result for cell in cells for result in cell), key=lambda result: (bool(result.fault), -result.revision)
    )
    behaviours: _Behaviours = defaultdict(dict)
    made = tuple(_cell(tuple(results), behaviours) for results in cells)
    return Row(key, sample.suite, sample.level, sample.claim, sample.source, made)


def _cell(results: tuple[Result, ...], behaviours: _Behaviours) -> Cell:
    if not results:
        return Cell(ABSENT, "", ())
    outcome = worst_that_ran(results).outcome
    if outcome == "pass" and results[0].level == "observed":
        values = {result.id: shown(result.observed) for result in results if result.outcome == "pass"}
        return Cell(VALUE, _letter(values, behaviours), results)
    count = sum(result.outcome in FAILED for result in results) if outcome in FAILED else ""
    return Cell(outcome, f"{_SIGNS[outcome]}{count}", results)


def _letter(values: Mapping[str, str], behaviours: _Behaviours) -> str:
    """Targets share a letter unless they differ on a route that both have."""
    number = 0
    while any(behaviours[number].get(key, value) != value for key, value in values.items()):
        number += 1
    behaviours[number].update(values)
    return f"{ascii_uppercase[number % 26]}{number // 26 or ''}"


def _facts(cell: Cell) -> Iterator[Fact]:
    if cell.outcome == VALUE:
        passes = [result for result in cell.results if result.outcome == "pass"]
        alike = grouped_by(lambda result: shown(result.observed), passes)
        for value, results in list(alike.items())[:_MOST_VARIANTS]:
            if len(alike) > 1:
                yield Fact("on", listed(results), literal=False)
            yield Fact("observed", value)
    elif failures := cell.failures:
        yield Fact("on", listed(failures), literal=False)
        message = re.sub(r"^/\S*/", "", failures[0].message)  # a program by its name alone
        yield from facts_of(replace(failures[0], message=message))
    else:
        yield Fact(cell.outcome, next(each.message for each in cell.results if each.outcome == cell.outcome), False)


def listed(results: Sequence[Result]) -> str:
    return some([variant(result) or result.id for result in results], _MOST_VARIANTS)


def _data(cell: Cell) -> dict[str, object] | None:
    if cell.outcome == ABSENT:
        return None
    data: dict[str, object] = {"outcome": "pass" if cell.outcome == VALUE else cell.outcome}
    data["counts"] = Counter(result.outcome for result in cell.results)
    if cell.outcome == VALUE:
        data["observed"] = {variant(each): each.observed for each in cell.results if each.outcome == "pass"}
    if cell.failures:
        data["failing"] = list(map(variant, cell.failures))
    return data


def _notes(columns: Sequence[Column], rows: Sequence[Row]) -> Iterator[str]:
    for column in columns:
        if (verdict := verdict_of(column.report)).exit_code == 3:
            yield f"{column.title} has no verdict: {clipped(verdict.reason, 200)}"
        elif column.report.obstacle:
            yield f"{column.title} stopped early: {clipped(column.report.obstacle.message, 200)}"
    for row in rows:
        if len({result.revision for cell in row.cells for result in cell.results}) > 1:
            yield f"`{row.id}` was revised between these reports, so a difference in its row may be the check's."
