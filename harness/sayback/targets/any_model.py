"""`--any-model`: the user's own models in place of the fixtures, on a running server or from files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sayback.errors import NotRun, NoVerdict, OtherModel
from sayback.exchange import Problem, Request, Route
from sayback.models.catalogue import Model
from sayback.protocols.client import Client
from sayback.settings import Settings
from sayback.targets.base import Engine, Target
from sayback.targets.url import Server, servers, unusable

_GREETINGS: dict[Route, dict[str, Any]] = {
    Route.CHAT: {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1},
    Route.COMPLETION: {"prompt": "Hello", "max_tokens": 1},
    Route.EMBEDDINGS: {"input": "Hello"},
}


class OwnFiles:
    """Has another target load the files that --model and --embedding-model name."""

    def __init__(self, target: Target, settings: Settings) -> None:
        self._target, self._settings = target, settings

    def load(self, model: Model) -> Engine:
        path = self._settings.embedding_model if model.embeds else self._settings.model
        if not path:
            raise NotRun(f"no file was given with {_flag(model)}")
        return self._target.load(replace(model, path=Path(path).expanduser().absolute()))

    def close(self) -> None:
        self._target.close()


class OwnServer:
    """A running server. What the user named has to answer; what is merely found there may be of either kind."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._settings = settings
        self._generator, self._encoder = servers(url, settings)

    def load(self, model: Model) -> Engine:
        return Engine(self._embedding(model) if model.embeds else self._generating(model), given=False)

    def close(self) -> None:
        """Nothing was started."""

    def _generating(self, model: Model) -> Client:
        settings, server = self._settings, self._generator
        if not settings.model and settings.embedding_model and not settings.embedding_url:
            raise NotRun("no model that generates text was named", "Name one with --model.")
        client = _client(server, settings.model, model)
        if problems := _problems(client, Route.CHAT, Route.COMPLETION):
            if not settings.model and not settings.embedding_url and not _problems(client, Route.EMBEDDINGS):
                raise NotRun("the server's model gives only embeddings")
            raise _unusable(problems, server, model)
        return client

    def _embedding(self, model: Model) -> Client:
        settings, server = self._settings, self._encoder
        named = settings.embedding_model or settings.embedding_url
        absent = NotRun("no embedding model was found", "Name one with --embedding-model or --embedding-url.")
        if not named and len(server.listing) > 1:
            raise absent
        client = _client(server, settings.embedding_model or ("" if named else settings.model), model)
        if problems := _problems(client, Route.EMBEDDINGS):
            raise _unusable(problems, server, model) if named else absent
        return client


def _flag(model: Model) -> str:
    return "--embedding-model" if model.embeds else "--model"


def _client(server: Server, chosen: str, model: Model) -> Client:
    if not chosen and len(server.listing) > 1:
        raise OtherModel("the server holds several models", f"Name one with {_flag(model)}. {server.contents()}")
    return server.client(chosen or server.only() or model.name)


def _problems(client: Client, *routes: Route) -> list[Problem]:
    """Why each route fails, or nothing if one of them answers."""
    problems = []
    for route in routes:
        if not (problem := client.send(Request(route, _GREETINGS[route])).problem):
            return []
        problems.append(problem)
    return problems


def _unusable(problems: list[Problem], server: Server, model: Model) -> NoVerdict:
    return unusable(problems, f"Check the URL and {_flag(model)}. {server.contents()}".strip())
