"""The whole interface to an engine: a target loads a model, and gives a client for it."""

from dataclasses import dataclass
from typing import Protocol

from sayback.errors import Unsupported
from sayback.exchange import Api
from sayback.models.catalogue import Model
from sayback.protocols.client import Client, HasApis
from sayback.targets.process import Process


@dataclass(frozen=True)
class Engine:
    """A target with one model loaded."""

    client: Client
    process: Process | None = None  # watched for crashes, if sayback started it
    version: str = ""
    launch: str = ""  # a shell command that starts the same engine where the replies' `repro` commands expect it
    given: bool = True  # false if the engine chose its own file, which then has to prove that it is the fixture

    def client_for(self, api: Api) -> Client:
        if api is Api.OPENAI:
            return self.client
        client = self.client.speaking(api) if isinstance(self.client, HasApis) else None
        if not client:
            raise Unsupported(f"the target has no {api.value} API")
        return client


class Target(Protocol):
    def load(self, model: Model) -> Engine:
        """Serve this model in place of the last. Raises NotRun if it cannot be had here, or a NoVerdict."""

    def close(self) -> None:
        """Stop whatever was started. A later `load` starts afresh."""
