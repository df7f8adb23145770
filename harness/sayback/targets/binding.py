"""llama-cpp-python's in-process API, through its adapter: in a supervised child, or in this process for a debugger."""

import inspect
import json
import shlex
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from sayback.adapters import llama_cpp_python
from sayback.errors import UsageError
from sayback.exchange import Frame, Request, Route
from sayback.models.ref import Model
from sayback.protocols import json_lines
from sayback.results.setup import Device, Setup
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Engine, Target
from sayback.targets.environment import BINDING, THIS_PROCESS, Environment, variables_among
from sayback.targets.exec import AdapterTarget


def binding(line: str, settings: Settings) -> Target:
    """`line` names another environment's interpreter, or is empty. Flags are `Llama` arguments: `n_batch=32`."""
    python, words = launch.command(line or sys.executable, settings, "python")
    variables, flags = variables_among(words)
    overrides = dict(map(_argument, flags))
    device = None if overrides.get("n_gpu_layers") else Device()  # with layers to offload, its log tells
    if settings.in_process:
        if line:
            raise UsageError("--in-process cannot reach another interpreter", "Use the target `binding`.")
        if variables:
            raise UsageError(f"--in-process starts nothing that {min(variables)} could go to", "Set it in the shell.")
        return _InProcess(overrides, Environment({}, THIS_PROCESS).setup(flags), device)
    environment = Environment(variables, BINDING)
    argv = [python, "-X", "faulthandler", llama_cpp_python.__file__, json.dumps(overrides)]
    repro = partial(_repro, environment.launch_line([python]), overrides)
    return AdapterTarget(argv, environment, settings.timeout, repro, flags=flags, device=device)


class _InProcess:
    def __init__(self, overrides: Mapping[str, Any], setup: Setup, device: Device | None) -> None:
        self._adapter = llama_cpp_python.Adapter(overrides)
        self._repro = partial(_repro, shlex.quote(sys.executable), overrides)
        self._setup, self._device = setup, device

    def load(self, model: Model) -> Engine:
        client = json_lines.load(self._ask, model, self._repro)
        return Engine(
            client,
            version=client.version,
            setup=self._setup,
            read_device=lambda: self._device,
            launches=client.launches,
        )

    def close(self) -> None:
        self._adapter.close()

    def _ask(self, message: json_lines.Message) -> Iterator[bytes]:
        return (line.encode() for line in self._adapter.answer(json.dumps(message)))


def _argument(flag: str) -> tuple[str, Any]:
    name, equals, value = flag.partition("=")
    if not equals or not name.isidentifier():
        raise UsageError(f"the binding takes arguments of Llama(), not {flag!r}", "For example: n_batch=32")
    try:
        return name, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return name, value


def _repro(python: str, overrides: Mapping[str, Any], model: Model, request: Request) -> tuple[Frame, str]:
    """A few lines of Python that need only the binding, and the fixture's file in the current folder.

    `python` is shell text that starts the interpreter.
    """
    lines, arguments = ["from llama_cpp import Llama"], dict[str, Any]()
    if request.route is Route.DECODE:
        source = inspect.getsource(llama_cpp_python.decode)
        lines = ["from __future__ import annotations", "import ctypes", *lines, source]
        step = f"for logits in decode(llama, {request.fields['batches']}):\n"
        step += "    print('id', logits.index(max(logits)), 'leads with', max(logits))"
    else:
        method, arguments = llama_cpp_python.call_for(request.route.value, request.fields)
        step = f"reply = llama.{method}({_keywords(arguments)})\n" + _printing(request)
    load = json_lines.load_message(model, model.path.name)["load"]
    lines.append(f"llama = Llama({_keywords(llama_cpp_python.llama_arguments(load, arguments, overrides))})")
    return Frame("\n".join([f"{python} - <<'EOF'", *lines, ""]), "\nEOF"), step


def _printing(request: Request) -> str:
    if not request.route.streamed:
        return "print(ascii(reply))"
    if request.hang_up_after is None:
        return "for chunk in reply: print(ascii(chunk))"
    return f"for _, chunk in zip(range({request.hang_up_after}), reply): print(ascii(chunk))"


def _keywords(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!a}" for name, value in arguments.items())
