"""A target under the fuzzer: it plays a trial, and says how the reply departs from the specification."""

from dataclasses import dataclass
from typing import Any

from sayback.driver.say import Say
from sayback.driver.supervisor import Supervisor
from sayback.errors import Failure
from sayback.exchange import Reply, Route
from sayback.features import Feature
from sayback.fuzzing.specification import allowed
from sayback.fuzzing.trial import Trial
from sayback.models.catalogue import ECHO
from sayback.script import undamaged


@dataclass(frozen=True)
class Departure:
    symptom: str
    aspect: str  # "text", "finish_reason", "completion_tokens", or "" when there is no reply
    expected: tuple[Any, ...]  # any of these
    observed: Any
    fault: str = ""


@dataclass(frozen=True)
class Habits:
    """What a route does with an ordinary script. The suites judge that; the fuzzer must not find it in every trial."""

    counts: bool
    trims_start: bool
    trims_end: bool


class Subject:
    def __init__(self, name: str, supervisor: Supervisor) -> None:
        self.name, self.supervisor = name, supervisor

    def say(self, route: Route) -> Say:
        return Say(self.supervisor, ECHO, route)

    def departure(self, trial: Trial) -> Departure | None:
        self.supervisor.trail.clear()
        habits = self.supervisor.once(("habits", trial.route), lambda: self._habits(trial.route))
        say = self.say(trial.route)
        try:
            reply = say.accepted(say.tries(*trial.tokens, usage=habits.counts, **trial.options))
        except Failure as failure:
            return Departure(failure.fault or "error", "", _texts(trial), failure.observed, failure.fault)
        return _compare(trial, reply, habits)

    def _habits(self, route: Route) -> Habits:
        say = self.say(route)
        offered = say.has(Feature.STREAM_USAGE if route.streamed else Feature.USAGE)
        reply = say.tries(" ", "x", " ", usage=offered)
        counts = offered and bool(reply.usage and reply.usage.completion_tokens)
        return Habits(counts, route.chat and reply.text.startswith("x"), route.chat and reply.text.endswith("x"))


def _texts(trial: Trial) -> tuple[str, ...]:
    return tuple(sorted({each.text for each in allowed(trial.tokens, trial.stops, trial.budget)}))


def _compare(trial: Trial, reply: Reply, habits: Habits) -> Departure | None:
    def trimmed(text: str) -> str:
        text = text.lstrip() if habits.trims_start else text
        return text.rstrip() if habits.trims_end else text

    replies = allowed(trial.tokens, trial.stops, trial.budget)
    text = undamaged(reply.text) if trial.damaged else reply.text
    fitting = [each for each in replies if trimmed(each.text) == trimmed(text)]
    if not fitting:
        texts = _texts(trial)
        return Departure(_text_symptom(texts, text), "text", texts, text)
    reasons = tuple(sorted({reason for each in fitting for reason in each.finish_reasons}))
    if reply.states_finish and reply.finish_reason not in reasons:
        return Departure("wrong-finish-reason", "finish_reason", reasons, reply.finish_reason)
    counts = tuple(sorted({count for each in fitting for count in each.counts}))
    count = (reply.usage and reply.usage.completion_tokens) or 0
    if habits.counts and count not in counts:
        return Departure("wrong-count", "completion_tokens", counts, count)
    return None


def _text_symptom(expected: tuple[str, ...], text: str) -> str:
    if any(_within(text, each) for each in expected):
        return "text-lost"
    return "text-leaked" if any(_within(each, text) for each in expected) else "text-changed"


def _within(part: str, whole: str) -> bool:
    """Whether leaving out characters turns the one into the other."""
    rest = iter(whole)
    return all(char in rest for char in part)
