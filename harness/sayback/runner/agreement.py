"""Recording golden logits from builds that agree, for what the suites ask of each model in a user's table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sayback.checks.catalogue import ARCHITECTURES, QUANTIZATION, Case
from sayback.engine.session import session_with
from sayback.errors import Failure, NoVerdict, Unsupported, UsageError
from sayback.exchange import Route
from sayback.models.miniatures import table
from sayback.models.miniatures.agreed import Agreed, stored_rows
from sayback.models.miniatures.spec import MiniatureSpec
from sayback.models.ref import ModelRef
from sayback.probes.logit_readers import Greedy, LogitRows, reader_for
from sayback.probes.logits import Logits
from sayback.runner.cases import cases_of
from sayback.selection import Selection
from sayback.settings import Settings
from sayback.targets.resolve import Resolved, resolve


@dataclass(frozen=True)
class _Recording(Logits):
    """Keeps what a check would hold against golden values."""

    readings: list[LogitRows] = field(default_factory=list)

    def expect(self, *readings: LogitRows) -> None:
        self.readings.extend(readings)


def agreement(source: str, targets: Sequence[str]) -> list[Agreed]:
    """Raises `NoVerdict` unless every target gives the first one's logits."""
    if not table.is_table(source):
        raise UsageError(f"{source} is no table of miniatures", f'One starts with kind = "{table.KIND}".')
    if len(set(targets)) < 2:
        raise UsageError("an agreement takes at least two different builds")
    specs = [spec for spec in table.read_table(source) if not spec.design.habits]
    if not specs:
        raise UsageError(f"the NumPy pass reaches every model of {source}, so there is nothing to record")
    settings = Settings(fixtures=(source,), suites=(ARCHITECTURES, QUANTIZATION))
    builds = [resolve(replace(settings, target=target)) for target in targets]
    cases = cases_of(Selection.of(settings), settings)
    return [
        _agreed(spec, builds, [case for case in cases if case.place.model == ModelRef(spec.name)]) for spec in specs
    ]


def _agreed(spec: MiniatureSpec, builds: Sequence[Resolved], cases: Sequence[Case]) -> Agreed:
    first: list[LogitRows] = []
    names = []
    for build in builds:
        with session_with(build) as session:
            logits = _Recording(session, ModelRef(spec.name), Route.LOGITS)
            try:
                _record(logits, cases)
                first = first or logits.readings
                logits.expect_same(logits.readings, first, f"those of {builds[0]}")
            except (Failure, Unsupported) as error:
                raise NoVerdict(f"no agreement on {spec.name}, with {build}: {error}") from None
            names.append(str(build.info(logits.session.version, None)))
    return Agreed(spec.name, spec.fingerprint, names, {reading.text: stored_rows(reading.rows) for reading in first})


def _record(logits: _Recording, cases: Sequence[Case]) -> None:
    logits.needs()
    if isinstance(reader_for(logits.plain, cached=False), Greedy):
        raise Unsupported("it cannot be made to read given tokens one by one")
    for case in cases:
        case.function(logits=logits)
