"""A LocalAI backend that is already running. It takes one model in its life, so a model that it holds is kept."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from sayback.errors import NotRun, NoVerdict, UsageError
from sayback.models.ref import ECHO, ENCODER, Model
from sayback.protocols.localai import client as localai_client
from sayback.protocols.localai.channel import Channel
from sayback.protocols.localai.objects import load_options
from sayback.redaction import public_name
from sayback.settings import Settings
from sayback.targets.base import Engine
from sayback.targets.localai_access import access

_EACH = "The target localai-backend:PATH starts a backend for each fixture."
_SECOND_BACKEND = "Start a second backend, and name it with --embedding-url grpc://HOST:PORT."


class RunningBackend:
    def __init__(self, url: str, settings: Settings) -> None:
        self._settings = settings
        self._generator, self._encoder = _place(url), _place(settings.embedding_url or url)
        self._access = access(settings)
        self._channels: dict[str, Channel] = {}

    def load(self, model: Model) -> Engine:
        if model.spec and model.name not in (ECHO.name, ENCODER.name):
            raise NotRun("a running backend holds one model, and these checks need another", _EACH)
        channel = self._channel(self._encoder if model.embeds else self._generator)
        localai_client.check_health(channel)
        held = localai_client.holding(channel)
        if held == "nothing":
            self._fill(channel, model)
        elif held == "generator" and model.embeds:
            raise NotRun("the backend was not loaded for embeddings", _SECOND_BACKEND)
        elif held == "encoder" and not model.embeds:
            raise NotRun("the backend was loaded for embeddings, and generates nothing", _EACH)
        return Engine(localai_client.client_of(channel, embeds=model.embeds), given=False)

    def close(self) -> None:
        while self._channels:
            self._channels.popitem()[1].close()

    def _channel(self, place: str) -> Channel:
        if place not in self._channels:
            self._channels[place] = Channel(place, self._access, self._settings.timeout)
        return self._channels[place]

    def _fill(self, channel: Channel, model: Model) -> None:
        named = self._settings.embedding_model if model.embeds else self._settings.model
        flag = "--embedding-model" if model.embeds else "--model"
        if self._settings.any_model and not named:
            raise NotRun(f"the backend at {channel.shown} holds no model", f"Name a file for it with {flag} PATH.")
        if problem := localai_client.load(channel, load_options(model, _as_seen(named) or str(model.path), {})):
            raise NoVerdict(
                f"the backend at {channel.shown} cannot load {named or model.path.name}: {str(problem)[:300]}",
                "If it does not share this machine's files, write them where it can read them with "
                f"`sayback fixtures DIR`, and give {flag} DIR/{model.name}.gguf as the backend sees it.",
            )


def _as_seen(name: str) -> str:
    """The backend has a folder of its own, so a file that is here gets its whole path. Any other name is its own."""
    path = Path(name).expanduser()
    return str(path.absolute()) if name and os.access(path, os.F_OK) else name


def _place(url: str) -> str:
    try:
        parts = urlsplit(url)
        bare = url.rstrip("/").lower() == f"grpc://{parts.netloc}".lower() and "@" not in url and " " not in url
        if bare and parts.hostname and parts.port:
            return parts.netloc
    except ValueError:
        pass
    hint = "Write it as grpc://HOST:PORT. A token goes in SAYBACK_API_KEY."
    raise UsageError(f"{public_name(url)!r} is not the address of a backend", hint)
