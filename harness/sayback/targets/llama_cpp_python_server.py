"""llama-cpp-python's HTTP server. Python is slow to start, so one process is told of every standard fixture."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from sayback import system
from sayback.errors import UsageError
from sayback.models.real import is_real
from sayback.models.ref import Model
from sayback.models.store import standard_specs
from sayback.protocols.http_client import HttpClient
from sayback.settings import Settings
from sayback.targets import launch, reaper
from sayback.targets.base import Engine
from sayback.targets.devices import DeviceLog
from sayback.targets.environment import BINDING, Environment, Inheritance, variables_among
from sayback.targets.process import Process

EXTENSIONS = frozenset({"top_k", "min_p", "repeat_penalty"})
_OWN = {"host", "port", "model", "model_alias", "config_file", "ssl_keyfile", "ssl_certfile"}
_SERVER_KEYS = {"api_key", "interrupt_requests", "disable_ping_events", "root_path"}  # the rest are about a model
_LIST_KEYS = {"tensor_split", "kv_overrides"}
# The server takes each setting that its file lacks from the variable of that name.
_SETTINGS = (
    "SPLIT_MODE", "TENSOR_SPLIT", "VOCAB_ONLY", "USE_MMAP", "USE_MLOCK", "KV_OVERRIDES",
    "RPC_SERVERS", "SEED", "N_CTX", "N_BATCH", "N_UBATCH", "N_THREADS*", "ROPE_*", "YARN_*_FACTOR", "YARN_BETA_*",
    "YARN_ORIG_CTX", "MUL_MAT_Q", "LOGITS_ALL", "EMBEDDING", "OFFLOAD_KQV", "FLASH_ATTN", "LAST_N_TOKENS_SIZE",
    "LORA_BASE", "LORA_PATH", "NUMA", "CHAT_FORMAT", "CHAT_TEMPLATE_KWARGS", "CLIP_MODEL_PATH", "CACHE", "CACHE_TYPE",
    "CACHE_SIZE", "HF_TOKENIZER_CONFIG_PATH", "HF_PRETRAINED_MODEL_NAME_OR_PATH", "HF_MODEL_REPO_ID", "DRAFT_MODEL*",
    "TYPE_K", "TYPE_V", "VERBOSE", "SSL_KEYFILE", "SSL_CERTFILE", "INTERRUPT_REQUESTS", "DISABLE_PING_EVENTS",
    "ROOT_PATH",
)  # fmt: skip
_DEVICES = ("N_GPU_LAYERS", "MAIN_GPU")
INHERITANCE = Inheritance(withheld=(*BINDING.withheld, *_SETTINGS), kept=(*BINDING.kept, *_DEVICES))


def serving_flags(model: Model, path: str, port: int) -> list[str]:
    values = {"model": path, **_model_settings(model), "host": launch.HOST, "port": port}
    return ["-m", "llama_cpp.server", *(word for key, value in values.items() for word in (f"--{key}", str(value)))]


def _model_settings(model: Model) -> dict[str, Any]:
    mode = {"embedding": "true", "n_batch": model.context, "n_ubatch": model.context} if model.embeds else {}
    threads = {} if is_real(model) else {"n_threads": 1, "n_threads_batch": 1}
    return {"n_ctx": model.context, **threads, **mode}


class LlamaCppPythonServer:
    def __init__(self, line: str, settings: Settings) -> None:
        self._settings = settings
        self._python, words = launch.command(line or sys.executable, settings, "python")
        variables, self._flags = variables_among(words)
        self._environment = Environment(variables, INHERITANCE)
        self._given = _settings_in(self._flags)
        if taken := _OWN.intersection(self._given):
            raise UsageError(f"sayback sets --{min(taken)} itself", "To judge a server of your own, give its URL.")
        self._server: tuple[Process, int] | None = None
        self._slots: dict[str, Model] = {}  # by name: where the server will look for each model, and how it loads it
        self._version = ""

    def load(self, model: Model) -> Engine:
        if not self._server or self._server[0].ending() or not self._link(model):
            self._start(model)
            read = 0
        else:
            read = self._server[0].log_size()
        assert self._server
        process, port = self._server
        address = launch.local_address(port, self._settings, key=self._given.get("api_key", ""))
        client = HttpClient(address, model.name, self._settings.timeout, EXTENSIONS)
        argv = [self._python, *serving_flags(model, model.path.name, launch.SHOWN_PORT), *self._flags]
        line, setup = self._environment.launch_line(argv), self._environment.setup(self._flags)
        device = DeviceLog(process, read)
        return Engine(client, process, self._version, line, setup=setup, read_device=device, log_start=read)

    def close(self) -> None:
        if self._server:
            self._server[0].stop()

    def _link(self, model: Model) -> bool:
        """Put the file where the server expects it, unless it expects no such model."""
        slot = self._slots.get(model.name)
        if not slot or _model_settings(slot) != _model_settings(model):
            return False
        if not os.path.lexists(slot.path):
            system.link(slot.path, model.path.absolute())
        return slot.path.samefile(model.path)

    def _start(self, first: Model) -> None:
        self.close()
        folder = reaper.scratch()
        others = [Model.of(spec, Path()) for spec in standard_specs()]
        models = [first, *(model for model in others if model.name != first.name)]
        self._slots = {
            model.name: replace(model, path=folder / f"{number}.gguf") for number, model in enumerate(models)
        }
        self._link(first)
        config = folder / "config.json"
        config.write_text(json.dumps(self._config()))

        def start(port: int) -> Process:
            # The server reads its settings from the file alone. It gets the flags too, to reject a misspelt one.
            variables = {"CONFIG_FILE": str(config), "HOST": launch.HOST, "PORT": str(port)}
            argv = [self._python, "-X", "faulthandler", "-m", "llama_cpp.server", *self._flags]
            return self._environment.start(argv, variables)

        self._server = launch.launch(start, lambda port: launch.answers(port, "/v1/models"), self._settings.timeout)
        self._version = self._version or self._installed_version()

    def _config(self) -> dict[str, Any]:
        server = {key: value for key, value in self._given.items() if key in _SERVER_KEYS}
        each = {key: value for key, value in self._given.items() if key not in _SERVER_KEYS}
        models = [
            {"model": str(slot.path), "model_alias": slot.name, **_model_settings(slot), **each}
            for slot in self._slots.values()
        ]
        return {"api_key": None, **server, "models": models}

    def _installed_version(self) -> str:
        program = "import importlib.metadata as m; print('version:', m.version('llama-cpp-python'))"
        return launch.printed_version(self._environment.start([self._python, "-c", program]))


def _settings_in(flags: list[str]) -> dict[str, Any]:
    """The server's flags, as its configuration file wants them."""
    found: dict[str, list[str]] = {}
    values: list[str] | None = None
    for word in flags:
        if word.startswith("--"):
            key, equals, value = word[2:].partition("=")
            found[key] = values = [value] if equals else []
        elif values is None:
            raise UsageError("this server takes flags of the form --name value", "For example: --n_batch 32")
        else:
            values.append(word)
    return {key: values if key in _LIST_KEYS else " ".join(values) for key, values in found.items()}
