"""LocalAI's gRPC backends: one that is already running, and one that sayback starts. They need the extra `grpc`."""

import os
import re
import socket
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from google.protobuf import json_format

from sayback.errors import NotRun, NoVerdict, Unreachable, UsageError, WouldNotStart, suggestion
from sayback.models.real import flag_for
from sayback.models.ref import ECHO, ENCODER, Model
from sayback.protocols.address import KEY_VARIABLE, Address, address_of
from sayback.protocols.localai import client as localai_client
from sayback.protocols.localai.client import Channel
from sayback.protocols.localai.messages import HEALTH, LOAD_MODEL, load_options
from sayback.redaction import public_name
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Engine
from sayback.targets.devices import DeviceLog
from sayback.targets.environment import OWN_COMMAND, Environment, Inheritance, variables_among
from sayback.targets.process import Process

TOKEN_VARIABLE = "LOCALAI_GRPC_AUTH_TOKEN"
_EACH = "The target localai-backend:PATH starts a backend for each fixture."
_SECOND_BACKEND = "Start a second backend, and name it with --embedding-url grpc://HOST:PORT."

_SHOWN = f"{launch.HOST}:50051"  # the backend's own default
_OURS = ("Model", "ModelFile", "Embeddings", "Options")
_INHERITANCE = Inheritance(kept=(TOKEN_VARIABLE,), recorded=OWN_COMMAND.recorded)


class RunningBackend:
    """It takes one model in its life, so a model that it holds is kept."""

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
        flag = flag_for(model)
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


class LaunchedBackend:
    """It is started afresh for each model."""

    def __init__(self, line: str, settings: Settings) -> None:
        program, words = _command(line, settings)
        variables, _ = variables_among([word for word in words if "_" in word.partition("=")[0]])  # no field has one
        self._flags = [word for word in words if word.partition("=")[0] not in variables]
        self._environment = Environment(variables, _INHERITANCE)
        self._timeout, self._access = settings.timeout, access(settings, self._environment.get(TOKEN_VARIABLE))
        arguments, self._overrides = _sorted_flags(self._flags)
        self._argv = [program, *arguments, "--addr"]
        self._process: Process | None = None
        self._channel: Channel | None = None

    def load(self, model: Model) -> Engine:
        self.close()
        self._process, port = launch.launch(self._start, self._ready, self._timeout)
        self._channel = channel = self._connect(port)
        try:
            problem = localai_client.load(channel, load_options(model, str(model.path), self._overrides))
            if problem and problem.kind not in ("broken", "hang"):
                raise WouldNotStart(f"cannot load {model.path.name}: {str(problem)[:500]}")
            client = None if problem else localai_client.client_of(channel, embeds=model.embeds)
        except Unreachable:
            client = None
        if not client:
            self._process.ending(wait=2)
            raise self._process.start_failure(self._timeout)
        line, setup = self._launch_line(channel, model), self._environment.setup(self._flags)
        return Engine(client, self._process, launch=line, setup=setup, read_device=DeviceLog(self._process))

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        if self._process:
            self._process.stop()

    def _launch_line(self, channel: Channel, model: Model) -> str:
        health = channel.grpcurl(HEALTH, HEALTH.request())
        wait = f"for _ in $(seq 60); do {health} >/dev/null 2>&1 && break; sleep 1; done"
        load = channel.grpcurl(LOAD_MODEL, load_options(model, model.path.name, self._overrides))
        return f"{self._environment.launch_line([*self._argv, _SHOWN])} & {wait}; {load}"

    def _start(self, port: int) -> Process:
        return self._environment.start([*self._argv, f"{launch.HOST}:{port}"])

    def _connect(self, port: int) -> Channel:
        return Channel(f"{launch.HOST}:{port}", self._access, self._timeout, _SHOWN)

    def _ready(self, port: int) -> bool:
        try:
            socket.create_connection((launch.HOST, port), timeout=1).close()
            with closing(self._connect(port)) as channel:
                localai_client.check_health(channel)
        except (OSError, Unreachable):
            return False
        return True


def _command(line: str, settings: Settings) -> tuple[str, list[str]]:
    """A folder that LocalAI installed holds run.sh, and a build tree holds grpc-server."""
    if not line.strip():
        raise UsageError("localai-backend: needs a path", "Name the backend's folder, its run.sh or its grpc-server.")
    try:
        return launch.command(line, settings, "run.sh")
    except WouldNotStart:
        return launch.command(line, settings, "grpc-server")


def _sorted_flags(flags: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """`NBatch=32` is a field of LoadModel, `parallel:2` is one of its Options, and the rest is for the program."""
    arguments: list[str] = []
    overrides: dict[str, Any] = {"Options": []}
    for flag in flags:
        if flag == "-a" or flag.partition("=")[0] == "--addr":
            raise UsageError("sayback sets --addr itself", "To judge a backend of your own, give grpc://HOST:PORT.")
        if match := re.fullmatch(r"(\w+)=(.*)", flag):
            overrides[match[1]] = _field(match[1], match[2])
        else:
            (overrides["Options"] if re.match(r"[\w-]+:", flag) else arguments).append(flag)
    return arguments, overrides


def _field(name: str, text: str) -> Any:
    names = [field.name for field in LOAD_MODEL.request.DESCRIPTOR.fields if field.name not in _OURS]
    if name not in names:
        hint = f"{suggestion(name, names)} Fields: {', '.join(names)}. An option is written name:value."
        raise UsageError(f"{name} is no field of LoadModel that you can set", hint.strip())
    try:
        given = {name: {"true": True, "false": False}.get(text.lower(), text)}
        value = getattr(json_format.ParseDict(given, LOAD_MODEL.request()), name)
    except json_format.ParseError:
        raise UsageError(f"{text!r} is not a value for {name}") from None
    if name == "NBatch" and value < 1:
        raise UsageError("NBatch must be above 0", "A batch size of 0 crashes the backend.")
    return value


def access(settings: Settings, token: str = "") -> Address:
    """Only the address's headers count. `token` is that of a backend which sayback starts, and comes first."""
    chosen = settings.api_key_env or os.environ.get(KEY_VARIABLE)
    if os.environ.get(TOKEN_VARIABLE) and (token or not chosen):
        settings = replace(settings, api_key_env=TOKEN_VARIABLE)
    stated = "" if token == os.environ.get(TOKEN_VARIABLE) else token
    address = address_of(f"http://{launch.HOST}", settings, key=stated)
    for name, value in address.headers:
        if name.endswith("-bin") or "\t" in value:
            raise UsageError(f"gRPC cannot carry the {name} header as text")
    return address
