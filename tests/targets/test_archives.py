"""Archives as targets, and upstream's releases, from a server on loopback."""

import json
import os
import platform
import sys
import tarfile
from pathlib import Path

import pytest

import engines
from command import sayback
from programs.github import packed, serving
from programs.llama_server import script
from sayback import Settings, UsageError
from sayback.errors import NotInstalled
from sayback.runner.sides import from_one_source, side_of
from sayback.system import EXE
from sayback.targets.install import archives, conda, packages, upstream
from sayback.targets.install.archives import Archive
from sayback.targets.install.upstream import Asset, Release, Upstream
from sayback.targets.resolve import resolve

KINDS = ("a.zip", "a.tar.gz", "a.tar.zst")
SERVER = f"llama-server{EXE}"
ONE = ("-k", "held_prefix_is_released_at_the_budget and chat-stream")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SAYBACK_CACHE", str(tmp_path / "the cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "the cache"


@pytest.fixture
def github(cache, monkeypatch):
    monkeypatch.setattr(conda, "_listed", lambda package, build, request: ["100"] if build == conda.CPU else [])
    monkeypatch.setattr(packages, "XLLAMACPP", packages.Package("xllamacpp", "", list, list, Path))
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    with serving() as github:
        monkeypatch.setenv("SAYBACK_GITHUB_API", f"{github.url}/api")
        yield github


def written(name, files):
    Path(name).write_bytes(packed(name, files))
    return name


def installed(target):
    return resolve(Settings(target)).installable.place()


@pytest.mark.parametrize("name", KINDS)
def test_program_and_libraries_are_found_inside(name, cache):
    files = {f"b1/bin/{SERVER}": b"x", "b1/lib/libllama.so": "libllama.so.0", "b1/lib/libllama.so.0": "libllama.so.0.1"}
    program = installed(
        f"llama-server:{written(name, files | {'b1/lib/libllama.so.0.1': b'y', 'b1/cudart64_12.dll': b''})}"
    )
    assert (program.is_relative_to(cache), os.access(program, os.X_OK)) == (True, True)
    assert (program.parents[1] / "lib/libllama.so").read_bytes() == b"y"
    assert archives.libraries_in(program.parents[1]) == ("cudart64", "llama")
    assert installed(f"llama-server:{written(name, {SERVER: b'another'})}").read_bytes() == b"another"


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    "files",
    [
        {"../out": b""},
        {"a/../../out": b""},
        {"..\\out": b""},
        {"C:out": b""},
        {"a": "../..", "a/out": b""},
        {"a": "/x"},
    ],
)
def test_path_that_leaves_the_folder_is_refused(name, files, cache):
    with pytest.raises(NotInstalled, match="leaves its folder"):
        installed(f"llama-server:{written(name, files)}")
    assert [path for path in cache.parent.rglob("*") if path.name == "out" or ".partial" in path.name] == []


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("kept", [0, 300, -4])
def test_archive_that_is_cut_short_is_refused_and_leaves_nothing(name, kept, cache):
    Path(name).write_bytes(packed(name, {SERVER: bytes(range(256)) * 99, "b": os.urandom(999)})[:kept])
    with pytest.raises(NotInstalled, match="cut short"):
        installed(f"llama-server:{name}")
    assert [path for path in cache.glob("archives/*") if path.is_dir()] == []


@pytest.mark.parametrize("name", KINDS)
def test_size_is_bounded(name, cache, monkeypatch):
    monkeypatch.setattr(archives, "MOST_UNPACKED", 1000)
    with pytest.raises(NotInstalled, match="unpacks to more than"):
        installed(f"llama-server:{written(name, {'a': bytes(600), 'b': bytes(600)})}")


def test_metadata_of_macos_and_a_packagers_hash_make_no_other_library(cache):
    names = ("b/libllama.so", "b/libgomp-a34b3233.so.1", "b/._libllama.so", "._b", "__MACOSX/b/._libllama.so")
    folder = archives.unpacked(Archive(written("a.zip", dict.fromkeys(names, b""))))
    assert (archives.libraries_in(folder), (folder / "libllama.so").exists()) == (("gomp", "llama"), True)


