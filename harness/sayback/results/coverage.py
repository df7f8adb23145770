"""How much of a plan has evidence. A run and a gate both come here with a judgement for each result.

The rules are the table "What is owed" in docs/gate-rules.md.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import chain

from sayback.models.user_model import FOR_SUITES, MODEL, SPEED
from sayback.results.ids import matches
from sayback.results.plan import Line, Plan
from sayback.selection import Selection, distinct
from sayback.text import some

_MOST_NAMED = 4
NOT_COUNTED = "not-counted"  # it ran, and is newer than the known-failures file
NOT_COMPARED = "not-compared"  # the sides of a gate do not share it
_GAP_ORDER = ("error", NOT_COUNTED, NOT_COMPARED, "not-run", "unsupported")  # what may hide a fault comes first
NOT_JUDGED = "not judged"
_NO_REPLY = "no check that can fail got a reply from the model"
_NO_ANSWERS = "nothing shows its answers, since the engine gives no logprobs, vectors or greedy replies"


class Found(str, Enum):
    """What a verdict says of a suite. It says the first of these that holds for any of the suite's results."""

    WORSE = "worse"
    FAILING = "with failures"  # of a run
    BETTER = "better"
    CHANGED = "changed"
    AS_BEFORE = "as before"
    PASSING = "passed"  # of a run


@dataclass(frozen=True)
class Gap:
    """Results that a verdict says nothing about, all for one reason."""

    count: int
    kind: str  # their outcome, NOT_COUNTED or NOT_COMPARED
    reason: str
    failing: int = 0  # how many of them ran all the same, and failed; in a gate, on NEW
    applies: bool = True  # False if the user's model or options leave nothing to judge

    @property
    def is_harmless(self) -> bool:
        """Whether the model, the options or the engine simply lack what these results are about."""
        return not self.applies or self.kind == "unsupported"


@dataclass(frozen=True)
class Judgement:
    """What one result gives a verdict: something found, or else a gap."""

    found: Found | None = None
    gap: Gap | None = None
    accepted: bool = False  # the known-failures file lists it, or what keeps it from a verdict
    unloaded: str = ""  # why its model was not loaded, if it was not
    no_route: bool = False  # the engine lacks the route, and not just what one check needs of it
    shows_the_model: bool = False  # a check that can fail got a reply from its model
    shows_answers: bool = False  # it holds the model's logprobs, vectors or greedy reply
    undecided: bool = False  # a gap that gives no cause for alarm, if it is about speed
    hides: bool = False  # both sides fail where they were to be compared
    caveat: str = ""

    @property
    def is_evidence(self) -> bool:
        return bool(self.found) and not self.unloaded

    @property
    def is_harmless(self) -> bool:
        return bool(self.gap and self.gap.is_harmless)

    @property
    def applies(self) -> bool:
        return not self.gap or self.gap.applies


@dataclass(frozen=True)
class ModelCoverage:
    name: str
    ran: tuple[str, ...] = ()  # of the four suites, those with a verdict; in a gate, on both sides
    did_not_run: tuple[str, ...] = ()
    judged: int = 0  # results
    guessed: bool = False  # it is a bare template, whose special tokens had to be guessed
    found: Mapping[str, str] = field(default_factory=dict)  # for each suite that applies
    unmet: str = ""  # the first thing that is owed for it, and has no evidence
    unserved: str = ""  # why the engine does not load it, or answers no request of a suite with it
    caveats: tuple[str, ...] = ()

    def __str__(self) -> str:
        name = f"{self.name} (special tokens guessed)" if self.guessed else self.name
        return f"for {name}: {self.findings}"

    @property
    def findings(self) -> str:
        parts = []
        for words in (*(found.value for found in Found), NOT_JUDGED):
            if suites := [suite for suite, own in self.found.items() if own == words]:
                parts.append(f"{_listed(suites)} {words}")
        return ", ".join(parts) or NOT_JUDGED


