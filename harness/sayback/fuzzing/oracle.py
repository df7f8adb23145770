"""The one oracle for features in combination: it plays a trial, and says each way in which the reply departs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from sayback.errors import A_REPLY, USUAL_SHAPE, Failure, Unsupported
from sayback.exchange import Choice, Logprob, Reply, Usage
from sayback.features import Feature
from sayback.fuzzing.playing import EngineHabits, Play, TwinPlay, is_mostly_cached, play_of
from sayback.fuzzing.specification import Allowed, allowed
from sayback.fuzzing.symptoms import Symptom
from sayback.fuzzing.trial import Trial, place_of
from sayback.probes import contract
from sayback.probes.say import Say
from sayback.probes.tools import json_value
from sayback.probes.twin.speaking import Twin
from sayback.script import text_of, undamaged

_CERTAIN = -0.1  # the logprob of a scripted token is above this


@dataclass(frozen=True)
class Departure:
    symptom: Symptom
    expected: tuple[Any, ...]  # any of these
    observed: Any
    reply: Reply | None = field(default=None, compare=False)

    @property
    def fault(self) -> str:
        return self.symptom.value if self.symptom in (Symptom.CRASH, Symptom.HANG) else ""

    def is_like(self, other: "Departure") -> bool:
        """Two engines word the same error differently."""
        return bool(self.fault) or self.symptom is Symptom.ERROR or self.observed == other.observed

    def failure(self, message: str = "") -> Failure:
        expected = self.expected[0] if len(self.expected) == 1 else {"one of": list(self.expected)}
        harm = self.symptom.harm
        return Failure(
            message, expected=expected, observed=self.observed, fault=self.fault, harm=harm, reply=self.reply
        )


def departures(say: Say | Twin, trial: Trial) -> dict[Symptom, Departure]:
    """The first of each kind. What follows from wrong words, such as their count, is not judged."""
    play, log = play_of(say, trial), say.session.log
    try:
        reply = play.reply()
    except Unsupported as refusal:
        return {Symptom.REFUSED: Departure(Symptom.REFUSED, (), refusal.message)}
    except Failure as failure:
        symptom = Symptom(failure.fault or "error")
        return {symptom: Departure(symptom, (A_REPLY,), failure.observed)}
    exchanges = log.exchanges
    found: dict[Symptom, Departure] = {}
    for departure in _Oracle(play, reply, trial, EngineHabits(say)).departures():
        found.setdefault(departure.symptom, replace(departure, reply=reply))
    if isinstance(play, TwinPlay):
        if found and (why := _why_derailed(play)):
            found = {Symptom.REFUSED: Departure(Symptom.REFUSED, (), why)}
    elif broken := contract.new_breaches(play.say, exchanges[-1]):
        found[Symptom.SHAPE] = Departure(Symptom.SHAPE, (USUAL_SHAPE,), sorted(map(str, broken)), reply)
    log.reset(exchanges)  # what was measured meanwhile is no evidence
    return found


def _why_derailed(play: TwinPlay) -> str:
    """Reasoning that an engine leaves in the text comes with markup that it may show or not."""
    try:
        play.check_not_steered()
    except Unsupported as refusal:
        return refusal.message
    if play.trial.thoughts and not EngineHabits(play.say).splits_reasoning:
        return "the engine leaves this model's reasoning in the text"
    return ""


def expect_allowed(say: Say | Twin, *tokens: bytes, **settings: Any) -> None:
    """Assert that the reply to a trial is one that the oracle allows."""
    __tracebackhide__ = True
    for departure in departures(say, Trial(place_of(say), tokens, **settings)).values():
        if departure.symptom is Symptom.REFUSED:
            raise Unsupported(departure.observed)
        raise departure.failure(departure.symptom.value)


@dataclass(frozen=True)
class _Oracle:
    play: Play[Any]
    reply: Reply
    trial: Trial
    habits: EngineHabits

    def departures(self) -> Iterator[Departure]:
        if problem := self.reply.problem:
            is_refused = problem.is_refusal and not self.reply.deltas and self.trial.settings.keys() - {"usage"}
            yield Departure(Symptom.REFUSED if is_refused else Symptom.ERROR, (A_REPLY,), str(problem))
            return
        choices, wanted = self.reply.choices or {0: self.reply.choice}, [0, 1] if self.trial.two_choices else [0]
        if list(choices) != wanted:
            yield Departure(Symptom.CHOICES, (wanted,), list(choices))
            return
        if any(map(self._is_steered, choices.values())):
            yield Departure(Symptom.REFUSED, (), "the engine takes the model off its script")
            return
        yield from self._within_choices(choices.values())

    def _within_choices(self, choices: Iterable[Choice]) -> Iterator[Departure]:
        counts: set[int] | None = set()
        for choice in choices:
            fitting = self._fitting(choice)
            if wrong := [*self._reasoning(choice), *self._text(choice, fitting), *self._calls(choice)]:
                yield from wrong
                counts = None
                continue
            yield from (*self._finish(choice, fitting), *self._logprobs(choice))
            if counts is not None:
                counts = counts.union(*(each.counts for each in fitting))
        if self.play.has_counts:
            yield from self._counts(counts)

    @cached_property
    def _stops_early(self) -> bool:
        """Whether a stop string or the budget ends the reply before any call."""
        if self.trial.budget and self.trial.cut != "call":
            return True
        return any(stop in text_of(b"".join(self.play.answer)) for stop in self.trial.stops)

    @property
    def _is_parsed(self) -> bool:
        """Whether calls are to come back as such."""
        return bool(self.trial.calls) and self.trial.tool_choice != "none" and not self._stops_early

    @cached_property
    def _endings(self) -> list[Allowed]:
        """The answer's text, with the finish reasons and the counts of the whole reply."""
        play, limit = self.play, self.play.limit or 0
        if self.trial.cut == "reasoning" or (self.trial.cut == "call" and not self._stops_early):
            text = "" if self.trial.cut == "reasoning" else play.text(*play.answer)
            return [Allowed(text, frozenset({"length"}), frozenset({limit}))]
        endings = allowed(play.answer, self.trial.stops, play.answer_budget)
        more = len(play.head) + (0 if self._stops_early else len(play.tail))
        if self._is_parsed:  # OpenAI itself says `stop` after a call that was forced
            reasons = frozenset({"tool_calls", "stop"} if self.trial.forces_a_call else {"tool_calls"})
            endings = {replace(each, finish_reasons=reasons) for each in endings}
        shifted = [replace(each, counts=frozenset(count + more for count in each.counts)) for each in endings]
        return sorted(shifted, key=lambda each: each.text)

    def _fitting(self, choice: Choice) -> list[Allowed]:
        return [each for each in self._endings if self._has_text(choice, each.text)]

    def _is_steered(self, choice: Choice) -> bool:
        """Whether the engine rightly took the model off its script: by a grammar, or by a second prompt."""
        trial, has_answer = self.trial, bool(self._fitting(choice))
        if trial.schema and trial.tools and not has_answer:  # a grammar for either may wrap both in JSON of its own
            return not choice.text.strip().startswith(self.play.text(*self.play.answer[:3])) and bool(choice.text)
        if not (trial.thoughts and (trial.schema or trial.forces_a_call)):
            return False
        if choice.reasoning:
            return trial.schema and self.habits.prompts_again_for_a_schema
        if self.play.text(*self.play.head[: self.play.opening]).strip() in choice.text:
            return False
        if not has_answer:
            return True
        return bool(trial.calls) and (not choice.calls or any(self._calls(choice)))

    def _leaves_reasoning_in(self, choice: Choice) -> bool:
        if choice.reasoning or not self.trial.thoughts:
            return False
        return (self.trial.cut == "reasoning" and bool(choice.text)) or not self.habits.splits_reasoning

    def _reasoning(self, choice: Choice) -> Iterator[Departure]:
        thoughts = self.trial.thoughts[: self.trial.budget if self.trial.cut == "reasoning" else None]
        wanted = "" if self._leaves_reasoning_in(choice) else undamaged(text_of(b"".join(thoughts)))
        said = undamaged(choice.reasoning) if self.trial.cut == "reasoning" else choice.reasoning
        if said.strip() != wanted.strip():
            yield Departure(Symptom.REASONING, (wanted,), choice.reasoning)

    def _whole_text(self, choice: Choice, answer: str) -> str:
        if not self._leaves_reasoning_in(choice):
            return answer
        return undamaged(self.play.text(*self.play.head[: self.play.limit])) + answer

    def _said(self, choice: Choice) -> str:
        return undamaged(choice.text) if self.trial.damaged or self.trial.cut == "reasoning" else choice.text

    def _has_text(self, choice: Choice, answer: str) -> bool:
        """White space beside markup may be dropped, and a call that is not parsed may be left in the text."""
        wanted, said = self._whole_text(choice, answer), self._said(choice)
        if not (self.trial.tools or self.play.head or self.play.tail):
            return self.habits.trimmed(said) == self.habits.trimmed(wanted)
        if self.trial.calls and not self._stops_early and not choice.calls:
            longest = wanted + self.play.text(*self.play.tail)
            return longest.strip().startswith(said.strip()) and said.strip().startswith(wanted.strip())
        return said.strip() == wanted.strip()

    def _text(self, choice: Choice, fitting: Sequence[Allowed]) -> Iterator[Departure]:
        if fitting or (not choice.calls and any(self._calls(choice))):  # a call that is not parsed is in the text
            return
        texts = tuple(dict.fromkeys(self._whole_text(choice, each.text) for each in self._endings))
        said = self._said(choice)
        if any(_is_subsequence(said, each) for each in texts):
            yield Departure(Symptom.TEXT_LOST, texts, said)
        else:
            is_leak = any(_is_subsequence(each, said) for each in texts)
            yield Departure(Symptom.TEXT_LEAKED if is_leak else Symptom.TEXT_CHANGED, texts, said)

    def _calls(self, choice: Choice) -> Iterator[Departure]:
        """A call that was cut may be left out, or come with any part of its arguments."""
        wanted = [["get", arguments] for arguments in self.play.arguments] if self._is_parsed else []
        found = [[call.name, json_value(call.arguments)] for call in choice.calls]
        if self._is_parsed and self.trial.cut == "call":
            if [call.name for call in choice.calls] not in ([], ["get"]):
                yield Departure(Symptom.CALLS, ("no call", "a part of the first"), found)
        elif found != wanted:
            yield Departure(Symptom.CALLS, (wanted,), found)
        elif not self.play.say.has(Feature.OPTIONAL_CALL_IDS):
            ids = {call.id for call in choice.calls} - {""}
            if len(ids) < len(wanted):
                yield Departure(Symptom.CALLS, ("an id of its own for each call",), f"{len(ids)} ids")

    def _finish(self, choice: Choice, fitting: Sequence[Allowed]) -> Iterator[Departure]:
        reasons = tuple(sorted({reason for each in fitting for reason in each.finish_reasons}))
        if self.reply.states_finish and choice.finish_reason not in reasons:
            yield Departure(Symptom.FINISH, reasons, choice.finish_reason)

    def _logprobs(self, choice: Choice) -> Iterator[Departure]:
        """Each token that is wholly in the answer has its entry. Other tokens may have one, and nothing else may."""
        entries = choice.logprobs
        if not self.trial.logprobs:
            if entries:
                yield Departure(Symptom.LOGPROBS, ("none, as none were asked for",), f"{len(entries)} entries")
            return
        has_bytes = self.play.say.route.chat and not self.trial.damaged and None not in [each.data for each in entries]
        shown = b"".join(token for token in self._shown if has_bytes or token.isascii())
        tokens = [each.token for each in entries]
        most = len(self.play.tokens) + 1
        if not _is_subsequence(shown, b"".join(map(_spelt, entries))):
            yield Departure(Symptom.LOGPROBS, (f"entries that spell {text_of(shown)!r}",), tokens)
        elif len(entries) > min(self.play.limit or most, most):
            yield Departure(Symptom.LOGPROBS, ("at most one entry for each token",), tokens)
        elif sum(map(_is_uncertain, entries)) > self.trial.schema:  # a schema forces one token on the model
            yield Departure(Symptom.LOGPROBS, ("values near 0",), "other values")

    @property
    def _shown(self) -> list[bytes]:
        """The answer's tokens, as far as they are wholly in the text. White space at its ends may have been dropped."""
        tokens = list(self.play.answer[: self.play.answer_budget]) if self.trial.cut != "reasoning" else []
        text = min((each.text for each in self._endings), key=len).rstrip()
        while tokens and not text.startswith(text_of(b"".join(tokens))):
            tokens.pop()
        while tokens and text_of(tokens[0]).isspace():
            tokens.pop(0)
        return tokens

    def _counts(self, counts: set[int] | None) -> Iterator[Departure]:
        """Where a plain reply's counts are absent or wrong, a simpler check says so."""
        usage, habits = self.reply.usage or Usage(), self.habits
        prompt = habits.prompt_tokens(self.play)
        if prompt and usage.prompt_tokens != prompt:
            yield Departure(Symptom.PROMPT_COUNT, (prompt,), usage.prompt_tokens)
        elif (usage.cached_tokens or 0) > (usage.prompt_tokens or 0):
            yield Departure(Symptom.CACHED_COUNT, ("at most the prompt",), "more")
        elif self.trial.cached and not is_mostly_cached(usage) and habits.counts_cached:
            yield Departure(Symptom.CACHED_COUNT, ("most of the prompt, as for a plain request",), "less")
        if counts is not None and habits.ends_counted is not None:
            yield from self._reply_counts(usage, counts, habits.ends_counted)

    def _reply_counts(self, usage: Usage, counts: set[int], ends_counted: int) -> Iterator[Departure]:
        trial = self.trial
        if not (self._stops_early or trial.calls):
            counts = {len(self.play.tokens) + ends_counted}
        times = 2 if trial.two_choices and not self.play.say.has(Feature.USAGE_BY_CHOICE) else 1
        totals = tuple(sorted(count * times for count in counts))
        if (usage.completion_tokens or 0) not in totals:
            yield Departure(Symptom.COUNT, totals, usage.completion_tokens or 0)
        yield from self._reasoning_count(usage, times)

    def _reasoning_count(self, usage: Usage, times: int) -> Iterator[Departure]:
        """The markup round the thoughts may be counted or not."""
        trial = self.trial
        least = len(trial.thoughts)
        if trial.cut == "reasoning":
            least = trial.budget or 0
        markup = len(self.play.head) - len(trial.thoughts)
        reasoned = tuple(count * times for count in range(least, least + markup + 1))
        if (usage.reasoning_tokens or 0) not in reasoned and (not trial.thoughts or self.habits.counts_reasoning):
            yield Departure(Symptom.REASONING_COUNT, reasoned, usage.reasoning_tokens or 0)


def _is_subsequence(part: Sequence[object], whole: Sequence[object]) -> bool:
    """Whether leaving out items turns the one into the other."""
    rest = iter(whole)
    return all(item in rest for item in part)


def _spelt(entry: Logprob) -> bytes:
    return entry.token.encode(errors="replace") if entry.data is None else entry.data


def _is_uncertain(entry: Logprob) -> bool:
    return entry.logprob is None or not _CERTAIN < entry.logprob <= 0
