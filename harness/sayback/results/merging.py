"""One report from several of the same target, each of which ran a part of the checks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sayback.exchange import Api
from sayback.results.record import Report, Result, Selection, TargetInfo, in_order
from sayback.results.repeats import worst_that_ran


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
