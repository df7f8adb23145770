"""Twins' files, kept in the cache by their fingerprints."""

import os
from pathlib import Path

from sayback.errors import UsageError
from sayback.files import replacing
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
            with replacing(path) as draft:
                spec.write(draft)
        except UsageError:
            path = reaper.scratch() / path.name
            spec.write(path)
    return model_of(spec, path)