def test_other_mistakes_are_named(cache):
    with pytest.raises(UsageError, match=r"absent\.zip: no such file"):
        installed("llama-server:absent.zip")
    with pytest.raises(NotInstalled, match="holds no llama-server"):
        installed(f"llama-server:{written('a.zip', {'README': b''})}")
    with pytest.raises(NotInstalled, match="wrong digest"):
        installed(f"llama-server:a.zip#sha256={'0' * 64}")
    with pytest.raises(UsageError, match="64 hexadecimal digits"):
        installed("llama-server:a.zip#sha256=")
    with pytest.raises(UsageError, match=r"key=\*\*\*: an archive's name ends in"):
        archives.named_by("http://127.0.0.1/a.tar.xz?key=hunter2")


def test_url_is_fetched_again_unless_it_has_a_digest(github):
    for content in (b"first", b"second"):
        github.publish("b1", {"a.zip": packed("a.zip", {SERVER: content})})
        assert installed(f"llama-server:{github.url}/download/b1/a.zip?key=hunter2").read_bytes() == content
    github.asked.clear()
    pinned = Archive(f"{github.url}/download/b1/a.zip", github.releases[0]["assets"][0]["digest"][7:])
    assert ((archives.unpacked(pinned) / SERVER).read_bytes(), github.asked) == (b"second", [])
    with pytest.raises(NotInstalled, match="HTTP 404") as error:
        installed(f"llama-server:{github.url}/absent.zip?key=hunter2")
    assert "hunter2" not in str(error.value)


NEW = """macos-arm64.tar.gz ubuntu-x64.tar.gz ubuntu-arm64.tar.gz ubuntu-vulkan-x64.tar.gz ubuntu-rocm-7.2-x64.tar.gz
ubuntu-openvino-2026.0-x64.tar.gz ubuntu-cuda-13.4-x64.tar.gz ubuntu-cuda-12.8-x64.tar.gz
win-cpu-x64.zip win-cpu-arm64.zip win-cuda-12.4-x64.zip win-cuda-13.3-x64.zip win-hip-radeon-x64.zip"""
OLD = "ubuntu-x64.zip win-noavx-x64.zip win-avx2-x64.zip win-cuda-cu11.7-x64.zip win-cuda-cu12.4-x64.zip"
RUNTIMES = """cudart-llama-bin-win-cuda-12.4-x64.zip cudart-llama-bin-win-cuda-13.3-x64.zip
cudart-llama-bin-win-cu12.4-x64.zip cudart-llama-b1-bin-ubuntu-cuda-12.8-x64.tar.gz"""


@pytest.mark.parametrize(
    ("names", "machine", "variant", "wanted"),
    [
        (NEW, "linux x86_64", "", ["ubuntu-x64.tar.gz"]),
        (NEW, "linux aarch64", "", ["ubuntu-arm64.tar.gz"]),
        (NEW, "darwin arm64", "", ["macos-arm64.tar.gz"]),
        (NEW, "win32 AMD64", "", ["win-cpu-x64.zip"]),
        (NEW, "linux x86_64", "vulkan", ["ubuntu-vulkan-x64.tar.gz"]),
        (NEW, "linux x86_64", "rocm", ["ubuntu-rocm-7.2-x64.tar.gz"]),
        (NEW, "win32 AMD64", "rocm", ["win-hip-radeon-x64.zip"]),
        (NEW, "linux x86_64", "cuda", ["ubuntu-cuda-12.8-x64.tar.gz"] * 2),
        (NEW, "win32 AMD64", "cuda13", ["win-cuda-13.3-x64.zip"] * 2),
        (NEW, "darwin arm64", "cuda", []),
        (NEW, "linux x86_64", "cuda13", []),  # its runtime is missing
        (OLD, "win32 AMD64", "", ["win-avx2-x64.zip"]),
        (OLD, "win32 AMD64", "cuda", ["win-cuda-cu12.4-x64.zip", "12.4-x64.zip"]),
    ],
)
def test_assets_fit_the_machine(names, machine, variant, wanted, monkeypatch):
    names = [*(f"llama-b1-bin-{name}" for name in names.split()), *RUNTIMES.split()]
    monkeypatch.setattr(platform, "machine", lambda: machine.split()[1])
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", machine.split()[0])
        found = Upstream("llama.cpp", "llama-server", variant)._fitting(
            Release("b1", [Asset(each, "") for each in names])
        )
    assert [asset.name.endswith(end) for asset, end in zip(found, wanted, strict=True)] == [True] * len(wanted)


