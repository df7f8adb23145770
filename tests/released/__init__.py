"""What a release promised. c751d55/ holds files that this commit wrote: never write them again."""

import gzip
from pathlib import Path

SAMPLES = Path(__file__).with_name("c751d55")


def unpacked(name, folder):
    """A sample as a file in this folder."""
    packed = SAMPLES / f"{name}.gz"
    path = folder / name
    path.write_bytes(gzip.decompress(packed.read_bytes()) if packed.exists() else (SAMPLES / name).read_bytes())
    return path
