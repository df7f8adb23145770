"""What a verdict covers of each model that --for named."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sayback.models.user_model import FOR_SUITES, REAL, TWIN, guessed_names

_PRELIMINARY = ("template/twin_is_served",)  # that says nothing of the template yet


@dataclass(frozen=True)
class ModelCoverage:
    name: str
    ran: tuple[str, ...] = ()  # of the four suites, those with a verdict; in a gate, on both sides
    did_not_run: tuple[str, ...] = ()
    judged: int = 0  # results
    guessed: bool = False  # it is a bare template, whose special tokens had to be guessed

    def __str__(self) -> str:
        name = f"{self.name} (special tokens guessed)" if self.guessed else self.name
        if not self.ran:
            return f"for {name}: none of its suites ran"
        rest = f", not {', '.join(self.did_not_run)}" if self.did_not_run else ""
        return f"for {name}: ran {', '.join(self.ran)}{rest}"


def model_name(fixture: str) -> str:
    """The name that --for gave, if this is a twin or a model's real weights."""
    kind, _, name = fixture.partition("-")
    return name if kind in (TWIN, REAL) else ""


def models_covered(
    fixtures: Iterable[str], judged: Iterable[tuple[str, str]], given: Sequence[str]
) -> tuple[ModelCoverage, ...]:
    """`fixtures` are those of all results. `judged` has the fixture and the check of each that has a verdict."""
    checks: dict[str, list[str]] = {name: [] for name in sorted(set(map(model_name, fixtures)))}
    for fixture, check in judged:
        checks.setdefault(model_name(fixture), []).append(check)
    guessed, covered = guessed_names(given), []
    for name in filter(None, checks if given else ()):
        suites = {check.partition("/")[0] for check in checks[name] if check not in _PRELIMINARY}
        ran = tuple(suite for suite in FOR_SUITES if suite in suites)
        rest = tuple(suite for suite in FOR_SUITES if suite not in suites)
        covered.append(ModelCoverage(name, ran, rest, len(checks[name]), name in guessed))
    return tuple(covered)