def for_every_system(tag, files, back_end=""):
    names = [f"ubuntu{back_end}-x64.tar.gz", f"macos{back_end}-x64.tar.gz", f"win{back_end or '-cpu'}-x64.zip"]
    inside = {f"llama-{tag}/{path}": content for path, content in files.items()}
    return {f"llama-{tag}-bin-{name}": packed(name, inside) for name in names}


def publish(github, *builds):
    for build in builds:
        github.publish(f"b{build}", for_every_system(f"b{build}", {SERVER: b"%d" % build}))


def test_release_comes_from_upstream_where_conda_forge_has_none(github):
    publish(github, 100, 200, 300)
    github.publish("v0.7.0", {"nightly-tag.txt": b"b200\n"})
    for build in range(301, 325):  # more than a page of them, none with its assets yet
        github.publish(f"b{build}", {})
    assert resolve(Settings("llama.cpp@100")).installable.source == "conda-forge"
    assert [installed(f"llama.cpp@{each}").read_bytes() for each in ("v0.7.0", "latest")] == [b"200", b"300"]
    github.left = 0
    assert [str(resolve(Settings(f"llama.cpp@{each}"))) for each in ("0.7.0", "b300")] == [
        "llama.cpp 200",
        "llama.cpp 300",
    ]
    assert str(resolve(Settings("llama.cpp@latest"))) == "llama.cpp 100"
    with pytest.raises(NotInstalled, match=r"limit on requests is spent, for 10 min"):
        installed("llama.cpp@301")
    github.left = 9
    with pytest.raises(NotInstalled, match="has no CPU build"):
        installed("llama.cpp@301")
    with pytest.raises(UsageError, match=r"there is no llama\.cpp 999"):
        installed("llama.cpp@999")


def test_runtime_lies_beside_the_program_and_headers_come_from_the_source(github):
    runtime = for_every_system("b200", {"cudart.dll": b""}, "-cuda-12.8")
    build = for_every_system("b200", {SERVER: b"", "llama.dll": b""}, "-cuda-12.8")
    github.publish("b200", build | {f"cudart-{name}": data for name, data in runtime.items()})
    github.files["/storage/b200/source"] = packed("a.tgz", dict.fromkeys(["x/include/llama.h", "x/src/other.h"], b""))
    assert (installed("llama.cpp@200+cuda").parent / "cudart.dll").exists()
    assert [path.name for path in installed("libllama@200+cuda").glob("include/*")] == ["llama.h"]


def test_ollama_comes_with_its_rocm_libraries(github):
    stems = ["ollama-linux-amd64{}.tar.zst", "ollama-windows-amd64{}.zip", "ollama-darwin{}.tgz"]
    parts = {"": {f"bin/ollama{EXE}": b"", "lib/a.dll": b""}, "-rocm": {"lib/rocm/b.dll": b""}}
    github.publish("v0.40.0", {stem.format(end): packed(stem, files) for stem in stems for end, files in parts.items()})
    github.publish("v0.41.0-rc1", {stem.format(""): b"" for stem in stems}, prerelease=True)
    engine = resolve(Settings("ollama@latest+rocm")).installable
    assert (engine.place().stem, engine.label, engine.libraries) == ("ollama", "ollama 0.40.0+rocm", ("a", "b"))


