"""Twins' files, kept in the cache by their fingerprints."""

import os
import secrets
from pathlib import Path

from sayback.models.catalogue import Model, model_of
from sayback.models.twin.spec import TwinSpec
from sayback.targets import reaper
from sayback.targets.install.cache import cache_folder


def cached_path(name: str, fingerprint: str) -> Path:
    return cache_folder() / "twins" / fingerprint / f"{name}.gguf"


def cached(spec: TwinSpec) -> Model:
    """Where the cache cannot be written, the file lasts for this run."""
    path = cached_path(spec.name, spec.fingerprint)
    if not os.access(path, os.R_OK):
        try:
            _write(spec, path)
        except OSError:
            path = reaper.scratch() / path.name
            _write(spec, path)
    return model_of(spec, path)


def _write(spec: TwinSpec, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        spec.write(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
