"""The models in the user's Ollama store, which is only read."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayback.errors import Declined, UsageError
from sayback.files import read_json, read_text
from sayback.models.deployment import Deployment

_OLLAMA_NAME = re.compile(r"(?:(?:([\w][\w.:-]*)/)?([\w][\w.-]*)/)?([\w][\w.-]*)(?::([\w][\w.-]*))?")
_LAYER = "application/vnd.ollama.image."
_OF_THE_SERVICE = Path("/usr/share/ollama/.ollama/models")


@dataclass(frozen=True)
class OllamaRecipe:
    """What a Modelfile says of how to build a prompt and read a reply."""

    template: str = ""  # in Go's template language
    renderer: str = ""
    parser: str = ""
    stops: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.:-]*", self.renderer + self.parser):
            raise ValueError("a renderer and a parser are one word each")

    def modelfile_lines(self) -> list[str]:
        if any('"""' in text or text.endswith('"') for text in (self.template, *self.stops)):
            raise Declined("a Modelfile cannot quote this model's template or its stop strings")
        words = {"RENDERER": self.renderer, "PARSER": self.parser}
        lines = [f"{key} {word}" for key, word in words.items() if word]
        if self.template:
            lines.append(f'TEMPLATE """{self.template}"""')
        return [*lines, *(f'PARAMETER stop """{stop}"""' for stop in self.stops)]


def stores() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [Path(chosen).expanduser()]
    return [Path.home() / ".ollama" / "models", _OF_THE_SERVICE]


def stored_model(name: str) -> tuple[Path, OllamaRecipe, Deployment] | None:
    """The GGUF file, the recipe and the deployment of a model such as `qwen3:8b`, if a store has it."""
    parts = _OLLAMA_NAME.fullmatch(name)
    if not parts:
        return None
    place = [glob.escape(parts[1] or "") or "*", parts[2] or "library", parts[3], parts[4] or "latest"]
    for store in stores():
        if os.access(store, os.R_OK | os.X_OK) and (found := sorted(store.glob("/".join(["manifests", *place])))):
            try:
                return _read_manifest(store, read_json(found[0]))
            except (LookupError, TypeError, AttributeError, ValueError):
                raise UsageError(f"{found[0]}: this is not the manifest of a GGUF model") from None
    return None


def _read_manifest(store: Path, manifest: Any) -> tuple[Path, OllamaRecipe, Deployment]:
    def blob(layer: Any) -> Path:
        if not re.fullmatch(r"sha256:[0-9a-f]{64}", layer["digest"]):
            raise LookupError
        return store / "blobs" / str(layer["digest"]).replace(":", "-")

    layers = {layer["mediaType"].removeprefix(_LAYER): blob(layer) for layer in reversed(manifest["layers"])}
    config = read_json(blob(manifest["config"]))
    parameters = read_json(layers["params"]) if "params" in layers else {}
    recipe = OllamaRecipe(
        template=read_text(layers["template"]) if "template" in layers else "",
        renderer=config.get("renderer", ""),
        parser=config.get("parser", ""),
        stops=tuple(map(str, parameters.get("stop") or ())),
    )
    context = int(parameters.get("num_ctx") or 0)
    deployment = Deployment(projector=layers.get("projector"), adapter=layers.get("adapter"), context=max(context, 0))
    return layers["model"], recipe, deployment
