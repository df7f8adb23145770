"""Work that is done once for a whole run, such as a calibration, with how it failed if it did."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sayback.errors import Failure, SaybackError
from sayback.exchange import Api, Reply, Request
from sayback.script import Script

T = TypeVar("T")


@dataclass(frozen=True)
class Exchange:
    script: Script
    request: Request
    reply: Reply
    api: Api = Api.OPENAI


@dataclass(frozen=True)
class _Memory:
    value: Any = None
    error: Exception | None = None
    exchanges: list[Exchange] = field(default_factory=list)  # those that show the error
    lasting: bool = False


class Memo:
    def __init__(self) -> None:
        self._memories: dict[object, _Memory] = {}

    def once(self, key: object, work: Callable[[], T], trail: list[Exchange], *, lasting: bool = False) -> T:
        """What the work raised is raised each time, and only then do its exchanges stay in the trail."""
        if key not in self._memories:
            start = len(trail)
            try:
                self._memories[key] = _Memory(work(), lasting=lasting)
            except (Failure, SaybackError) as error:
                self._memories[key] = _Memory(error=error, exchanges=trail[start:])
            finally:
                del trail[start:]
        memory = self._memories[key]
        if memory.error:
            trail += memory.exchanges
            raise memory.error.with_traceback(None)
        value: T = memory.value
        return value

    def forget(self) -> None:
        """Drop all but the lasting work that succeeded."""
        self._memories = {key: memory for key, memory in self._memories.items() if memory.lasting}
