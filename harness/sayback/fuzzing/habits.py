"""What a route does with one feature alone, where engines may differ. It has to do the same in a combination."""

from dataclasses import dataclass, replace
from typing import Any

from sayback.errors import Failure, Unsupported
from sayback.exchange import Reply, Usage
from sayback.fuzzing.playing import EchoPlay, Play, TwinPlay
from sayback.fuzzing.trial import Trial, place_of
from sayback.probes.say import Say
from sayback.probes.twin.speaking import Twin

_WORDS = (b"a", b"b", b"c")


@dataclass(frozen=True)
class EngineHabits:
    """Each is measured when it is first needed."""

    say: Say | Twin

    def trimmed(self, text: str) -> str:
        """A text as a chat that trims every reply gives it."""
        if not self.say.route.chat or text == text.strip():
            return text
        usual = self._reply(replace(self._plain, tokens=(b" ", b"x", b" "))).text
        text = text.lstrip() if usual.startswith("x") else text
        return text.rstrip() if usual.endswith("x") else text

    @property
    def ends_counted(self) -> int | None:
        """How many tokens the end of a reply counts as. None if a plain reply's count is absent or wrong."""
        extra = (self._usage(self._plain).completion_tokens or 0) - len(_WORDS)
        return extra if extra in (0, 1) else None

    @property
    def splits_reasoning(self) -> bool:
        return bool(self._reply(replace(self._plain, thoughts=_WORDS)).choice.reasoning)

    @property
    def counts_reasoning(self) -> bool:
        return bool(self._usage(replace(self._plain, thoughts=_WORDS)).reasoning_tokens)

    @property
    def counts_cached(self) -> bool:
        usage = self._usage(replace(self._plain, cached=True))
        return is_mostly_cached(usage)

    @property
    def prompts_again_for_a_schema(self) -> bool:
        """Whether the engine lets the model reason freely, and then starts it anew on a prompt with that reasoning."""
        whole = EngineHabits(self.say.through(self.say.api, self.say.route.whole))
        alone = replace(whole._plain, schema=True)
        counts = [whole._usage(each).prompt_tokens or 0 for each in (alone, replace(alone, thoughts=_WORDS))]
        return counts[0] < counts[1]

    def prompt_tokens(self, play: Play[Any]) -> int | None:
        """The count for a plain request with those options of a play that an engine may put into the prompt."""
        trial, own = play.trial, self._plain
        if trial.tools:
            own = replace(own, tools=True, tool_choice=trial.tool_choice, calls=("",) if trial.tool_choice else ())
            own = replace(own, tokens=() if own.forces_a_call else own.tokens)
        counted = self._usage(replace(own, schema=trial.schema)).prompt_tokens
        return counted and counted + play.extra_tokens

    @property
    def _plain(self) -> Trial:
        return Trial(place_of(self.say), _WORDS, usage=True)

    def _usage(self, trial: Trial) -> Usage:
        """Its prompt is counted without the text that makes it new."""
        reply, before = self._measured(trial)
        usage = reply.usage or Usage()
        return replace(usage, prompt_tokens=usage.prompt_tokens and usage.prompt_tokens - before)

    def _reply(self, trial: Trial) -> Reply:
        return self._measured(trial)[0]

    def _measured(self, trial: Trial) -> tuple[Reply, int]:
        def measure() -> tuple[Reply, int]:
            play = play_of(self.say, trial)
            try:
                return play.reply(), play.extra_tokens
            except Unsupported:
                return Reply(), 0
            except Failure as failure:
                if failure.fault:
                    raise
                return Reply(), 0

        return self.say.once(("habit", trial), measure)


def play_of(say: Say | Twin, trial: Trial) -> Play[Any]:
    return TwinPlay(say, trial) if isinstance(say, Twin) else EchoPlay(say, trial)


def is_mostly_cached(usage: Usage) -> bool:
    return 2 * (usage.cached_tokens or 0) > (usage.prompt_tokens or 0) > 0
