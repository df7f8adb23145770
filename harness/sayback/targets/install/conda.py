"""Packages from conda-forge, with no conda."""

import json
import os
import shutil
import sys
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from sayback.errors import NotInstalled
from sayback.paths import cache_folder
from sayback.redaction import public_name
from sayback.targets.install import condarc
from sayback.targets.install.cache import call, digest, ensure

CPU = "cpu*"
_PROGRAM = Path(__file__).with_name("rattler_program.py")
_NETWORK = "Behind a mirror or a proxy, sayback follows .condarc, pixi's config.toml, HTTPS_PROXY and SSL_CERT_FILE."


@dataclass(frozen=True)
class Record:
    """What a conda environment says of one of its packages."""

    version: str
    build: str

    @property
    def is_cpu_build(self) -> bool:
        """Such a build may hold the Vulkan or the Metal back end all the same, and then uses it by default."""
        return fnmatchcase(self.build, CPU)


def record_in(prefix: Path, package: str) -> Record | None:
    for path in prefix.glob(f"conda-meta/{package}-[0-9]*-*.json"):
        _, version, build = path.stem.rsplit("-", 2)
        return Record(version, build)
    return None


def record_of(program: str, package: str) -> Record | None:
    """If the program lies in a conda environment. Its version is to be believed, where `--version` can say "1"."""
    return record_in(Path(program).resolve().parent.parent, package)


def cached(package: str, build: str = CPU) -> list[str]:
    records = (record_in(prefix, package) for prefix in cache_folder().glob(f"{package}-[0-9]*"))
    return [each.version for each in records if each and _holds(_prefix(package, each.version, build), package, build)]


def offered(package: str, build: str = CPU) -> list[str]:
    """The versions that there are for this platform."""
    return _listed(package, build, json.dumps(_request()))


def environment(package: str, version: str, build: str = CPU) -> Path:
    """The environment that holds a package at this version, from a build whose name matches `build`."""
    prefix, what = _prefix(package, version, build), f"{package} {version}"

    def install() -> None:
        staging = prefix.with_name(f".{prefix.name}.partial")
        shutil.rmtree(staging, ignore_errors=True)
        wanted = {"spec": f"{package} =={version} {build}", "prefix": str(prefix), "staging": str(staging)}
        _ask(_request() | wanted, f"cannot install {what}")
        shutil.rmtree(prefix, ignore_errors=True)
        staging.rename(prefix)

    ensure(prefix, what, lambda: _holds(prefix, package, build), install)
    return prefix


def _prefix(package: str, version: str, build: str) -> Path:
    """The plain name is the CPU build's, unless another build already has it."""
    plain = cache_folder() / f"{package}-{version}"
    if _holds(plain, package, build) or (build == CPU and not record_in(plain, package)):
        return plain
    return plain.with_name(f"{plain.name}-{digest(build)}")


def _holds(prefix: Path, package: str, build: str) -> bool:
    record = record_in(prefix, package)
    return bool(record and fnmatchcase(record.build, build))


@cache
def _listed(package: str, build: str, request: str) -> list[str]:
    answer = _ask(json.loads(request) | {"spec": f"{package} * {build}"}, f"cannot list the versions of {package}")
    return list(answer["versions"])


def _request() -> dict[str, Any]:
    return {**asdict(condarc.access()), "cache": str(cache_folder() / "conda")}


def _ask(request: dict[str, Any], failure: str) -> dict[str, Any]:
    env = dict(os.environ)
    if request["certificates"]:
        env["SSL_CERT_DIR" if Path(request["certificates"]).is_dir() else "SSL_CERT_FILE"] = request["certificates"]
    done = call([sys.executable, _PROGRAM], given=json.dumps(request), stderr=None, env=env)
    if done.returncode:
        raise NotInstalled(failure, "The installer's output is above.")
    answer: dict[str, Any] = json.loads(done.stdout)
    if "error" in answer:
        raise NotInstalled(failure, f"{public_name(answer['error'].strip())}\n{_NETWORK}")
    return answer
