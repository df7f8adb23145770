"""A server that is already running. It holds what it holds, so models are found by name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sayback.errors import Broken, NotRun, NoVerdict, OtherModel, Unreachable
from sayback.exchange import Api, Problem, Request, Route
from sayback.models.real import RealSpec, flag_for
from sayback.models.ref import ECHO, ENCODER, Model
from sayback.protocols.address import Address, address_of
from sayback.protocols.client import Client
from sayback.protocols.dialect import Dialect
from sayback.protocols.dialects import dialects_of
from sayback.protocols.http import exchange
from sayback.protocols.http_client import LLAMA_CPP_FIELDS, HttpClient
from sayback.protocols.json_values import Malformed, parse
from sayback.redaction import redact
from sayback.settings import Settings
from sayback.targets.base import Engine
from sayback.text import some

_MOST_NAMES = 8
_GREETINGS: dict[Route, dict[str, Any]] = {
    Route.CHAT: {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1},
    Route.COMPLETION: {"prompt": "Hello", "max_tokens": 1},
    Route.EMBEDDINGS: {"input": "Hello"},
}
SERVE_ECHO = """\
To load the echo model, write it with `sayback fixtures DIR`, which shows this for each engine:
  llama-server -m DIR/echo.gguf --jinja
  ollama create sayback-echo -f DIR/echo.Modelfile
If the server has it under another name, give that with --model.
To judge the server with a model that it has, as far as that goes, add --any-model."""
SERVE_ENCODER = """\
Serve encoder.gguf with embeddings on, and name it with --embedding-model. `sayback fixtures DIR` shows how.
To judge the server with a model that it has, as far as that goes, add --any-model."""


@dataclass
class RemoteServer:
    address: Address
    timeout: float

    @cached_property
    def listing(self) -> dict[str, str]:
        """Each listed model's owner, by id. Listing is optional, so any answer but a list counts as an empty one."""
        models = self._get(self.address, "/models").get("data")
        items = [item for item in models if isinstance(item, dict)] if isinstance(models, list) else []
        return {item["id"]: str(item.get("owned_by")) for item in items if isinstance(item.get("id"), str)}

    @cached_property
    def native(self) -> Dialect | None:
        """The server's own API, by the owner of its models or else by asking."""
        signed = [(dialect, dialect.sign) for dialect in dialects_of(Api.NATIVE) if dialect.sign]
        for dialect, sign in signed:
            if sign.owner in self.listing.values():
                return dialect
        return next((dialect for dialect, sign in signed if sign.key in self._get(self.address.root, sign.path)), None)

    def _get(self, address: Address, path: str) -> dict[str, Any]:
        try:
            return parse(exchange(address, path, None, min(self.timeout, 5)).body)
        except Unreachable:
            raise
        except (Malformed, NoVerdict):  # a key may be good for generation alone; the first request will tell
            return {}

    def find(self, fixture: str) -> str:
        """The id under which a fixture is listed: `echo`, `/models/echo.gguf`, `sayback-echo:latest` and the like."""
        pattern = re.compile(rf"(?i)(.*[/\\])?(sayback-)?{re.escape(fixture)}(\.gguf)?(:latest)?")
        return next((name for name in self.listing if pattern.fullmatch(name)), "")

    def only(self) -> str:
        """The id of the one model that it lists, if there is just one."""
        return next(iter(self.listing)) if len(self.listing) == 1 else ""

    def client(self, name: str) -> HttpClient:
        extensions = LLAMA_CPP_FIELDS if self.listing.get(name) == "llamacpp" else frozenset()
        return HttpClient(self.address, name, self.timeout, extensions, native=lambda: self.native)

    def reads_gguf(self, name: str) -> bool:
        """vLLM takes its tokenizer and its end tokens from Hugging Face's files."""
        return self.listing.get(name) != "vllm"

    def contents(self) -> str:
        """A sentence on what it lists, if it lists anything."""
        names = [repr(redact(name)[:80]) for name in self.listing]
        return f"It lists {some(names, _MOST_NAMES)}." if names else ""


