"""What has to be known about a user's own GGUF file."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from sayback.errors import UsageError
from sayback.models.gguf_header import read_header

_LARGEST_CONTEXT = 4096  # by default: an encoder takes a text in one batch, whose memory grows with its square


@dataclass(frozen=True)
class ModelFile:
    path: Path
    context: int
    sha256: str
    quantized: bool = False


def model_file(name: str, context: int | None) -> ModelFile:
    if not name:
        raise UsageError("this target needs the model's file", "Give its GGUF file with --model.")
    path = Path(name).expanduser().absolute()
    try:
        header = read_header(path)
    except UsageError as error:
        hint = "For an engine that sayback starts, --model is a GGUF file."
        raise UsageError(error.message, error.hint or hint) from None
    if not context and not header.context:
        raise UsageError(f"{path}: it does not state its context length", "Give that with --context.")
    quantized = any(tensor.quantized for tensor in header.tensors)
    return ModelFile(path, context or min(header.context, _LARGEST_CONTEXT), _sha256(path), quantized)


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
