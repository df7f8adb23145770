"""How this machine reaches conda-forge, as the settings of conda, mamba and micromamba have it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import yaml

from sayback.errors import UsageError
from sayback.files import read_text
from sayback.redaction import keep_secret, public_name

CHANNEL = "conda-forge"
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_YES, _NO = ("true", "yes", "on", "1", "truststore"), ("false", "no", "off", "0")
_ROOTS = ("CONDA_ROOT", "MAMBA_ROOT_PREFIX")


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
