"""Engines that sayback installs, from a channel on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from command import sayback
from engines import conda_build
from programs import nobody_listening
from programs.channel import serving
from sayback import NoVerdict, Settings, UsageError, builds
from sayback.errors import NotInstalled
from sayback.paths import GOLDEN, SUITES
from sayback.policy.known import load_known
from sayback.targets import devices
from sayback.targets.install import commits, conda, packages, pypi
from sayback.targets.install.packages import Package
from sayback.targets.resolve import resolve

HELD = "held_prefix_is_released_at_the_budget"
ONE = ("-k", f"{HELD} and chat-stream", "-n0")
BUILDS = (
    ("llama.cpp", "100", "cpu_0", ()),
    ("llama.cpp", "100", "cuda_0", ()),
    ("llama.cpp", "200", "cpu_0", ("chat-stream-loses-prefix-at-limit",)),
    ("llama.cpp", "300", "cuda_0", ()),
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """A machine with no engines and no settings for conda."""
    for name in [name for name in os.environ if name.upper().startswith(("CONDA", "MAMBA")) or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("SAYBACK_CACHE", str(tmp_path / "the cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "the cache"


@pytest.fixture
def channel(monkeypatch):
    with serving(*BUILDS) as channel:
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", channel.url)
        yield channel


def lay(cache, folder, record):
    """An environment, as micromamba left it."""
    (cache / folder / "conda-meta").mkdir(parents=True)
    (cache / folder / "conda-meta" / f"{record}.json").touch()
    return cache / folder


def with_devices(monkeypatch, *files):
    """A Linux machine that has these files of a driver, and no others."""
    root = Path("root").absolute()
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    monkeypatch.setattr(devices, "ROOT", root)
    monkeypatch.setattr(sys, "platform", "linux")
    for name in ("CMAKE_ARGS", "GGML_VK_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


def installing():
    argv = [sys.executable, "-m", "sayback.builds", "llama.cpp", "100"]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.heavy
@pytest.mark.slow
def test_gate_installs_each_side_once_and_then_needs_no_network(channel, monkeypatch):
    done = sayback("gate", "llama.cpp@b100", "llama.cpp@latest", "-k", f"{HELD} and chat-stream", "--json", "gate.json")
    record = json.loads(Path("gate.json").read_text())
    assert (done.returncode, record["old"]["label"], record["new"]["label"]) == (1, "llama.cpp 100", "llama.cpp 200")
    assert channel.downloads() == ["llama.cpp-100-cpu_0.tar.bz2", "llama.cpp-200-cpu_0.tar.bz2"]
    assert (done.stderr.count("Installing llama.cpp"), "downloaded" in done.stderr) == (2, True)

    channel.asked.clear()
    assert (sayback("run", "llama.cpp@100", *ONE).returncode, channel.asked) == (0, [])
    with nobody_listening() as place:
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"http://me:hunter2pass@{place}/t/hunter2token")
        latest, absent = (sayback("run", target, *ONE) for target in ("llama.cpp@latest", "llama.cpp@150"))
    assert (latest.returncode, "Using 200, the newest in the cache" in latest.stderr) == (1, True)
    assert (absent.returncode, "cannot list the versions of llama.cpp" in absent.stdout) == (3, True)
    assert "hunter2" not in absent.output


@pytest.mark.slow
def test_name_works_in_the_configuration_and_under_pytest_workers(channel):
    Path("sayback.toml").write_text('[targets.next]\ntarget = "llama.cpp@latest -ub 16"\n')
    options = [SUITES, "-n2", "-k", f"{HELD} and chat", "--sayback-target=next", "--sayback-json=run.json"]
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", *options], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert json.loads(Path("run.json").read_text())["target"]["label"] == "llama.cpp 200 -ub 16"
    assert len([path for path in channel.asked if path.endswith("/repodata.json") and "noarch" not in path]) <= 2


@pytest.mark.slow
def test_run_that_is_killed_leaves_nothing_that_passes_for_an_engine(channel, cache):
    channel.stall = threading.Event()
    with installing() as first:
        assert channel.downloading.wait(60)
        with installing() as second:
            assert "Waiting for another run" in second.stderr.readline()
            first.send_signal(signal.SIGKILL)
            first.communicate()  # the pipes close when its installer has gone too
            assert not (cache / "llama.cpp-100").exists()
            channel.stall.set()
            assert second.communicate()[0] == f"llama-server:{cache / 'llama.cpp-100'}\n"
    assert os.access(cache / "llama.cpp-100/bin/llama-server", os.X_OK)
    assert list(cache.glob(".*")) == []


@pytest.mark.slow
def test_each_build_has_a_folder_of_its_own(channel, cache):
    held = lay(cache, "llama.cpp-100", "llama.cpp-100-cuda_0")
    cpu, cuda = conda_build("llama.cpp", "100"), resolve(Settings("llama.cpp@100+cuda")).installable.install()
    assert (cuda, [path.stem for path in cpu.glob("conda-meta/*.json")]) == (held, ["llama.cpp-100-cpu_0"])
    assert conda_build("llama.cpp", "100") == cpu
    assert channel.downloads() == ["llama.cpp-100-cpu_0.tar.bz2"]


@pytest.mark.slow
def test_proxy_of_the_condarc_is_used(channel, monkeypatch):
    with nobody_listening() as place:
        monkeypatch.delenv("CONDA_CHANNEL_ALIAS")
        Path(".condarc").write_text(f"channel_alias: http://{place}\nproxy_servers:\n  http: {channel.url}\n")
        conda_build("llama.cpp", "100")
    assert {path.partition("/conda-forge/")[0] for path in channel.asked} == {f"http://{place}"}


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("", {}),
        ("channels: [defaults, conda-forge]\nssl_verify: true\nproxy_servers:\n", {}),
        ("channel_alias: http://127.0.0.1/all/", {"channel": "http://127.0.0.1/all/conda-forge"}),
        ("custom_channels: {conda-forge: 'http://127.0.0.1/a'}", {"channel": "http://127.0.0.1/a/conda-forge"}),
        ("channels: [main, 'http://127.0.0.1/conda-forge/']", {"channel": "http://127.0.0.1/conda-forge/"}),
        ("mirrored_channels: {conda-forge: ['http://127.0.0.1/cf']}", {"channel": "http://127.0.0.1/cf"}),
        ("ssl_verify: false", {"verify": False}),
        ("ssl_verify: .condarc", {"certificates": ".condarc"}),
    ],
)
def test_condarc_says_how_to_reach_the_channel(text, wanted, monkeypatch):
    for name in conda.CERTIFICATE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    Path(".condarc").write_text(text)
    assert conda.access() == conda.Access(**wanted)


@pytest.mark.parametrize(
    ("text", "words"), [("a: [\nb: http://me:hunter2pass@x", "line 2"), ("channels: 3", "channels")]
)
def test_faulty_condarc_is_named(text, words):
    Path(".condarc").write_text(text)
    with pytest.raises(UsageError, match=rf"\.condarc.*{words}") as error:
        conda.access()
    assert "hunter2" not in str(error.value)


def test_cache_of_the_first_release_serves_with_no_process_and_no_lock(cache):
    prefix = lay(cache, "llama.cpp-9222", "llama.cpp-9222-cpu_mkl_h261e0c4_0")
    assert builds.target_of("llama.cpp", "b9222") == f"llama-server:{prefix}"
    assert list(cache.iterdir()) == [prefix]


def test_label_holds_the_name_the_version_and_the_flags(cache):
    lay(cache, "ollama-0.24.0", "ollama-0.24.0-cpu_0")
    labels = [str(resolve(Settings(*given))) for given in (["ollama@v0.24.0 A_KEY=1 B=2"], ["ollama@0.24.0", "mine"])]
    assert labels == ["ollama 0.24.0 A_KEY=*** B=2", "mine"]


def test_installed_cpu_builds_share_a_machine_that_has_a_gpu(cache, monkeypatch):
    lay(cache, "llama.cpp-9222", "llama.cpp-9222-cpu_0")
    with_devices(monkeypatch, "dev/dri/renderD128")
    beside = [resolve(Settings(f"llama.cpp@9222 {flags}")).can_run_beside_another for flags in ("", "-ngl 9")]
    assert beside == [True, False]


NVIDIA, OTHER_GPU = "dev/nvidia0", "dev/dri/renderD128"
ON_CONDA = {"cpu*": ["7880", "9222", "0.24.0"], "cuda*": ["7880", "0.24.0"]}


@pytest.fixture
def conda_forge(cache, monkeypatch):
    monkeypatch.setattr(conda, "_listed", lambda package, build, request: ON_CONDA[build])


@pytest.mark.parametrize(
    ("driver", "target", "extra", "version"),
    [
        (NVIDIA, "llama.cpp@7880 -ngl 99", "", "7880+cuda"),
        (NVIDIA, "llama.cpp@latest", "--device CUDA0", "7880+cuda"),
        ("usr/lib/wsl/lib/libcuda.so.1", "ollama@0.24.0 num_gpu=99", "", "0.24.0+cuda"),
        (NVIDIA, "llama.cpp@7880", "", "7880"),
        (NVIDIA, "llama.cpp@7880 -ngl 99", "-ngl 0", "7880"),
        (NVIDIA, "llama.cpp@7880+cpu -ngl 99", "", "7880+cpu"),
        (NVIDIA, "llama.cpp@9222 -ngl 99 --device Vulkan0", "", "9222"),
        (OTHER_GPU, "llama.cpp@9222 -ngl 99", "", "9222"),
        ("nothing", "llama.cpp@9222 GGML_VK_VISIBLE_DEVICES=0 -ngl 99", "", "9222"),
    ],
)
def test_asking_for_a_gpu_picks_a_build_for_this_machines(driver, target, extra, version, conda_forge, monkeypatch):
    with_devices(monkeypatch, driver)
    engine = resolve(Settings(target, engine_args=extra)).installable
    assert engine.version == version
    assert engine.fetch.keywords == {"build": f"{version.partition('+')[2] or 'cpu'}*"}


@pytest.mark.parametrize(
    ("driver", "target", "words"),
    [
        (NVIDIA, "llama.cpp@9222 -ngl 99", r"no CUDA build of llama.cpp 9222\n.*7880.*--device Vulkan0"),
        (OTHER_GPU, "llama.cpp@7880 -ngl 99", "no Vulkan back end"),
        (OTHER_GPU, "ollama@0.24.0 num_gpu=99", "only for NVIDIA"),
        ("nothing", "llama.cpp@9222 -ngl 99", "this machine shows none"),
        (NVIDIA, "xllamacpp@11549 -ngl 99", "xllamacpp:PYTHON"),
        (NVIDIA, "llama-cpp-python@0.3.38 n_gpu_layers=-1", "CMAKE_ARGS"),
        (NVIDIA, ".@HEAD -ngl 99", "--build-command"),
    ],
)
def test_gpu_that_no_build_can_use_is_told_before_the_run(driver, target, words, conda_forge, monkeypatch, capsys):
    with_devices(monkeypatch, driver)
    monkeypatch.setattr(commits, "commit_of", lambda checkout, revision: "0" * 40)
    with pytest.raises(NotInstalled, match=words):
        resolve(Settings(target)).open()
    assert "asks for a GPU" in capsys.readouterr().err


def test_binding_is_compiled_afresh_for_each_cmake_args(monkeypatch):
    commands = []

    def run(argv, failure):
        commands.append(list(map(str, argv)))
        if "venv" in argv:
            argv[-1].mkdir(parents=True)

    monkeypatch.setattr(pypi, "output_of", run)
    places = set()
    for options in ("", "-DGGML_CUDA=ON"):
        monkeypatch.setenv("CMAKE_ARGS", options)
        places.add(pypi.interpreter("llama-cpp-python", "0.3.38"))
    assert (len(places), ["--no-cache-dir" in each for each in commands if "pip" in each]) == (2, [True, True])


def test_failed_installation_is_tried_once(cache):
    lay(cache, "llama.cpp-9222", "llama.cpp-9222-cpu_0")
    target, tries = resolve(Settings("llama.cpp@9222")), []

    def fail():
        tries.append(1)
        raise NotInstalled("no space")

    target.installable.fetch = fail
    for copy in (target, target.changed(repeat=3)):
        with pytest.raises(NoVerdict, match="no space"):
            copy.open()
    assert len(tries) == 1


WHEELS = ["2026.4.8672", "2026.4.8672.1", "2026.9.11063", "2026.10.11549", "2026.11.12000rc1"]


def offering(package, versions):
    return Package(package.name, package.kind, list, lambda: versions, Path, package.short)


@pytest.mark.parametrize(
    ("wanted", "version"),
    [
        ("latest", "2026.10.11549"),
        ("b11549", "2026.10.11549"),
        ("8672", "2026.4.8672.1"),
        ("2026.4.8672", "2026.4.8672"),
    ],
)
def test_version_is_named_in_full_or_by_its_build(wanted, version):
    assert offering(packages.XLLAMACPP, WHEELS).version(wanted) == version


def test_unknown_version_lists_the_nearest(monkeypatch):
    monkeypatch.setattr(packages, "XLLAMACPP", offering(packages.XLLAMACPP, WHEELS))
    llama_cpp = offering(packages.LLAMA_CPP, [str(build) for build in range(900, 1800, 100)])
    with pytest.raises(UsageError, match="nearest versions are 900, 1000, 1100, 1200, 1300, and the latest is 1700"):
        llama_cpp.version("1050")
    assert "Use the target xllamacpp@11549" in packages.elsewhere("11549")


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("llama-server@9222", "Did you mean 'llama.cpp'"),
        ("llama.cpp@", "llama.cpp@9222"),
        ("llama.cpp@master", "./llama.cpp@master"),
        ("ollama@../../x", "not a version of ollama"),
        ("ollama@'>=0.13'", "not a version of ollama"),
        ("xllamacpp@11549+cuda", "no variant"),
        ("./absent@HEAD", "./absent: no such folder"),
        ("llama.cpp==9222", "llama.cpp@VERSION"),
        ("hunter2pass@127.0.0.1:8080", "a URL starts"),
    ],
)
def test_wrong_name_says_what_to_write(target, words):
    with pytest.raises(UsageError, match=words) as error:
        resolve(Settings(target)).open()
    assert "hunter2" not in str(error.value)


def test_shipped_known_failures_go_by_the_engines_name():
    assert load_known("llama.cpp@9222") == load_known(GOLDEN / "known" / "llama.cpp-9222.toml")
    with pytest.raises(UsageError, match=r"It has those of .*llama\.cpp@9222"):
        load_known("llama.cpp@1")
    Path("llama.cpp@9222").touch()
    assert load_known("llama.cpp@9222").entries == ()
