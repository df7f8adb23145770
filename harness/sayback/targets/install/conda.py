"""Packages from conda-forge, with no conda. The channel is reached as the settings of conda and mamba have it."""

import json
import os
import re
import shutil
import sys
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import yaml

from sayback.errors import NotInstalled, UsageError
from sayback.files import read_text
from sayback.paths import cache_folder
from sayback.redaction import keep_secret, public_name
from sayback.targets.install.cache import call, digest, ensure

CPU = "cpu*"
_PROGRAM = Path(__file__).with_name("rattler_program.py")
_NETWORK = "Behind a mirror or a proxy, sayback follows .condarc, pixi's config.toml, HTTPS_PROXY and SSL_CERT_FILE."

CHANNEL = "conda-forge"
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_YES, _NO = ("true", "yes", "on", "1", "truststore"), ("false", "no", "off", "0")
_ROOTS = ("CONDA_ROOT", "MAMBA_ROOT_PREFIX")


@dataclass(frozen=True)
class PackageRecord:
    """What a conda environment says of one of its packages."""

    version: str
    build: str

    @property
    def is_cpu_build(self) -> bool:
        """Such a build may hold the Vulkan or the Metal back end all the same, and then uses it by default."""
        return fnmatchcase(self.build, CPU)


def record_in(prefix: Path, package: str) -> PackageRecord | None:
    for path in prefix.glob(f"conda-meta/{package}-[0-9]*-*.json"):
        _, version, build = path.stem.rsplit("-", 2)
        return PackageRecord(version, build)
    return None


def record_of(program: str, package: str) -> PackageRecord | None:
    """If the program lies in a conda environment. Its version is to be believed, where `--version` can say "1"."""
    prefix = Path(program).resolve().parent.parent
    return record_in(prefix.parent if prefix.name == "Library" else prefix, package)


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
    return {**asdict(access()), "cache": str(cache_folder() / "conda")}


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


@dataclass(frozen=True)
class Access:
    channel: str = CHANNEL  # its name, or a mirror's URL
    proxies: dict[str, str] = field(default_factory=dict)  # by scheme
    verify: bool = True
    certificates: str = ""  # a file or a folder of the authorities to trust


@dataclass
class _Keys:
    """The keys that bear on it. A file may give any of them as null."""

    mirrored_channels: dict[str, list[str]] | None = None
    custom_channels: dict[str, str] | None = None
    channel_alias: str | None = None
    channels: list[str] | None = None
    proxy_servers: dict[str, str] | None = None
    ssl_verify: bool | str | None = None


def access() -> Access:
    values: dict[str, Any] = {}
    for path in _files():
        values |= {key: value for key, value in vars(_read(path)).items() if value is not None}
    for key in ("channel_alias", "ssl_verify"):
        if value := os.environ.get(f"CONDA_{key.upper()}") or os.environ.get(f"MAMBA_{key.upper()}"):
            values[key] = value
    keys = _Keys(**values)
    channel, proxies = os.path.expandvars(_channel(keys)), keys.proxy_servers or {}
    for url in (channel, *proxies.values()):
        public_name(url)  # a login in it becomes a secret
    for token in re.findall(r"/t/([^/]+)", channel):
        keep_secret(token)
    if str(keys.ssl_verify).lower() in _NO:
        return Access(channel, proxies, verify=False)
    return Access(channel, proxies, certificates=_certificates(keys.ssl_verify))


def _certificates(ssl_verify: bool | str | None) -> str:
    if isinstance(ssl_verify, str) and ssl_verify.lower() not in _YES:
        path = Path(ssl_verify).expanduser()
        if not path.exists():
            raise UsageError(f"{path}: no such file", "Conda's setting ssl_verify names it.")
        return str(path)
    return next(filter(None, map(os.environ.get, CERTIFICATE_VARIABLES)), "")


def _channel(keys: _Keys) -> str:
    if mirrors := (keys.mirrored_channels or {}).get(CHANNEL):
        return mirrors[0]
    if base := (keys.custom_channels or {}).get(CHANNEL) or keys.channel_alias:
        return f"{base.rstrip('/')}/{CHANNEL}"
    return next((url for url in keys.channels or () if url.rstrip("/").endswith(f"/{CHANNEL}")), CHANNEL)


def _files() -> list[Path]:
    """A later file wins over an earlier one."""
    home = Path.home()
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    roots = [Path(os.environ[name]) for name in _ROOTS if os.environ.get(name)]
    if program := os.environ.get("CONDA_EXE"):
        roots.append(Path(program).parent.parent)
    folders = [Path("/etc/conda"), *roots, config / "conda", config / "mamba", home / ".conda", home]
    paths = [folder / name for folder in folders for name in (".condarc", "condarc", ".mambarc")]
    paths += [Path(os.environ[name]).expanduser() for name in ("CONDARC", "MAMBARC") if os.environ.get(name)]
    return [path for path in paths if os.access(path, os.R_OK) and path.is_file()]


def _read(path: Path) -> _Keys:
    try:
        return msgspec.convert(yaml.safe_load(read_text(path)) or {}, _Keys)
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a login
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{path}, line {line}: not YAML: {error.problem}") from None
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: not usable as conda's settings: {error}") from None
