"""An engine gets only what its target states, and all of that is on record."""

import json
import os
import shutil
import sys
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

import engines
from command import sayback
from programs import llama_server
from sayback import NoVerdict, Request, Route, Settings, UsageError, build, load_spec
from sayback.render.outline import outline_of
from sayback.results.record import Report, TargetInfo
from sayback.results.setup import Device, Setup, differences
from sayback.targets import devices, llama_cpp_python_server
from sayback.targets.devices import device_in
from sayback.targets.environment import Environment, Inheritance, variables_among
from sayback.targets.resolve import resolve

SHELL = {
    "LLAMA_ARG_N_PREDICT": "1",
    "GGML_CPU_DISABLE_FUSION": "1",
    "OLLAMA_KV_CACHE_TYPE": "q4_0",
    "LLAMA_HOME": "/opt",
    "CUDA_VISIBLE_DEVICES": "1",
    "LLAMA_API_KEY": "shells-own-key",
    "MINE": "1",
}


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    return build(load_spec("echo"), tmp_path_factory.mktemp("models") / "echo.gguf")


@pytest.fixture
def shell(tmp_path, monkeypatch):
    for name, value in {**SHELL, "XDG_CONFIG_HOME": str(tmp_path / "config"), "SEEN": str(tmp_path / "seen")}.items():
        monkeypatch.setenv(name, value)
    for folder in ("llama.cpp", "vulkan"):
        (tmp_path / "config" / folder).mkdir(parents=True)
    (tmp_path / "config/llama.cpp/config.ini").write_text("[*]\nn-predict = 1\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@contextmanager
def loaded(target, model):
    with closing(resolve(Settings(target, timeout=300.0)).open()) as opened:
        yield opened.load(model)


def tokens_of_a_reply(engine):
    reply = engine.client.send(Request(Route.COMPLETION, {"prompt": "a" * 300, "max_tokens": 3, "temperature": 0}))
    return reply.problem or reply.usage.completion_tokens


@pytest.mark.slow
def test_server_gets_the_stated_variables_and_the_device_and_no_other_setting(shell, echo):
    program = llama_server.written(shell / "server", log="using config file: /etc/llama.cpp/config.ini")
    with loaded(f"llama-server:{program} -ub 8 GGML_X='a b' MY_TOKEN=stated-secret -ot FFN=CPU", echo) as engine:
        seen, setup = json.loads((shell / "seen").read_text()), engine.setup
    assert SHELL.keys() & seen["env"] == {"CUDA_VISIBLE_DEVICES", "LLAMA_API_KEY", "OLLAMA_KV_CACHE_TYPE", "MINE"}
    assert (seen["env"]["GGML_X"], seen["argv"][-4:], seen["settings"]) == (
        "a b",
        ["-ub", "8", "-ot", "FFN=CPU"],
        ["vulkan"],
    )
    assert (setup.flags, setup.files) == ("-ub 8 -ot FFN=CPU", ("/etc/llama.cpp/config.ini",))
    assert {"CUDA_VISIBLE_DEVICES=1", "GGML_X=a b", "LLAMA_API_KEY=***", "MY_TOKEN=***"} <= set(setup.variables)
    hidden = str(shell / "config/llama.cpp/config.ini")
    assert setup.withheld == ("GGML_CPU_DISABLE_FUSION", "LLAMA_ARG_N_PREDICT", "LLAMA_HOME", hidden)
    assert engine.launch.startswith("env CUDA_VISIBLE_DEVICES=1 'GGML_X=a b' 'MY_TOKEN=***' /")
    assert engine.device is None  # it did not say, and so nothing is claimed


@pytest.mark.slow
def test_own_command_keeps_its_variables_but_not_those_that_are_llama_cpps_flags(shell, echo):
    llama_server.written(shell / "server", log="load_tensors: CPU_Mapped model buffer size = 0.44 MiB")
    line = 'command = "GGML_X={name} ./server {model} --port {port}"'
    (shell / "sayback.toml").write_text(f'[targets.mine]\n{line}\nenv.LLAMA_ARG_BATCH = "8"\n')
    with loaded("mine", echo) as engine:
        seen, setup = json.loads((shell / "seen").read_text()), engine.setup
    assert SHELL.keys() - seen["env"] == {"LLAMA_ARG_N_PREDICT", "GGML_CPU_DISABLE_FUSION"}
    assert (seen["env"]["GGML_X"], seen["env"]["LLAMA_ARG_BATCH"], seen["settings"]) == ("echo", "8", ["vulkan"])
    assert {"OLLAMA_KV_CACHE_TYPE=q4_0", "LLAMA_HOME=/opt", "LLAMA_ARG_BATCH=8"} <= set(setup.variables)
    assert engine.device == Device("CPU")


@pytest.mark.slow
def test_gate_records_each_set_up_and_notes_where_they_differ(shell):
    gpu = "using device CUDA0 (NVIDIA L4) - 9 MiB free\n" + LOAD.format(9, "CUDA0")
    old, new = (
        llama_server.written(shell / "old", log=gpu),
        llama_server.written(shell / "new", log=LOAD.format(0, "CPU")),
    )
    flags = ["--new-engine-args", "-fa off --api-key stated-secret GGML_X=1", "--markdown", "gate.md"]
    done = sayback(
        "gate", f"llama-server:{old}", f"llama-server:{new}", "-k", "end_token_mid_reply", "--json", "gate.json", *flags
    )
    note = (
        "They differ in flags: none -> -fa off --api-key ***; variables: none -> GGML_X=1; "
        "device: CUDA on NVIDIA L4, 9 of 9 layers offloaded -> CPU"
    )
    record = json.loads((shell / "gate.json").read_text())
    assert (done.returncode, note in done.stdout, note in record["notes"][-1]) == (1, True, True), done.output
    assert "Kept from the engine: GGML_CPU_DISABLE_FUSION, LLAMA_ARG_N_PREDICT" in done.stdout
    assert record["old"]["setup"]["device"] == {"backend": "CUDA", "name": "NVIDIA L4", "offloaded": 9, "layers": 9}
    written = done.output + (shell / "gate.json").read_text() + (shell / "gate.md").read_text()
    assert ("stated-secret" in written, "shells-own-key" in written) == (False, False)


def test_report_states_its_set_up_and_a_side_that_recorded_none_differs_in_nothing():
    setup = Setup("-ub 8", ("A=1",), Device("Vulkan", "llvmpipe", 2, 2), ignored=("OLLAMA_NEW_ENGINE",))
    report = Report.from_json(json.loads(Report(TargetInfo("x", setup=setup), ()).dumps()))
    assert outline_of(report).notes == (
        "Set-up: device Vulkan on llvmpipe, 2 of 2 layers offloaded; flags -ub 8; variables A=1",
        "The engine ignores OLLAMA_NEW_ENGINE: this version does not read it.",
    )
    alike = [None, replace(setup, device=None), replace(setup, device=Device("Vulkan", "llvmpipe", 3, 3), build="b")]
    assert [differences(other, setup) for other in alike] == [[]] * 3


ADAPTER = """
import json, os
input()
print(json.dumps({"ready": {"routes": ["chat"], "version": " ".join(sorted(n for n in os.environ if "GGML_" in n))}}))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", ["exec:GGML_X=1 ./adapter", "binding:./adapter GGML_X=1", "node-llama-cpp:. GGML_X=1"]
)
def test_adapter_gets_the_stated_variables_alone(target, shell, echo, monkeypatch):
    (shell / "adapter").write_text(f"#!{sys.executable}{ADAPTER}")
    (shell / "adapter").chmod(0o755)
    (shell / "node").symlink_to(shell / "adapter")
    monkeypatch.setenv("PATH", str(shell), prepend=os.pathsep)
    with loaded(target, echo) as engine:
        assert (engine.version, "GGML_X=1" in engine.setup.variables) == ("GGML_NO_BACKTRACE GGML_X", True)


def test_only_capitals_that_are_no_flags_value_make_a_variable():
    words = ["--jinja", "A_B=x=y", "--api-key", "QUJD==", "n_batch=3", "C="]
    assert variables_among(words) == ({"A_B": "x=y", "C": ""}, ["--jinja", "--api-key", "QUJD==", "n_batch=3"])


def test_stated_variable_wins_over_the_shells_and_is_not_called_withheld(shell):
    setup = Environment({"LLAMA_ARG_N_PREDICT": "9", "XDG_CONFIG_HOME": "/mine"}, Inheritance(("LLAMA_ARG_*",))).setup()
    assert ("LLAMA_ARG_N_PREDICT=9" in setup.variables, setup.withheld) == (True, ())


def test_secret_variable_is_masked_in_the_targets_name():
    target = "llama-server:bin SERVER_KEY='a b' -ub 8 MAX_TOKENS=5 DB_PASS=x"
    assert resolve(Settings(target)).name == "llama-server:bin SERVER_KEY=*** -ub 8 MAX_TOKENS=5 DB_PASS=***"


def test_in_process_binding_refuses_a_variable():
    with pytest.raises(UsageError, match="GGML_X"):
        resolve(Settings("binding", engine_args="GGML_X=1", in_process=True)).open()


@pytest.mark.parametrize(
    ("line", "kept_on_cpu"),
    [("-ub 8", True), ("-ngl 99 -ngl 0", True), ("LLAMA_ARG_N_GPU_LAYERS=0 -ngl 99", False), ("-dev Vulkan0", False)],
)
def test_last_word_on_the_device_counts(line, kept_on_cpu):
    assert devices.cpu_flags(line) == (["--device", "none"] if kept_on_cpu else [])


TRIAL = """
using device Vulkan0 (llvmpipe (LLVM 23.1.1, 256 bits)) (unknown id) - 23684 MiB free
load_tensors: offloaded 9/9 layers to GPU
load_tensors:      Vulkan0 model buffer size =     0.00 MiB
"""
LOAD = "load_tensors: offloaded {}/9 layers to GPU\nload_tensors: {} model buffer size =     0.27 MiB\n"
OLLAMA = """
msg="inference compute" id=0 library=CUDA compute=8.9 name=CUDA0 description="NVIDIA L4" libdirs=ollama
msg="model weights" device=CUDA0 size="271.5 KiB"
msg="offloaded 2/2 layers to GPU"
"""


@pytest.mark.parametrize(
    ("log", "device"),
    [
        (TRIAL, None),
        (
            TRIAL + LOAD.format(4, "Vulkan0") + LOAD.format(1, "Vulkan0"),
            Device("Vulkan", "llvmpipe (LLVM 23.1.1, 256 bits)", 4, 9),
        ),
        (TRIAL + LOAD.format(0, "Vulkan_Host"), Device("CPU")),
        (LOAD.format(9, "CPU_Mapped"), Device("CPU")),
        (
            "using device MTL0 (Apple M2) - 9 MiB free\n" + LOAD.format(9, "MTL0_Mapped"),
            Device("Metal", "Apple M2", 9, 9),
        ),
        (OLLAMA, Device("CUDA", "NVIDIA L4", 2, 2)),
    ],
)
def test_device_is_where_the_weights_went(log, device):
    assert device_in(log) == device


@pytest.mark.engine
@pytest.mark.parametrize("engine", [lambda: engines.llama_server(9222), engines.xllamacpp], ids=["9222", "11549"])
def test_real_server_is_not_configured_by_the_shell(engine, shell, echo, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_EMBEDDINGS", "1")
    monkeypatch.setenv("LLAMA_ARG_API_PREFIX", "/elsewhere")
    with loaded(engine(), echo) as started:
        assert (tokens_of_a_reply(started), started.device) == (3, Device("CPU"))


@pytest.mark.engine
def test_ollama_takes_its_runner_from_the_shell_and_no_other_setting(shell, echo, monkeypatch):
    monkeypatch.setenv("OLLAMA_NEW_ENGINE", "1")
    with loaded(engines.ollama("0.24.0"), echo) as engine:
        assert (engine.device, tokens_of_a_reply(engine), engine.device) == (None, 3, Device("CPU"))
        read = next(line for line in engine.process.lines_from(0) if b"server config" in line)
    assert (b"OLLAMA_NEW_ENGINE:true" in read, b"q4_0" in read, engine.setup.ignored) == (True, False, ())
    assert ("OLLAMA_NEW_ENGINE=1" in engine.setup.variables, "OLLAMA_KV_CACHE_TYPE" in engine.setup.withheld) == (
        True,
        True,
    )


@pytest.mark.engine
def test_ollama_that_has_one_runner_alone_is_said_to_ignore_the_choice(tmp_path, echo):
    """As from 0.30 on, the variable is missing from those that the server lists."""
    real = engines.ollama("0.24.0").partition(":")[2]
    hiding = f"{real} serve 2>&1 | sed -u 's/OLLAMA_NEW_ENGINE:[a-z]* //'"
    (tmp_path / "ollama").write_text(f'#!/bin/sh\nif [ "$1" = serve ]; then {hiding}; else exec {real} "$@"; fi\n')
    (tmp_path / "ollama").chmod(0o755)
    with loaded(f"ollama:{tmp_path} OLLAMA_NEW_ENGINE=1", echo) as engine:
        assert engine.setup.ignored == ("OLLAMA_NEW_ENGINE",)


@pytest.mark.engine
@pytest.mark.heavy
def test_no_setting_of_llama_cpp_pythons_server_comes_from_the_shell_unseen(monkeypatch):
    engines.binding()
    from llama_cpp.server.settings import ModelSettings, ServerSettings

    names = {*ModelSettings.model_fields, *ServerSettings.model_fields} - {
        "model",
        "model_alias",
        "host",
        "port",
        "api_key",
    }
    for name in names:
        monkeypatch.setenv(name, "1")
    setup = Environment({}, llama_cpp_python_server.INHERITANCE).setup()
    assert names - set(setup.withheld) == {"n_gpu_layers", "main_gpu"}
    assert {"n_gpu_layers=1", "main_gpu=1"} <= set(setup.variables)


@pytest.mark.engine
@pytest.mark.heavy
@pytest.mark.parametrize("build", [8224, 9222])
def test_cpu_build_uses_a_gpu_only_when_it_is_asked_to(build, echo, tmp_path):
    target, asking = engines.llama_server(build), engines.lavapipe()
    offered = asking.partition(" -ngl")[0]
    (tmp_path / "llama-server").write_text(f'#!/bin/sh\nexec {target.partition(":")[2]} "$@"\n')
    (tmp_path / "llama-server").chmod(0o755)
    found = []
    for line in (
        f"{target} {offered}",
        f"{target} -ngl 99",
        f"{target} {asking}",
        f"llama-server:{tmp_path} {offered}",
    ):
        with loaded(f"{line} --no-warmup", echo) as engine:
            found.append((engine.device.backend, engine.device.name[:8], engine.device.offloaded))
    assert found == [("CPU", "", 0)] * 2 + [("Vulkan", "llvmpipe", 2)] * 2


NODE_PACKAGE = """
export const getLlama = async ({ gpu }) => ({
  loadModel({ gpuLayers }) { throw new Error(`gpu ${gpu}, ${gpuLayers} layers`); }, dispose() {},
});
"""


@pytest.mark.engine
@pytest.mark.parametrize(("platform", "gpu"), [("darwin", "metal"), ("linux", "false")])
def test_node_adapter_asks_for_the_binary_that_an_arm_machine_has(platform, gpu, tmp_path, echo):
    if not shutil.which("node"):
        engines.missing("node")
    (package := tmp_path / "node_modules/node-llama-cpp").mkdir(parents=True)
    (package / "package.json").write_text('{"type": "module"}')
    (package / "index.js").write_text(NODE_PACKAGE)
    machine = {"platform": {"value": platform}, "arch": {"value": "arm64"}}
    (tmp_path / "arm.cjs").write_text(f"Object.defineProperties(process, {json.dumps(machine)});")
    target = f"node-llama-cpp:{tmp_path} 'NODE_OPTIONS=--require {tmp_path / 'arm.cjs'}'"
    with pytest.raises(NoVerdict, match=f"gpu {gpu}, 0 layers"), loaded(target, echo):
        pass
