"""Several results as one: the runs of a repeated case, and the parts of one run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sayback.exchange import Api
from sayback.results.harm import FAULTS, HARMS, harm_of, saw_the_same
from sayback.results.record import FAILED, SKIPPED, Report, Result, Selection, TargetInfo, in_order

VARIED = "varied"  # a pass that observed another value than the first pass did
_WORST_FIRST = ("fail", "known", "error", "unsupported", "not-run", "pass")


@dataclass(frozen=True)
class Rate:
    """How many of some runs showed something. A report holds it as text."""

    count: int
    total: int

    def __str__(self) -> str:
        return f"{self.count} of {self.total}"


def ending(result: Result) -> str:
    """The outcome, or of a failure its harm, whether or not the failure is a known one."""
    return harm_of(result) if result.outcome in FAILED else result.outcome


def endings(result: Result) -> Counter[str]:
    """How many of a result's runs had each ending."""
    if not result.runs:
        return Counter([ending(result)])
    runs = Counter(result.runs)
    runs["pass"] += runs.pop(VARIED, 0)
    failures = runs.pop("fail", 0)
    if result.harms:
        runs.update({harm: count for harm, count in result.harms.items() if harm in HARMS and harm not in FAULTS})
    elif result.outcome in FAILED and not result.fault:
        runs[ending(result)] += failures
    else:  # an edition 1 report does not say how the runs failed that were not the worst
        runs[HARMS[-1]] += failures
    return +runs


def worst(results: Iterable[Result]) -> Result:
    """Of results that are equally bad, one that was repeated says most."""

    def rank(result: Result) -> tuple[int, bool, int, bool]:
        harm = HARMS.index(harm_of(result)) if result.outcome in FAILED else 0
        return _WORST_FIRST.index(result.outcome), result.pending, harm, not result.runs

    return min(results, key=rank)


def worst_that_ran(results: Sequence[Result]) -> Result:
    """For parts of a run, where one that could not judge a case takes nothing from one that could."""
    ran = [result for result in results if result.outcome not in SKIPPED]
    return worst(ran or results)


def combined(results: Sequence[Result]) -> Result:
    """The worst of a repeated case's results, with a count of how each ended."""
    if len(results) == 1:
        return results[0]
    if all(result.folded for result in results):
        return replace(results[0], folded=combined([result.folded for result in results if result.folded]))
    results = [result.folded or result for result in results]
    chosen = worst(results)
    runs: Counter[str] = Counter()
    for result in results:
        varied = chosen.outcome == "pass" and not saw_the_same(result, chosen)
        runs[VARIED if varied else _run_name(result)] += 1
    harms = Counter(harm_of(result) for result in results if result.outcome in FAILED)
    rate = Rate(runs[_run_name(chosen)], len(results))
    return replace(
        chosen, runs=dict(runs), harms=dict(harms), rate=str(rate) if rate.count < rate.total else chosen.rate
    )


def _run_name(result: Result) -> str:
    """What `Result.runs` counts a run as: its outcome, with only a crash and a hang told apart from other failures."""
    if result.outcome in FAILED:
        return result.fault or "fail"
    return result.outcome


def is_intermittent(result: Result) -> bool:
    count, _, total = result.rate.partition(" of ")
    return bool(total) and count != total


def identity(target: TargetInfo) -> str:
    """Paths and URLs differ from machine to machine, so a label stands for the name."""
    return target.label or target.name


def merged(reports: Sequence[Report]) -> Report:
    """Where several reports hold a result, such as a control's, the worst one counts."""
    by_id: dict[str, list[Result]] = {}
    for report in reports:
        for result in report.results:
            by_id.setdefault(result.id, []).append(result)
    return replace(
        max(reports, key=lambda report: _told(report.target)),
        results=in_order(map(worst_that_ran, by_id.values())),
        seconds=max(report.seconds for report in reports),
        fixtures=dict(sorted(pair for report in reports for pair in report.fixtures.items())),
        selection=_selection([report.selection for report in reports]),
        partial=any(report.partial for report in reports),
        obstacle=next((report.obstacle for report in reports if report.obstacle), None),
        stale=_distinct(sentence for report in reports for sentence in report.stale),
        edition=min(report.edition for report in reports),
    )


def mismatch(one: Report, other: Report) -> str:
    """Why two reports are not parts of one run, or nothing. A part whose engine never started knows no version."""
    name, other_name = identity(one.target), identity(other.target)
    version, other_version = one.target.version, other.target.version
    if name != other_name:
        return f"their targets differ: {name} and {other_name}"
    if version and other_version and version != other_version:
        return f"their targets' versions differ: {version} and {other_version}"
    for fixture, fingerprint in one.fixtures.items():
        if other.fixtures.get(fixture, fingerprint) != fingerprint:
            return f"they were made with different files for {fixture}.gguf"
    return ""


def _told(target: TargetInfo) -> tuple[bool, ...]:
    """How much its engine told. One that never started told nothing."""
    return bool(target.version), bool(target.setup), bool(target.setup and target.setup.device)


def _selection(parts: Sequence[Selection]) -> Selection:
    """What covers all the parts. One part without a limit lifts that limit."""
    keywords = _distinct(part.keyword for part in parts)
    either = keywords[0] if len(keywords) == 1 else " or ".join(f"({keyword})" for keyword in keywords)
    suites = _distinct(suite for part in parts for suite in part.suites)
    apis = _distinct(api for part in parts for api in part.apis or [Api.OPENAI.value])
    everything = any(part.all and not part.suites for part in parts)
    omitted_suites = [suite for part in parts for suite in part.omitted_suites if suite not in suites]
    return Selection(
        suites=suites if all(part.suites for part in parts) else (),
        keyword=either if all(keywords) else "",
        require=_distinct(name for part in parts for name in part.require),
        strict=any(part.strict for part in parts),
        known=next((part.known for part in parts if part.known), ""),
        apis=apis if any(part.apis for part in parts) else (),
        all=any(part.all for part in parts),
        omitted_apis=tuple(api for api in parts[0].omitted_apis if all(api in part.omitted_apis for part in parts)),
        omitted_suites=() if everything else _distinct(omitted_suites),
        for_models=_distinct(model for part in parts for model in part.for_models),
    )


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))
