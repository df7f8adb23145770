"""Making pytest's tests of the planned cases. Each xdist worker does this for itself."""

import inspect
from collections.abc import Generator
from pathlib import Path

import pytest

from sayback.checks.catalogue import (
    Case,
    Catalogue,
    Function,
    Place,
    check_id,
    is_shipped,
    places_of,
    probe_name,
    rows_of,
    shipped,
    suite_of,
)
from sayback.checks.planning import Planner, running_order
from sayback.errors import BadCheck, UsageError
from sayback.paths import SUITES
from sayback.results.plan import Plan
from sayback.selection import Selection
from sayback.settings import Settings

CASE = pytest.StashKey[Case]()
_PLACE = "sayback_place"


class Collecting:
    def __init__(self, selection: Selection, settings: Settings, *, counts_deselected: bool) -> None:
        self.selection = selection  # once all is collected, as a report records it
        self.catalogue = Catalogue({})  # every check that was collected, selected or not
        self.plan = Plan()
        self.misuse: UsageError | None = None
        self._settings, self._planner = settings, Planner(selection, settings)
        self._counts_deselected = counts_deselected
        self._rows: dict[Function, dict[str, None]] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, name: str, obj: object) -> list[pytest.Item] | None:
        """Making tests is half of a short run's time, so a shipped check that is not planned gets none."""
        if self._counts_deselected or not (name.startswith("test_") and inspect.isfunction(obj)):
            return None
        if not probe_name(obj) or self._planned_places(obj):
            return None
        self._rows[obj] = dict.fromkeys(rows_of(obj))
        return []

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        function = metafunc.function
        if probe_name(function):
            places = self._planned_places(function) or places_of(function, self._settings)[:1]
            metafunc.fixturenames.append(_PLACE)
            metafunc.parametrize(_PLACE, places, ids=[f"@{place}" for place in places])

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        for item in items:
            self._note_case(item)
        self.catalogue = Catalogue({function: list(rows) for function, rows in self._rows.items()})
        cases = self.catalogue.cases(self._settings)
        try:
            self._planner.check_names(cases)
            self.catalogue.check_after(has_every_own_check=_has_every_own_check(config))
        except UsageError as error:
            self.misuse = error
            raise pytest.UsageError(str(error)) from None
        self.selection = self._planner.as_recorded(cases)
        if unwanted := {item for item in items if CASE in item.stash and not self._planner.takes(item.stash[CASE])}:
            config.hook.pytest_deselected(items=list(unwanted))
            items[:] = [item for item in items if item not in unwanted]
        yield
        items.sort(key=lambda item: running_order(item.stash[CASE]) if CASE in item.stash else (False, False, ""))
        self.plan = self._planner.plan([item.stash[CASE] for item in items if CASE in item.stash])

    def has_seen_all_of(self, suite: str, config: pytest.Config) -> bool:
        """Whether a known failure in this suite that matches no check is stale, and not just left out."""
        exists = any(suite_of(function) == suite for function in self._rows)
        has_the_suites = any(SUITES.is_relative_to(path) for path in _given_paths(config))
        if not _has_every_own_check(config) or not (exists or has_the_suites):
            return False
        return self.selection.has_seen_all_of(suite, exists=exists)

    def existing_cases(self) -> list[Case]:
        """The collected ones, and those of the shipped files that were not given to pytest."""
        return [*self.catalogue.cases(self._settings), *shipped().cases(self._settings)]

    def _planned_places(self, function: Function) -> list[Place]:
        """All, for a check of the user's own: only pytest can tell its rows."""
        places = places_of(function, self._settings)
        if not places:
            raise BadCheck(f"{check_id(function)}: none of its `apis` has its routes and what it needs")
        if not is_shipped(function):
            return places
        rows = rows_of(function)
        return [place for place in places if any(self._planner.takes(Case(function, place, row)) for row in rows)]

    def _note_case(self, item: pytest.Item) -> None:
        callspec = getattr(item, "callspec", None)
        if isinstance(item, pytest.Function) and callspec and _PLACE in callspec.params:
            place = callspec.params[_PLACE]
            case = item.stash[CASE] = Case(item.function, place, _row_name(callspec.id, place))
            item.extra_keyword_matches.add(case.id)
            self._rows.setdefault(case.function, {})[case.row] = None


def _row_name(parameters: str, place: Place) -> str:
    """pytest joins the names of a test's parameters with dashes, and the place is one of them."""
    before, _, after = parameters.partition(f"@{place}")
    if not before:
        return after.removeprefix("-")
    return before + after if after else before.removesuffix("-")


def _given_paths(config: pytest.Config) -> list[Path]:
    return [(config.invocation_params.dir / argument).resolve() for argument in config.args]


def _has_every_own_check(config: pytest.Config) -> bool:
    """False if pytest was told to pass over something that may hold a check of the user's."""
    if any(config.getoption(name, None) for name in ("ignore", "ignore_glob", "lf")):
        return False
    if any("::" in argument for argument in config.args):
        return False
    files = [path for path in _given_paths(config) if path.is_file() and not path.is_relative_to(SUITES)]
    return all(sibling in files for file in files for sibling in file.parent.glob("test_*.py"))