@dataclass(frozen=True)
class Coverage:
    judged: int  # in a gate, on both sides
    total: int
    gaps: tuple[Gap, ...] = ()
    models: tuple[ModelCoverage, ...] = ()
    unmet: tuple[str, ...] = ()  # a sentence for each thing that is owed, and has no evidence

    @property
    def of_models(self) -> str:
        """The end of a verdict. Of several models it names only those that need a look."""
        if len(self.models) <= 1:
            return "".join(f"; {model}" for model in self.models)
        for found in (Found.WORSE, Found.FAILING):
            if names := [model.name for model in self.models if found in model.found.values()]:
                return f"; {len(names)} of {len(self.models)} models {found.value}: {some(names, _MOST_NAMED)}"
        judged = sum(any(words != NOT_JUDGED for words in model.found.values()) for model in self.models)
        return f"; {judged} of {len(self.models)} models judged"

    def __str__(self) -> str:
        return self.in_words()

    def in_words(self, where: str = "") -> str:
        harmless = sum(gap.count for gap in self.gaps if gap.is_harmless)
        applying = self.total - harmless
        text = f"{self.judged} of {applying} {'result' if applying == 1 else 'results'} judged {where}".rstrip()
        if harmless:
            text += f", {harmless} more {'does' if harmless == 1 else 'do'} not apply"
        return text


def coverage_of(plan: Plan, selection: Selection, judgements: Mapping[str, Judgement]) -> Coverage:
    """`judgements` are by result id."""
    ledger = _Ledger(plan, selection, judgements)
    gaps = _gathered(each.gap for each in judgements.values() if each.gap)
    judged = sum(bool(each.found) for each in judgements.values())
    models = tuple(map(ledger.of_model, plan.models))
    return Coverage(judged, len(judgements), gaps, models, distinct(ledger.unmet()))


@dataclass(frozen=True)
class _Ledger:
    plan: Plan
    selection: Selection
    judgements: Mapping[str, Judgement]

    def unmet(self) -> Iterator[str]:
        if (shard := self.selection.shard) and shard.owes_the_rest:
            yield f"the report of shard {some(shard.missing, _MOST_NAMED)} is missing"
        for name in self.plan.models:
            yield from (f"{what} for {name}: {why}" for what, why in self._unmet_for(name))
        for pattern in self.selection.require:
            if why := self._why_not_met(pattern):
                yield f"{pattern} is required, and was not judged: {why}"
        yield from self._unmet_by_name()
        if not any(each.is_evidence for each in self.judgements.values()):
            yield f"nothing was judged: {_why_no_evidence(list(self.judgements.values())) or 'no check ran'}"

    def of_model(self, name: str) -> ModelCoverage:
        suites = self._suites_of(name)
        found = {suite: _found_in(suite, own) for suite, own in suites.items()}
        ran = tuple(suite for suite in FOR_SUITES if found.get(suite, NOT_JUDGED) != NOT_JUDGED)
        rest = tuple(suite for suite in FOR_SUITES if suite not in ran)
        every = self._of(line for line in self.plan.lines if line.model == name)
        judged, caveats = sum(bool(each.found) for each in every), distinct(e.caveat for e in every if e.caveat)
        unmet = next((why for _, why in self._unmet_for(name)), "")
        unserved = next(filter(None, map(_why_unserved, suites.values())), "")
        return ModelCoverage(name, ran, rest, judged, name in self.plan.guessed, found, unmet, unserved, caveats)

    def _unmet_by_name(self) -> Iterator[str]:
        for suite in self.selection.suites:
            if why := _why_no_evidence(self._owed(line for line in self.plan.lines if line.suite == suite)):
                yield f"the suite {suite} was not judged: {why}"
        for api in self.selection.apis:
            own = self._owed(line for line in self.plan.lines if line.api == api)
            if why := _why_no_evidence([each for each in own if each.no_route or not each.is_harmless]):
                yield f"the API {api} was not judged: {why}"

    def _unmet_for(self, name: str) -> Iterator[tuple[str, str]]:
        """What is missing, and why."""
        suites = self._suites_of(name)
        for suite, own in suites.items():
            named = suite in self.selection.suites
            is_owed = named or suite in FOR_SUITES or any(each.unloaded or each.hides for each in own)
            if is_owed and (why := _why_not_judged(suite, _unaccepted(own), named=named)):
                yield f"{suite} was not judged", why
        every = list(chain(*suites.values()))
        if not every and name in self.plan.named:
            yield "nothing was judged", "no selected check applies to it"
        elif not any(each.accepted for each in every) and (why := _why_no_evidence(every)):
            yield "nothing was judged", why

    def _why_not_met(self, pattern: str) -> str:
        """No known failure makes up for what is required."""
        named = {name: each for name, each in self.judgements.items() if matches(pattern, name)}
        if not named:
            return "" if self.selection.shard else "the selection leaves it out"
        required = replace(self, judgements=named)
        for model in self.plan.models:
            for suite, own in required._suites_of(model).items():
                if suite in FOR_SUITES and (why := _why_not_judged(suite, own, named=True)):
                    return why
        return _why_no_evidence(list(named.values()))

    def _suites_of(self, name: str) -> dict[str, list[Judgement]]:
        """Those that apply to a model, over all APIs."""
        lines = [line for line in self.plan.lines if line.model == name and not line.preliminary]
        suites = {}
        for suite in distinct([*FOR_SUITES, *sorted(line.suite for line in lines)]):
            if own := [each for each in self._of(line for line in lines if line.suite == suite) if each.applies]:
                suites[suite] = own
        return suites

    def _owed(self, lines: Iterable[Line]) -> list[Judgement]:
        return _unaccepted([each for each in self._of(lines) if each.applies])

    def _of(self, lines: Iterable[Line]) -> list[Judgement]:
        return [self.judgements[name] for line in lines for name in line.ids if name in self.judgements]


