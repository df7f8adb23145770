"""A LocalAI backend, started afresh for each model."""

import re
import socket
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from google.protobuf import json_format

from sayback.errors import Unreachable, UsageError, WouldNotStart, suggestion
from sayback.models.ref import Model
from sayback.protocols.localai import client as localai_client
from sayback.protocols.localai.channel import Channel
from sayback.protocols.localai.messages import HEALTH, LOAD_MODEL
from sayback.protocols.localai.objects import load_options
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Engine
from sayback.targets.engine_log import DeviceLog
from sayback.targets.environment import OWN_COMMAND, Environment, Inheritance, variables_among
from sayback.targets.localai_access import TOKEN_VARIABLE, access
from sayback.targets.process import Process

_SHOWN = f"{launch.HOST}:50051"  # the backend's own default
_OURS = ("Model", "ModelFile", "Embeddings", "Options")
_INHERITANCE = Inheritance(kept=(TOKEN_VARIABLE,), recorded=OWN_COMMAND.recorded)


class LaunchedBackend:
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
