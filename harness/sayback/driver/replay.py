"""Feeding an official client the bytes that sayback's own bounded client received."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from sayback.driver.tools import calls_in
from sayback.errors import Declined, Failure, Harm, SaybackError
from sayback.exchange import Api, Reply

Answer = Callable[[dict[str, Any]], Reply]  # takes the fields of the client's own request
NOWHERE = "http://replay.invalid"
_MODULES = {Api.OPENAI: "openai.resources", Api.RESPONSES: "openai.resources.responses", Api.MESSAGES: "anthropic"}


@dataclass(frozen=True)
class Message:
    """What a client makes of a reply."""

    text: str
    reasoning: str
    calls: list[tuple[str, object]]
    counts: tuple[int | None, int | None] | None  # the prompt's tokens and the reply's

    @classmethod
    def of(cls, reply: Reply) -> "Message":
        counts = (reply.usage.prompt_tokens, reply.usage.completion_tokens) if reply.usage else None
        return cls(reply.text, reply.choice.reasoning, calls_in(reply), counts)


def preload(apis: Sequence[Api]) -> None:
    """Import the clients before forks would each do so: one takes a second and 30 MB."""
    for api in apis or [Api.OPENAI]:
        with suppress(ImportError):
            if api in _MODULES:
                import_module(_MODULES[api])


def package(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise Declined(f"the {name} package is not installed", f"The extra `{name}` has it.") from None


def library_of(client: type) -> ModuleType:
    """Releases of a client differ in which HTTP library they are built on."""
    return sys.modules[client.__mro__[1].__module__.partition(".")[0]]


def transport(http: Any, answer: Answer) -> Any:
    def respond(request: Any) -> Any:
        reply = answer(json.loads(request.content))
        return http.Response(200, content=reply.body, headers={"content-type": reply.content_type})

    return http.MockTransport(respond)


@contextmanager
def judged() -> Iterator[None]:
    """Whatever a client raises on the bytes fails the check."""
    try:
        yield
    except (Failure, SaybackError):
        raise
    except Exception as error:
        if isinstance(error.__cause__, Failure | SaybackError):
            raise error.__cause__ from None
        raised = f"{type(error).__name__}: {error}"
        raise Failure(expected="the client reads it", observed=raised, harm=Harm.SERVER_ERROR) from None
