"""What can be compared of two replays of the user's requests."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile

from sayback.results.measurements import Measurement, Replayed
from sayback.text import numbered

Pair = tuple[Replayed, Replayed]


def lines_where(old: Measurement, new: Measurement, holds: Callable[[Replayed, Replayed], object]) -> list[Pair]:
    """Of those that OLD served."""
    pairs = zip(old.lines, new.lines, strict=True)
    return [
        (before, after) for before, after in pairs if not (before.problem or before.skipped) and holds(before, after)
    ]


def is_unserved(old: Replayed, new: Replayed) -> bool:
    return bool(new.problem or new.skipped)


def has_another_prompt(old: Replayed, new: Replayed) -> bool:
    texts_differ = old.prompt and new.prompt and old.prompt != new.prompt
    return bool(texts_differ or (old.tokens and new.tokens and old.tokens != new.tokens))


def has_other_calls(old: Replayed, new: Replayed) -> bool:
    """Only where the model said the same tokens, to its own end. Builds differ in what they keep of a cut call."""
    return bool(old.path) and old.path == new.path and old.is_whole and old.calls != new.calls


def has_lost_its_logprobs(old: Replayed, new: Replayed) -> bool:
    return len(old.path) > 1 and not new.path


def along_the_same_tokens(old: Measurement, new: Measurement) -> tuple[Measurement, Measurement]:
    """Their logprobs along OLD's replies, up to and at the first token where NEW picks another."""
    places = []
    for before, after in lines_where(old, new, lambda before, after: before.odds and after.odds):
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(before.path, after.path, strict=False))))
        places += [(before.line, *pair) for pair in zip(before.odds[: shared + 1], after.odds, strict=False)]
    numbers = tuple(place[0] for place in places)
    return (
        replace(old, kind="odds", texts=numbers, odds=tuple(place[1] for place in places)),
        replace(new, kind="odds", texts=numbers, odds=tuple(place[2] for place in places)),
    )


def limits_of(measured: Measurement) -> Iterator[str]:
    """What a replay could not judge."""
    reasons: dict[str, list[int]] = {}
    for line in measured.lines:
        if why := line.skipped or (line.problem and f"gets {line.problem}"):
            reasons.setdefault(f"not judged, since each {why}", []).append(line.line)
        elif not line.odds:
            reasons.setdefault("without logprobs, so judged only on being served and on the prompt", []).append(
                line.line
            )
    for why, lines in reasons.items():
        yield f"{numbered('line', lines)} of its requests: {why.replace('each', 'it') if len(lines) == 1 else why}"