def test_wrong_digest_of_a_release_is_refused(github):
    publish(github, 200)
    github.files = dict.fromkeys(github.files, b"other")
    with pytest.raises(NotInstalled, match="wrong digest"):
        installed("llama.cpp@200")


@pytest.mark.parametrize("is_for_it", [True, False])
def test_token_goes_only_to_its_own_api(is_for_it, github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "ghs_hunter2hunter2")
    monkeypatch.setenv("GITHUB_API_URL", f"{github.url}/{'api' if is_for_it else 'company'}")
    publish(github, 200)
    installed("llama.cpp@200")
    assert {path.split("/")[1] for path, token in github.asked if token} == ({"api"} if is_for_it else set())


def test_both_sides_come_from_one_source_where_they_can(github):
    def sources():
        sides = from_one_source([side_of(Settings(f"llama.cpp@{build}")) for build in (100, 200)])
        return [side.target.installable.source for side in sides]

    publish(github, 200)
    assert sources() == ["conda-forge", upstream.SOURCE]
    publish(github, 100)
    assert sources() == [upstream.SOURCE] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="only there do conda-forge's usual builds hold Vulkan")
def test_side_that_moves_to_upstream_keeps_its_gpu(github, monkeypatch):
    monkeypatch.setattr(conda, "_listed", lambda package, build, request: ["9000"] if build == conda.CPU else [])
    for tag in ("b9000", "b9001"):
        github.publish(tag, for_every_system(tag, {SERVER: b""}) | for_every_system(tag, {SERVER: b""}, "-vulkan"))
    sides = [side_of(Settings(f"llama.cpp@{build} --device Vulkan0")) for build in (9000, 9001)]
    assert [side.target.installable.version for side in from_one_source(sides)] == ["9000+vulkan", "9001+vulkan"]


@pytest.mark.slow
@pytest.mark.parametrize("program", [script().encode(), b"#!/bin/sh\nexit 127\n"], ids=["starts", "does-not"])
def test_library_that_is_gone_is_a_regression(program, cache):
    old = written("old.zip", {SERVER: script().encode(), "libllama.so.1": b"", "libggml-cuda.so": b""})
    new = written("new.tar.gz", {SERVER: program, "libllama.so.2": b""})
    done = sayback("gate", f"llama-server:{old}", f"llama-server:{new}", *ONE)
    assert (done.returncode, "lacks what OLD's has: ggml-cuda" in " ".join(done.output.split())) == (1, True), (
        done.output
    )


@pytest.mark.heavy
@pytest.mark.engine
def test_archives_of_real_builds_gate_as_those_builds_do(tmp_path):
    selection = ("--suite", "structured", "-k", "json_mode or schema and chat-stream", "--fresh")
    programs = {build: Path(engines.llama_server(build).partition(":")[2]) for build in (7880, 9222)}
    for build, program in programs.items():
        with tarfile.open(tmp_path / f"{build}.tar.gz", "w:gz", compresslevel=1) as archive:
            for path in (
                program,
                *program.parent.glob("libggml*"),
                *program.parents[1].glob("lib/lib[lgm][lgt][amm]*"),
            ):
                archive.add(path, f"llama-b{build}/{path.name}")
    # What the system would supply stays outside them.
    shared = [f" LD_LIBRARY_PATH={program.parents[1] / 'lib'} --device none" for program in programs.values()]
    with serving() as github:
        github.files["/9222.tar.gz"] = (tmp_path / "9222.tar.gz").read_bytes()
        packed_sides = [
            f"llama-server:{tmp_path}/7880.tar.gz{shared[0]}",
            f"llama-server:{github.url}/9222.tar.gz{shared[1]}",
        ]
        found = []
        for sides in (packed_sides, ["llama.cpp@7880", "llama.cpp@9222"]):
            assert sayback("gate", *sides, *selection, "--json", tmp_path / "gate.json").returncode == 1
            found.append([each["id"] for each in json.loads((tmp_path / "gate.json").read_text())["regressions"]])
    assert found[0] == found[1] != []
