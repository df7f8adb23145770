"""Declaring a check: its level, its source, and where it runs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import pytest

from sayback.errors import Failure, Harm, Unsupported
from sayback.exchange import Api, Reply, Route
from sayback.models.ref import ModelRef
from sayback.models.spec import Spec

Level = Literal["must", "should", "observed"]
F = TypeVar("F", bound=Callable[..., Any])
_LISTS = ("routes", "models", "needs", "after", "apis")  # each may be given as its one item


@dataclass(frozen=True)
class Check:
    """How a test function is run and judged. Its docstring is the claim."""

    level: Level = "must"
    source: str = ""
    routes: Sequence[Route] = ()  # default: every route that suits `say`, `embed` or `decode`
    models: Sequence[str] = ()  # fixture names; default: "echo" or "encoder"
    optional: bool = False  # a structured refusal is `unsupported`, not a failure
    needs: Sequence[str] = ()  # features without which the check is `unsupported`
    after: Sequence[str] = ()  # ids of checks that must pass first on the same route: one fault, one finding
    sequence: bool = False  # reproducing it takes the earlier requests too
    revision: int = 1  # raise it when a correction changes what the check expects or observes
    edition: int = 1  # of a shipped check: the edition that brought it, or that last corrected it
    harm: Harm | None = None  # what it means that one of its assertions fails; default: told from the values
    apis: Sequence[Api] = ()  # default: every API that has the route and what the check needs
    hazardous: bool | Sequence[str] = False  # it, or these rows of it, can take a server down, and so come last
    script_free: bool | Sequence[str] = False  # it holds whatever the model says, and so runs with --any-model
    numeric: bool = False  # wrong arithmetic can fail this check of `say`, so on a GPU the CPU gets a second try
    control_for: type[Spec] | ModelRef | None = None  # it comes before its probe's other checks on such a model
    advisory: bool = False  # of a control: the other checks get their verdicts even if it fails
    preliminary: bool = False  # a pass says nothing yet about the user's model
    fields: bool = False  # of an observed check: it returns a `shape_of`, and a gate blocks if NEW loses a field
    compares: bool = False  # it only measures, so without a measurement from both sides a gate has not judged it
    repeats: str = ""  # the id of the check that this one runs again, with a draft


_USUAL = Check()


def _declare(level: Level, source: str, details: dict[str, Any]) -> Callable[[F], F]:
    single = [key for key in _LISTS if isinstance(details.get(key), str | Route | Api)]
    lists: dict[str, Any] = {key: (details[key],) for key in single}
    if "apis" in details:
        lists["apis"] = tuple(map(Api, lists.get("apis", details["apis"])))

    def mark(function: F) -> F:
        vars(function)["sayback_check"] = Check(level, source, **details | lists)
        return function

    return mark


def must(source: str = "", **details: Any) -> Callable[[F], F]:
    """The API reference or the protocol says so, or text is lost, corrupted or leaked. Details as in `Check`."""
    return _declare("must", source, details)


def should(source: str = "", **details: Any) -> Callable[[F], F]:
    """A documented convention, where ignoring it hurts clients."""
    return _declare("should", source, details)


def observed(source: str = "", **details: Any) -> Callable[[F], F]:
    """The spec is silent. The function returns a value, which is recorded and compared between versions."""
    return _declare("observed", source, details)


def cases(names: str, table: Mapping[str, Any]) -> pytest.MarkDecorator:
    """Run a check once for each row. The row's key becomes part of the result's id."""
    return pytest.mark.parametrize(names, list(table.values()), ids=list(table))


def since(edition: int, *parts: str) -> Callable[[F], F]:
    """The edition that brought or corrected some of a check's results. A part is a row's key, a fixture or a route."""

    def mark(function: F) -> F:
        vars(function).setdefault("sayback_editions", {}).update(dict.fromkeys(parts, edition))
        return function

    return mark


def covers(features: str, *symptoms: str) -> Callable[[F], F]:
    """The check reports these symptoms of a reply with just these features. The fuzzer then leaves them to it."""

    def mark(function: F) -> F:
        vars(function).setdefault("sayback_covers", []).append((frozenset(features.split()), symptoms))
        return function

    return mark


def check_of(function: Callable[..., Any]) -> Check:
    check: Check = getattr(function, "sayback_check", _USUAL)
    return check


def claim_of(function: Callable[..., Any]) -> str:
    return " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())


def expect(reply: Reply, text: str | None = None, finish: str | None = None, *, without: str | None = None) -> None:
    """Assert a reply's text and finish reason. A protocol that has no finish reason is judged on the text alone.

    `without` is the text that comes if the option under test is ignored, which is the least harmful way to fail.
    """
    __tracebackhide__ = True
    wanted = {"text": text, "finish_reason": finish if reply.states_finish else None}
    expected = {key: value for key, value in wanted.items() if value is not None}
    if not expected:
        raise Unsupported("the reply's API, adapter or engine does not say why a reply ended")
    actual = {key: getattr(reply, key) for key in expected}
    if actual != expected:
        raise Failure(
            expected=expected, observed=actual, harm=Harm.IGNORED if reply.text == without else None, reply=reply
        )


def expect_effect(observed: object, expected: object, *, without: object) -> None:
    """Assert what an option does. `without` is what is observed if the option is ignored."""
    __tracebackhide__ = True
    if observed != expected:
        raise Failure(expected=expected, observed=observed, harm=Harm.IGNORED if observed == without else None)
