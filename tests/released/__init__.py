"""What releases promised. Each folder holds files that the commit of its name wrote: never write them again.

In the reports of 123591e/, the path of the engines' cache was replaced by `/cache`. Their models are our own: the
template and the folder of small_models.py, `mini-llama` as weights.gguf, and an encoder as vectors.gguf.
"""

import gzip
from pathlib import Path

SAMPLES = Path(__file__).with_name("c751d55")


def unpacked(name, folder):
    """A sample as a file in this folder."""
    packed = SAMPLES / f"{name}.gz"
    path = folder / name
    path.write_bytes(gzip.decompress(packed.read_bytes()) if packed.exists() else (SAMPLES / name).read_bytes())
    return path
