"""What is stored of each shipped miniature, so that neither its file nor the NumPy pass can drift unseen."""

import json
import tempfile
from pathlib import Path
from typing import Any

from sayback.files import sha256_of
from sayback.models.miniatures import reference, table
from sayback.models.miniatures.design import BOS
from sayback.models.miniatures.spec import MiniatureSpec
from sayback.paths import GOLDEN

PATH = GOLDEN / "miniatures.json"
TEXT = "TheQuickBrownFoxJumpsOverTheLazyDog"
_LISTED = slice(ord("a"), ord("a") + 16)


def entry(spec: MiniatureSpec) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        spec.write(Path(folder, "model.gguf"))
        digest = sha256_of(Path(folder, "model.gguf"))
    logits = reference.logits(spec.design, [BOS, *TEXT.encode()])[-1, _LISTED]
    about = {"model": spec.name, "fingerprint": spec.fingerprint, "sha256": digest, "source": "numpy"}
    return about | {"logits": (logits.round(4) + 0.0).tolist()}


def render() -> str:
    """The file's text, with one model a line."""
    about = f"The logits of the tokens a to p after BOS and {TEXT}"
    rows = ",\n".join(json.dumps(entry(spec)) for spec in table.shipped().values())
    return f'{{"about": {json.dumps(about)},\n"models": [\n{rows}\n]}}\n'


if __name__ == "__main__":
    PATH.write_text(render(), encoding="utf-8")