def _found_in(suite: str, own: Sequence[Judgement]) -> str:
    words = [each.found for each in own if each.found]
    if Found.WORSE not in words and _why_not_judged(suite, own, named=True):
        return NOT_JUDGED
    return min(words, key=list(Found).index).value


def _unaccepted(own: Sequence[Judgement]) -> list[Judgement]:
    """Without the gaps that the user has accepted. With one, what was merely unsupported beside it is no news."""
    rest = [each for each in own if each.shows_the_model or not each.accepted]
    if len(rest) == len(own):
        return rest
    return [each for each in rest if each.shows_the_model or (each.gap and not each.gap.is_harmless)]


def _why_not_judged(suite: str, own: Sequence[Judgement], *, named: bool) -> str:
    """Of one suite of one model. Nothing, if it was judged."""
    if why := _why_unloaded(own):
        return why
    if suite == SPEED and not named:
        own = [each for each in own if not each.undecided and not each.is_harmless]
    if suite in (MODEL, SPEED) and (why := _why_incomplete(suite, own)):
        return why
    if why := _first_reason([each for each in own if each.hides]):
        return why
    if not own or any(each.shows_the_model for each in own):
        return ""
    return _first_reason(own) or _NO_REPLY


def _why_incomplete(suite: str, own: Sequence[Judgement]) -> str:
    """On the real weights each check that the engine supports is owed."""
    if why := _first_reason([each for each in own if not each.is_harmless]):
        return why
    if suite == MODEL and _first_reason(own) and not any(each.shows_answers for each in own):
        return _NO_ANSWERS
    return ""


def _why_unloaded(own: Sequence[Judgement]) -> str:
    return next((each.unloaded for each in own if each.unloaded), "")


def _first_reason(own: Sequence[Judgement]) -> str:
    """Of the gap that most needs a look, if there is any."""
    gaps = _gathered(each.gap for each in own if each.gap)
    return gaps[0].reason if gaps else ""


def _why_unserved(own: Sequence[Judgement]) -> str:
    got_no_reply = any(each.found for each in own) and not any(each.shows_the_model for each in own)
    return _why_unloaded(own) or (_NO_REPLY if got_no_reply else "")


def _why_no_evidence(own: Sequence[Judgement]) -> str:
    if any(each.is_evidence for each in own):
        return ""
    return _why_unloaded(own) or _first_reason(own)


def _gathered(gaps: Iterable[Gap]) -> tuple[Gap, ...]:
    """With those of one kind and reason as one. Each has a reason."""
    totals: dict[Gap, Gap] = {}
    for gap in gaps:
        key = replace(gap, count=0, failing=0, reason=gap.reason or gap.kind)
        earlier = totals.get(key, key)
        totals[key] = replace(key, count=earlier.count + gap.count, failing=earlier.failing + gap.failing)
    return tuple(sorted(totals.values(), key=lambda gap: (_GAP_ORDER.index(gap.kind), -gap.count)))


def _listed(names: Sequence[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