def unusable(problems: Sequence[Problem], hint: str) -> NoVerdict:
    """A 4xx is about this client's URL or model name, and a 502, 503 or 504 is about a server that is not there."""
    faulty = [problem for problem in problems if problem.status in (None, 200, 500)]
    first = redact(str((faulty or problems)[0]))[:300]
    return (Broken if faulty else NoVerdict)(f"the server serves no request: {first}", hint)


class RunningServer:
    """The server that generates, and the one that embeds."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._settings = settings
        self._generator = self._encoder = RemoteServer(address_of(url, settings), settings.timeout)
        if settings.embedding_url:
            self._encoder = RemoteServer(address_of(settings.embedding_url, settings), settings.timeout)

    def load(self, model: Model) -> Engine:
        if self._settings.any_model:  # what the user named has to answer; what is merely found may be of either kind
            return Engine(self._own_encoder(model) if model.embeds else self._own_generator(model), given=False)
        server = self._encoder if model.embeds else self._generator
        name = self._name_of(model, server)
        return Engine(server.client(name), given=False, reads_gguf=server.reads_gguf(name))

    def close(self) -> None:
        """Nothing was started."""

    def _name_of(self, model: Model, server: RemoteServer) -> str:
        if isinstance(model.spec, RealSpec):  # it is served under a name of its own
            if name := server.find(model.path.stem) or server.find(model.spec.own_name):
                return name
            raise NotRun(f"the server does not hold {model.path.name}", server.contents())
        chosen = {ECHO.name: self._settings.model, ENCODER.name: self._settings.embedding_model}.get(model.name)
        if name := chosen or server.find(model.name):
            return name
        if model.name == ECHO.name or (model.name == ENCODER.name and self._settings.embedding_url):
            if len(server.listing) > 1:  # a guess could make it load a large model
                hint = SERVE_ENCODER if model.embeds else SERVE_ECHO
                raise OtherModel(f"the server does not hold {model.name}.gguf", f"{server.contents()}\n{hint}")
            return server.only() or model.name
        hint = "Name it with --embedding-model or --embedding-url." if model.name == ENCODER.name else ""
        raise NotRun(f"the server does not hold {model.name}.gguf", hint)

    def _own_generator(self, model: Model) -> Client:
        settings, server = self._settings, self._generator
        if not settings.model and settings.embedding_model and not settings.embedding_url:
            raise NotRun("no model that generates text was named", "Name one with --model.")
        client = _own_client(server, settings.model, model)
        if problems := _problems(client, Route.CHAT, Route.COMPLETION):
            if not settings.model and not settings.embedding_url and not _problems(client, Route.EMBEDDINGS):
                raise NotRun("the server's model gives only embeddings")
            raise _unusable_model(problems, server, model)
        return client

    def _own_encoder(self, model: Model) -> Client:
        settings, server = self._settings, self._encoder
        named = settings.embedding_model or settings.embedding_url
        absent = NotRun("no embedding model was found", "Name one with --embedding-model or --embedding-url.")
        if not named and len(server.listing) > 1:
            raise absent
        client = _own_client(server, settings.embedding_model or ("" if named else settings.model), model)
        if problems := _problems(client, Route.EMBEDDINGS):
            raise _unusable_model(problems, server, model) if named else absent
        return client


def _own_client(server: RemoteServer, chosen: str, model: Model) -> Client:
    if not chosen and len(server.listing) > 1:
        raise OtherModel("the server holds several models", f"Name one with {flag_for(model)}. {server.contents()}")
    return server.client(chosen or server.only() or model.name)


def _problems(client: Client, *routes: Route) -> list[Problem]:
    """Why each route fails, or nothing if one of them answers."""
    problems = []
    for route in routes:
        if not (problem := client.send(Request(route, _GREETINGS[route])).problem):
            return []
        problems.append(problem)
    return problems


def _unusable_model(problems: list[Problem], server: RemoteServer, model: Model) -> NoVerdict:
    return unusable(problems, f"Check the URL and {flag_for(model)}. {server.contents()}".strip())
