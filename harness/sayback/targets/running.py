"""A server that is already running. It holds what it holds, so models are found by name."""

import re
from dataclasses import dataclass
from functools import cached_property

from sayback.errors import NotRun, NoVerdict, Unreachable
from sayback.models.catalogue import ECHO, ENCODER, Model
from sayback.settings import Settings
from sayback.targets.address import Address, address_of
from sayback.targets.base import Engine
from sayback.targets.openai_http import LLAMA_CPP_FIELDS, HttpClient
from sayback.targets.openai_objects import Malformed, parse
from sayback.targets.transport import exchange


@dataclass
class Server:
    address: Address
    timeout: float

    @cached_property
    def listing(self) -> dict[str, str]:
        """Each listed model's owner, by id. Listing is optional, so any answer but a list counts as an empty one."""
        try:
            models = parse(exchange(self.address, "/models", None, min(self.timeout, 5)).body).get("data")
        except Unreachable:
            raise
        except (Malformed, NoVerdict):  # a key may be good for generation alone; the first request will tell
            return {}
        items = [item for item in models if isinstance(item, dict)] if isinstance(models, list) else []
        return {item["id"]: str(item.get("owned_by")) for item in items if isinstance(item.get("id"), str)}

    def find(self, fixture: str) -> str:
        """The id under which a fixture is listed: `echo`, `/models/echo.gguf`, `sayback-echo:latest` and the like."""
        pattern = re.compile(rf"(?i)(.*[/\\])?(sayback-)?{re.escape(fixture)}(\.gguf)?(:latest)?")
        return next((name for name in self.listing if pattern.fullmatch(name)), "")

    def only(self) -> str:
        """The id of the one model that it lists, if there is just one."""
        return next(iter(self.listing)) if len(self.listing) == 1 else ""

    def client(self, name: str) -> HttpClient:
        extensions = LLAMA_CPP_FIELDS if self.listing.get(name) == "llamacpp" else frozenset()
        return HttpClient(self.address, name, self.timeout, extensions)


class RunningServer:
    def __init__(self, url: str, settings: Settings) -> None:
        self._settings = settings
        self._generator = self._encoder = Server(address_of(url, settings), settings.timeout)
        if settings.embedding_url:
            self._encoder = Server(address_of(settings.embedding_url, settings), settings.timeout)

    def load(self, model: Model) -> Engine:
        server = self._encoder if model.embeds else self._generator
        chosen = {ECHO: self._settings.model, ENCODER: self._settings.embedding_model}.get(model.name)
        name = chosen or server.find(model.name)
        if not name and (model.name == ECHO or (model.name == ENCODER and self._settings.embedding_url)):
            name = server.only() or model.name
        if not name:
            hint = "Name it with --embedding-model or --embedding-url." if model.name == ENCODER else ""
            raise NotRun(f"the server does not hold {model.name}.gguf", hint)
        return Engine(server.client(name), given=False)

    def close(self) -> None:
        """Nothing was started."""
