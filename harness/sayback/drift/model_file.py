"""What has to be known about a user's own GGUF file."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from gguf import GGML_QUANT_SIZES, GGUFReader

from sayback.errors import UsageError
from sayback.text import clipped

_LARGEST_CONTEXT = 4096  # by default: an encoder takes a text in one batch, whose memory grows with its square


@dataclass(frozen=True)
class ModelFile:
    path: Path
    context: int
    sha256: str
    quantized: bool = False


def model_file(name: str, context: int | None) -> ModelFile:
    """With a `context`, the file may be newer than the gguf package."""
    if not name:
        raise UsageError("this target needs the model's file", "Give its GGUF file with --model.")
    path = Path(name).expanduser().absolute()
    sha256 = _sha256(path)
    try:
        reader = GGUFReader(path)
        declared = reader.fields[f"{reader.fields['general.architecture'].contents()}.context_length"].contents()
        quantized = any(GGML_QUANT_SIZES[tensor.tensor_type][0] > 1 for tensor in reader.tensors)
        return ModelFile(path, context or min(int(declared), _LARGEST_CONTEXT), sha256, quantized)
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        if context:
            return ModelFile(path, context, sha256)
        hint = "If the file is whole, give its context length with --context."
        raise UsageError(f"{path}: this GGUF file cannot be read: {clipped(str(error), 100)}", hint) from None


def _sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            if (magic := file.read(4)) != b"GGUF":
                raise UsageError(f"{path}: this is not a GGUF file")
            digest = hashlib.sha256(magic)
            while block := file.read(2**20):
                digest.update(block)
    except (OSError, ValueError) as error:
        hint = "For an engine that sayback starts, --model is a GGUF file."
        raise UsageError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}", hint) from None
    return digest.hexdigest()
