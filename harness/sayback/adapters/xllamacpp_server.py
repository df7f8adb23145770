"""llama-server's command line, for the server inside xllamacpp. It runs in any interpreter that has the binding.

    xllamacpp_server.py -m model.gguf --port 8080

The binding has llama.cpp's whole HTTP server but not its parser of arguments, so a table puts each flag into
`CommonParams`. `--help` lists the flags that this wheel can take.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import xllamacpp

Params = Any  # an xllamacpp.CommonParams
OLDEST_YEAR = 2026  # from here on, a version ends in llama.cpp's build number
SWITCH = {"on": "ENABLED", "off": "DISABLED", "auto": "AUTO"}


def holder(params: Params, field: str) -> tuple[Any, str] | None:
    """The object and the name of a dotted field. Where wheels name it differently, `|` parts the names."""
    for path in field.split("|"):
        *parents, name = path.split(".")
        owner = reduce(lambda owner, parent: getattr(owner, parent, None), parents, params)
        if hasattr(owner, name):
            return owner, name
    return None


def put(params: Params, field: str, value: Any) -> None:
    """A list, set or dict gets `value` added to it."""
    found = holder(params, field)
    if not found:
        raise ValueError(f"xllamacpp {xllamacpp.__version__} has no such setting")
    held = getattr(*found)
    if isinstance(held, list):
        value = [*held, *value]
    elif isinstance(held, set | dict):
        value = held | value
    setattr(*found, value)


@dataclass(frozen=True)
class Flag:
    names: str
    field: str
    value: Any  # what the field gets, or a function from the flag's argument to that
    also: Callable[[Params, str], None] | None = None  # what else llama-server does for this flag

    @property
    def takes_argument(self) -> bool:
        return callable(self.value)

    def apply(self, params: Params, argument: str) -> None:
        put(params, self.field, self.value(argument) if self.takes_argument else self.value)
        if self.also:
            self.also(params, argument)


def member(enumeration: str, prefix: str) -> Callable[[str], Any]:
    """Reads the name of a member as llama-server spells it: `q8_0` is GGML_TYPE_Q8_0."""

    def read(text: str) -> Any:
        members = getattr(xllamacpp, enumeration).__members__
        spelt = {name.removeprefix(prefix).lower(): value for name, value in members.items()}
        return one_of(spelt, text.replace("-", "_").replace("+", "_"))

    return read


def one_of(choices: dict[str, Any], text: str) -> Any:
    if text not in choices:
        raise ValueError(f"the choices are {', '.join(choices)}")
    return choices[text]


def flash_attention(text: str) -> Any:
    return xllamacpp.llama_flash_attn_type[f"LLAMA_FLASH_ATTN_TYPE_{one_of(SWITCH, text)}"]


def layers(text: str) -> int:
    return int({"auto": "-1", "all": "-2"}.get(text, text))


def main_gpu(text: str) -> int:
    """The binding has no list of devices. Without a split, llama.cpp keeps the main GPU alone, and with -1 none."""
    devices = xllamacpp.get_device_info()
    discrete = [device["name"] for device in devices if device["type"].name.endswith("_GPU")]
    integrated = [device["name"] for device in devices if device["type"].name.endswith("_IGPU")]
    return int(one_of({"none": -1} | {name: place for place, name in enumerate(discrete or integrated)}, text))


def without_split(params: Params, device: str) -> None:
    params.split_mode = xllamacpp.llama_split_mode.LLAMA_SPLIT_MODE_NONE
    if device == "none":
        params.mmproj_use_gpu = False


def ranking(params: Params, _: str) -> None:
    params.pooling_type = xllamacpp.llama_pooling_type.LLAMA_POOLING_TYPE_RANK


def thinking(params: Params, text: str) -> None:
    if text != "auto":
        put(params, "default_template_kwargs", {"enable_thinking": json.dumps(text == "on")})


def template_arguments(text: str) -> dict[str, str]:
    given = dict(json.loads(text))
    return {name: json.dumps(value, ensure_ascii=False, separators=(",", ":")) for name, value in given.items()}


def adapters(text: str) -> list[Any]:
    return [xllamacpp.CommonAdapterLoraInfo(path, 1.0) for path in text.split(",")]


def scaled_adapters(text: str) -> list[Any]:
    pairs = (each.rpartition(":") for each in text.split(","))
    return [xllamacpp.CommonAdapterLoraInfo(path, float(scale)) for path, _, scale in pairs]


def folder(text: str) -> str:
    if not Path(text).is_dir():
        raise ValueError("it is not a folder")
    return text.removesuffix("/") + "/"


def speculation_types(text: str) -> list[Any]:
    return list(map(member("common_speculative_type", "COMMON_SPECULATIVE_TYPE_"), text.split(",")))


def sampler(names: str, field: str, read: Callable[[str], Any], bit: str) -> Flag:
    """A sampler's flag also sets a bit, so that the model's own metadata does not replace the value."""

    def mark(params: Params, _: str) -> None:
        bits = xllamacpp.common_params_sampling_config
        params.sampling.user_sampling_config |= bits[f"COMMON_PARAMS_SAMPLING_CONFIG_{bit}"]

    return Flag(names, f"sampling.{field}", read, mark)


def draft(name: str) -> str:
    return f"speculative.draft.{name}|speculative.{name}"


cache_type = member("ggml_type", "GGML_TYPE_")
FLAGS = (
    Flag("-m --model", "model.path", str),
    Flag("-a --alias", "model_alias", lambda text: set(text.split(","))),
    Flag("--port", "port", int),
    Flag("--api-key", "api_keys", lambda text: text.split(",")),
    Flag("--metrics", "endpoint_metrics", True),
    Flag("--props", "endpoint_props", True),
    Flag("--slots", "endpoint_slots", True),
    Flag("--no-slots", "endpoint_slots", False),
    Flag("--no-ui --no-webui", "ui|webui", False),
    Flag("--offline", "offline", True),
    Flag("-lv --verbosity --log-verbosity", "verbosity", int),
    Flag("-v --verbose --log-verbose", "verbosity", 2**31 - 1),
    # Threads and devices
    Flag("-t --threads", "cpuparams.n_threads", int),
    Flag("-tb --threads-batch", "cpuparams_batch.n_threads", int),
    Flag("--threads-http", "n_threads_http", int),
    Flag("-ngl --gpu-layers --n-gpu-layers", "n_gpu_layers", layers),
    Flag("-dev --device", "main_gpu", main_gpu, without_split),
    Flag("-mg --main-gpu", "main_gpu", int),
    Flag("-sm --split-mode", "split_mode", member("llama_split_mode", "LLAMA_SPLIT_MODE_")),
    Flag("-ot --override-tensor", "tensor_buft_overrides", str),
    Flag("-nkvo --no-kv-offload", "no_kv_offload", True),
    Flag("--no-op-offload", "no_op_offload", True),
    Flag("-nr --no-repack", "no_extra_bufts", True),
    Flag("-fit --fit", "fit_params", lambda text: one_of({"on": True, "off": False}, text)),
    Flag("-lm --load-mode", "load_mode", member("llama_load_mode", "LLAMA_LOAD_MODE_")),
    Flag("--no-mmap", "use_mmap", False),
    Flag("--check-tensors", "check_tensors", True),
    Flag("--warmup", "warmup", True),
    Flag("--no-warmup", "warmup", False),
    # The context, batches and the cache
    Flag("-c --ctx-size", "n_ctx", int),
    Flag("-n --predict --n-predict", "n_predict", int),
    Flag("-b --batch-size", "n_batch", int),
    Flag("-ub --ubatch-size", "n_ubatch", int),
    Flag("-np --parallel", "n_parallel", int),
    Flag("--keep", "n_keep", int),
    Flag("-fa --flash-attn", "flash_attn_type", flash_attention),
    Flag("-ctk --cache-type-k", "cache_type_k", cache_type),
    Flag("-ctv --cache-type-v", "cache_type_v", cache_type),
    Flag("-kvu --kv-unified", "kv_unified", True),
    Flag("-no-kvu --no-kv-unified", "kv_unified", False),
    Flag("-cb --cont-batching", "cont_batching", True),
    Flag("-nocb --no-cont-batching", "cont_batching", False),
    Flag("--swa-full", "swa_full", True),
    Flag("--context-shift", "ctx_shift", True),
    Flag("--no-context-shift", "ctx_shift", False),
    Flag("--cache-prompt", "cache_prompt", True),
    Flag("--no-cache-prompt", "cache_prompt", False),
    Flag("--cache-reuse", "n_cache_reuse", int),
    Flag("-cram --cache-ram", "cache_ram_mib", int),
    Flag("--no-cache-idle-slots", "cache_idle_slots", False),
    Flag("-ctxcp --ctx-checkpoints --swa-checkpoints", "n_ctx_checkpoints", int),
    Flag("-cms --checkpoint-min-step", "checkpoint_min_step", int),
    Flag("-sps --slot-prompt-similarity", "slot_prompt_similarity", float),
    Flag("--slot-save-path", "slot_save_path", folder),
    # RoPE
    Flag("--rope-scaling", "rope_scaling_type", member("llama_rope_scaling_type", "LLAMA_ROPE_SCALING_TYPE_")),
    Flag("--rope-scale", "rope_freq_scale", lambda text: 1 / float(text)),
    Flag("--rope-freq-base", "rope_freq_base", float),
    Flag("--rope-freq-scale", "rope_freq_scale", float),
    Flag("--yarn-orig-ctx", "yarn_orig_ctx", int),
    Flag("--yarn-ext-factor", "yarn_ext_factor", float),
    Flag("--yarn-attn-factor", "yarn_attn_factor", float),
    Flag("--yarn-beta-slow", "yarn_beta_slow", float),
    Flag("--yarn-beta-fast", "yarn_beta_fast", float),
    # Templates and reasoning
    Flag("--jinja", "use_jinja", True),
    Flag("--no-jinja", "use_jinja", False),
    Flag("--chat-template", "chat_template", str),
    Flag("--chat-template-file", "chat_template", lambda path: Path(path).read_bytes().decode()),
    Flag("--chat-template-kwargs", "default_template_kwargs", template_arguments),
    Flag("--skip-chat-parsing", "force_pure_content_parser", True),
    Flag("--prefill-assistant", "prefill_assistant", True),
    Flag("--no-prefill-assistant", "prefill_assistant", False),
    Flag("-sp --special", "special", True),
    Flag("-rea --reasoning", "enable_reasoning", lambda text: one_of({"on": 1, "off": 0, "auto": -1}, text), thinking),
    Flag("--reasoning-format", "reasoning_format", member("common_reasoning_format", "COMMON_REASONING_FORMAT_")),
    Flag("--reasoning-budget", "sampling.reasoning_budget_tokens|reasoning_budget", int),
    # Sampling
    Flag("-s --seed", "sampling.seed", lambda text: int(text) % 2**32),
    sampler("--temp --temperature", "temp", float, "TEMP"),
    sampler("--top-k", "top_k", int, "TOP_K"),
    sampler("--top-p", "top_p", float, "TOP_P"),
    sampler("--min-p", "min_p", float, "MIN_P"),
    sampler("--repeat-last-n", "penalty_last_n", int, "PENALTY_LAST_N"),
    sampler("--repeat-penalty", "penalty_repeat", float, "PENALTY_REPEAT"),
    Flag("--presence-penalty", "sampling.penalty_present", float),
    Flag("--frequency-penalty", "sampling.penalty_freq", float),
    Flag("-bs --backend-sampling", "sampling.backend_sampling", True),
    # Embeddings, adapters and images
    Flag("--embedding --embeddings", "embedding", True),
    Flag("--rerank --reranking", "embedding", True, ranking),
    Flag("--pooling", "pooling_type", member("llama_pooling_type", "LLAMA_POOLING_TYPE_")),
    Flag("--embd-normalize", "embd_normalize", int),
    Flag("--lora", "lora_adapters", adapters),
    Flag("--lora-scaled", "lora_adapters", scaled_adapters),
    Flag("--lora-init-without-apply", "lora_init_without_apply", True),
    Flag("-mm --mmproj", "mmproj.path", str),
    Flag("--no-mmproj-offload", "mmproj_use_gpu", False),
    Flag("--image-min-tokens", "image_min_tokens", int),
    Flag("--image-max-tokens", "image_max_tokens", int),
    Flag("--media-path", "media_path", folder),
    # Speculation
    Flag("--spec-type", "speculative.types", speculation_types),
    Flag("--spec-draft-model -md --model-draft", "speculative.draft.mparams.path|speculative.mparams_dft.path", str),
    Flag("--spec-draft-n-max", draft("n_max"), int),
    Flag("--spec-draft-n-min", draft("n_min"), int),
    Flag("--spec-draft-p-min --draft-p-min", draft("p_min"), float),
    Flag("--spec-draft-p-split --draft-p-split", draft("p_split"), float),
    Flag("--spec-draft-ngl -ngld --gpu-layers-draft --n-gpu-layers-draft", draft("n_gpu_layers"), layers),
    Flag("--spec-draft-device -devd --device-draft", draft("devices"), str),
    Flag("--spec-draft-threads -td --threads-draft", draft("cpuparams.n_threads"), int),
    Flag("--spec-draft-type-k -ctkd --cache-type-k-draft", draft("cache_type_k"), cache_type),
    Flag("--spec-draft-type-v -ctvd --cache-type-v-draft", draft("cache_type_v"), cache_type),
    Flag("--spec-ngram-mod-n-min", "speculative.ngram_mod.n_min", int),
    Flag("--spec-ngram-mod-n-max", "speculative.ngram_mod.n_max", int),
    Flag("--spec-ngram-mod-n-match", "speculative.ngram_mod.n_match", int),
    *(
        Flag(f"--spec-ngram-{kind}-{size}", f"speculative.ngram_{kind}.{size}".replace("-", "_"), int)
        for kind in ("simple", "map-k", "map-k4v")
        for size in ("size-n", "size-m", "min-hits")
    ),
)


def params_for(arguments: Sequence[str]) -> Params:
    """llama-server's defaults where they are not the binding's, and then the flags in their order."""
    params = xllamacpp.CommonParams()
    params.port, params.n_parallel = 8080, -1  # -1: four slots that share one KV cache
    if hasattr(params, "preserve_reasoning_specified"):
        params.default_template_kwargs = {"preserve_reasoning": "true"}
    if keys := os.environ.get("LLAMA_API_KEY"):
        params.api_keys = keys.split(",")
    words = iter(arguments)
    for word in words:
        try:
            apply(params, word, words)
        except (ValueError, TypeError, ArithmeticError, OSError) as error:
            sys.exit(f"error: {word}: {error}")
    inherit_threads(params)
    return params


def apply(params: Params, name: str, rest: Iterator[str]) -> None:
    def argument() -> str:
        if (word := next(rest, None)) is None:
            raise ValueError("it needs a value")
        return word

    if name.startswith("--"):
        name = name.replace("_", "-")
    if name == "--host" and hasattr(params, "hostnames"):
        params.hostnames = argument().split(",")
    elif name == "--host":
        params.hostname = argument()
    elif flag := next((flag for flag in FLAGS if name in flag.names.split()), None):
        flag.apply(params, argument() if flag.takes_argument else "")
    else:
        listing = f"{sys.executable} {__file__} --help"
        raise ValueError(f"this is not one of the flags that reach xllamacpp.\nThey are listed by: {listing}")


def inherit_threads(params: Params) -> None:
    """A count of threads that no flag gave is that of the part which it serves."""
    speculation = getattr(params.speculative, "draft", params.speculative)
    if params.cpuparams.n_threads < 1:
        params.cpuparams.n_threads = os.cpu_count()
    for part, whole in (
        (params.cpuparams_batch, params.cpuparams),
        (getattr(speculation, "cpuparams", params.cpuparams), params.cpuparams),
        (getattr(speculation, "cpuparams_batch", params.cpuparams_batch), params.cpuparams_batch),
    ):
        if part.n_threads < 1:
            part.n_threads = whole.n_threads


def usage() -> Iterator[str]:
    params, speculation = xllamacpp.CommonParams(), getattr(xllamacpp, "common_speculative_type", None)
    kinds = [name.removeprefix("COMMON_SPECULATIVE_TYPE_") for name in speculation.__members__] if speculation else []
    choices = {
        "flash_attn_type": " [on|off|auto]",
        "speculative.types": " " + ",".join(kinds).lower().replace("_", "-"),
    }
    yield f"The flags of llama-server that reach xllamacpp {xllamacpp.__version__}:\n"
    yield from ("-h, --help", "--version", "--list-devices", "--host VALUE")
    for flag in FLAGS:
        if holder(params, flag.field):
            argument = choices.get(flag.field, " VALUE")
            yield ", ".join(flag.names.split()) + (argument if flag.takes_argument else "")


def devices() -> Iterator[str]:
    yield "Available devices:"
    for device in xllamacpp.get_device_info():
        if device["type"].name.endswith("GPU"):
            yield f"  {device['name']}: {device['description']}"


def serve(params: Params) -> None:
    try:
        server = xllamacpp.Server(params)  # it answers on threads of its own, for as long as the object lives
    except RuntimeError as error:
        sys.exit(f"error: {error}")
    for number in (signal.SIGINT, signal.SIGTERM):  # the server's own handlers would leave this process running
        signal.signal(number, signal.SIG_DFL)
    print(f"serving {server.listening_address}", file=sys.stderr, flush=True)
    threading.Event().wait()


def main() -> None:
    arguments, version = sys.argv[1:], xllamacpp.__version__
    if int(version.partition(".")[0]) < OLDEST_YEAR:
        sys.exit(f"error: xllamacpp {version} is too old: its version has to start with {OLDEST_YEAR} or a later year")
    if "--version" in arguments:
        print(f"version: {version.split('.')[2]} (xllamacpp-{version})")
    elif {"-h", "--help"}.intersection(arguments):
        print("\n".join(usage()))
    elif "--list-devices" in arguments:
        print("\n".join(devices()))
    elif variables := sorted(name for name in os.environ if name.startswith("LLAMA_ARG_")):
        sys.exit(f"error: xllamacpp does not read {variables[0]}. Give the flag in its place.")
    else:
        serve(params_for(arguments))


if __name__ == "__main__":
    main()
