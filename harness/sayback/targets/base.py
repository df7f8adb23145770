"""The whole interface to an engine: a target loads a model, and gives a client for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from sayback.errors import NoRoute
from sayback.exchange import Api
from sayback.launches import Launch
from sayback.models.ref import Model
from sayback.protocols.client import Client
from sayback.protocols.http_client import HttpClient
from sayback.results.setup import Device, Setup
from sayback.targets.process import Process


@dataclass(frozen=True)
class Engine:
    """A target with one model loaded."""

    client: Client
    process: Process | None = None  # watched for crashes, if sayback started it
    version: str = ""
    launch: str = ""  # a shell command that starts the same engine where the replies' `repro` commands expect it
    given: bool = True  # false if the engine chose its own file, which then has to prove that it is the fixture
    setup: Setup | None = None  # if sayback started it. The device is apart, because it may be known only later
    read_device: Callable[[], Device | None] | None = None
    reads_gguf: bool = True  # false if it holds the fixture in another form, such as a Hugging Face folder
    launches: tuple[Launch, ...] = ()  # those of the model's that it was started with
    log_start: int = 0  # where this model's part of the log begins, in a process that has served others
    read_flags: Callable[[], Mapping[str, str]] | None = None  # those that it takes, and of which kind each is

    @property
    def device(self) -> Device | None:
        """Where the model really runs, if the engine tells. One that loads on demand tells after the first request."""
        return self.read_device() if self.read_device else None

    def client_for(self, api: Api) -> Client:
        if api is Api.OPENAI:
            return self.client
        if not isinstance(self.client, HttpClient):
            raise NoRoute(f"sayback does not reach this target through HTTP, and so not by the {api.value} API")
        client = self.client.speaking(api)
        if not client:
            raise NoRoute(f"sayback knows no {api.value} API of this engine")
        return client


class Target(Protocol):
    def load(self, model: Model) -> Engine:
        """Serve this model in place of the last. Raises NotRun if it cannot be had here, or a NoVerdict."""

    def close(self) -> None:
        """Stop whatever was started. A later `load` starts afresh."""
