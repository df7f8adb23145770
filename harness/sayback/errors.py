"""The one exception tree: why a command, or a single check, did not end in a pass."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import Enum
from typing import Any

A_REPLY = "a reply"  # expected of a request that failed
LOADS = ".gguf loads"  # how what is expected of a model that did not load ends
AS_DESCRIBED = "what the reference describes"  # expected of a reply whose breaches of its contract are observed
CLIENT_READS = "the client reads it"  # expected of a reply on which an official client raises
USUAL_SHAPE = "a reply of the usual shape"  # as AS_DESCRIBED, for the rules of OpenAI's


class Harm(str, Enum):
    """How a check failed, the most harmful way first."""

    CRASH = "crash"
    HANG = "hang"
    SERVER_ERROR = "server-error"  # a valid request gets an error, or a reply that cannot be read
    TEXT = "text"  # text, or a value that the model computed, is lost, corrupted or leaked
    SHAPE = "shape"  # a wrong count, label or structure
    IGNORED = "ignored"  # an option has no effect


class SaybackError(Exception):
    """Something that the user can act on: a cause, and the next step."""

    exit_code = 3

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}".rstrip()


class UsageError(SaybackError):
    """Wrong usage or configuration."""

    exit_code = 2


class NoVerdict(SaybackError):
    """The target cannot be judged at all."""

    kind = "unusable"


class Unreachable(NoVerdict):
    """Nothing accepts a connection."""

    kind = "unreachable"


class WouldNotStart(NoVerdict):
    """The engine cannot be executed, or gives up before it is ready."""

    kind = "would-not-start"


class CrashedAtStart(WouldNotStart):
    """The engine runs, and a fatal signal ends it before it is ready. To a gate that is a regression."""

    kind = "crashed"


class RefusedFlag(WouldNotStart):
    """The engine does not take a flag. To a gate that is a regression, if OLD took the same one."""

    kind = "refused-flag"


class NotInstalled(WouldNotStart):
    """An engine that was named by its version or commit cannot be fetched or built."""


class Broken(NoVerdict):
    """The server is there, but fails or hangs on every request. To a gate that is a regression."""

    kind = "broken"


class OtherModel(NoVerdict):
    """The server answers, but with a model that is not a current fixture."""

    kind = "other-model"


class Unsupported(SaybackError):
    """The target refuses an optional feature, or its protocol cannot express it."""

    lacks = ""  # as a result records it


class NoRoute(Unsupported):
    """The target has no such route at all."""

    lacks = "route"


class UnknownModel(Unsupported):
    """The engine says that it does not know a model's architecture or tensor type."""

    lacks = "model"


class NoMiniature(Unsupported):
    """No miniature can be derived from a header, or the engine refuses it. The real model may be sound."""

    lacks = "miniature"


class PathClosed(Unsupported):
    """A server that lets this client in answers 401 or 403 to anything on one of its paths."""


class NotRun(SaybackError):
    """The check needs something that this run lacks, such as a fixture that a running server does not hold."""


class Declined(NotRun):
    """sayback itself chooses not to try this here, so it says nothing about the engine. To a gate that is no loss."""


class Inapplicable(Declined):
    """The user's model, target or options leave nothing to judge, whatever the engine does. That is no gap."""


class BadCheck(UsageError):
    """A check's declaration names something that does not exist. It ends the run."""


class Failure(AssertionError):
    """The target did something other than the check's claim. `fault` is set for a crash or a hang."""

    def __init__(
        self,
        message: str = "",
        *,
        expected: Any = None,
        observed: Any = None,
        fault: str = "",
        harm: Harm | None = None,
        reply: object = None,
    ) -> None:
        super().__init__(message or f"expected {expected!r}, observed {observed!r}")
        self.message = message
        self.expected = expected
        self.observed = observed
        self.fault = fault
        self.harm = harm  # if it is known better here than the check declares
        self.rate = ""  # such as "9 of 60", for a fault that shows only now and then
        self.parting: Any = None  # where logits are wrong, as a `LogitDivergence`
        self.drawing = ""  # text in columns
        self.reply = reply  # the reply at fault, if it is not the last one


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A question that names the nearest choice, or nothing when none is near."""
    near = get_close_matches(word, list(choices), n=1)
    return f"Did you mean {near[0]!r}?" if near else ""


def is_about_loading(expected: object) -> bool:
    return isinstance(expected, str) and expected.endswith(LOADS)
