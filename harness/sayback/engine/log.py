"""What was exchanged with an engine for the current check, and work that is done once for a whole run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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
    private: bool = False  # it holds a text of the user's, and so is in no report


class ExchangeLog:
    """The evidence for the current check's result."""

    def __init__(self) -> None:
        self._exchanges: list[Exchange] = []

    @property
    def exchanges(self) -> tuple[Exchange, ...]:
        return tuple(self._exchanges)

    @property
    def last(self) -> Exchange:
        return self._exchanges[-1]

    def add(self, *exchanges: Exchange) -> None:
        self._exchanges += exchanges

    def reset(self, exchanges: Sequence[Exchange] = ()) -> None:
        """These alone are the evidence now."""
        self._exchanges = list(exchanges)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For a while the log starts afresh. What is exchanged meanwhile is no evidence afterwards."""
        evidence, self._exchanges = self._exchanges, []
        try:
            yield
        finally:
            self._exchanges = evidence

    def up_to(self, reply: object) -> tuple[Exchange, ...]:
        """The exchanges up to the one with this reply, or else all."""
        for place, exchange in enumerate(self._exchanges):
            if exchange.reply is reply:
                return self.exchanges[: place + 1]
        return self.exchanges


@dataclass(frozen=True)
class _Memory:
    value: Any = None
    error: Exception | None = None
    exchanges: Sequence[Exchange] = ()  # those that show the error
    lasting: bool = False


class Memo:
    """Work such as a calibration, with how it failed if it did."""

    def __init__(self, log: ExchangeLog) -> None:
        self._log = log
        self._memories: dict[object, _Memory] = {}

    def once(self, key: object, work: Callable[[], T], *, lasting: bool = False) -> T:
        """What the work raised is raised each time, and only then are its exchanges evidence."""
        if key not in self._memories:
            with self._log.aside():
                try:
                    self._memories[key] = _Memory(work(), lasting=lasting)
                except (Failure, SaybackError) as error:
                    self._memories[key] = _Memory(error=error, exchanges=self._log.exchanges)
        memory = self._memories[key]
        if memory.error:
            self._log.add(*memory.exchanges)
            raise memory.error.with_traceback(None)
        value: T = memory.value
        return value

    def drop(self, key: object) -> None:
        self._memories.pop(key, None)

    def forget(self) -> None:
        """Drop all but the lasting work that succeeded, so that a repeated check runs afresh."""
        self._memories = {key: memory for key, memory in self._memories.items() if memory.lasting}
