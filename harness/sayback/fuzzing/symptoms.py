"""The ways in which a reply can depart from the specification. A check names those that it covers."""

from enum import Enum

from sayback.errors import Harm


class Symptom(str, Enum):
    REFUSED = "refused"  # no fault: the target does not take these features together
    CRASH = "crash"
    HANG = "hang"
    ERROR = "error"
    CHOICES = "wrong-choices"
    TEXT_LOST = "text-lost"
    TEXT_LEAKED = "text-leaked"
    TEXT_CHANGED = "text-changed"
    REASONING = "wrong-reasoning"
    CALLS = "wrong-calls"
    FINISH = "wrong-finish-reason"
    LOGPROBS = "wrong-logprobs"
    COUNT = "wrong-count"
    PROMPT_COUNT = "wrong-prompt-count"
    CACHED_COUNT = "wrong-cached-count"
    REASONING_COUNT = "wrong-reasoning-count"
    SHAPE = "lost-shape"

    @property
    def kin(self) -> tuple["Symptom", ...]:
        """Text that one fault loses and another leaks looks changed."""
        return TEXTS if self in TEXTS else (self,)

    @property
    def harm(self) -> Harm:
        if self in (Symptom.CRASH, Symptom.HANG):
            return Harm(self.value)
        if self is Symptom.ERROR:
            return Harm.SERVER_ERROR
        return Harm.TEXT if self in (*TEXTS, Symptom.REASONING, Symptom.CALLS) else Harm.SHAPE


TEXTS = (Symptom.TEXT_LOST, Symptom.TEXT_LEAKED, Symptom.TEXT_CHANGED)
COUNTS = (Symptom.COUNT, Symptom.PROMPT_COUNT, Symptom.CACHED_COUNT, Symptom.REASONING_COUNT)
WORDS = (*TEXTS, Symptom.REASONING, Symptom.CALLS, Symptom.ERROR)
ENDING = (*WORDS, Symptom.FINISH)
