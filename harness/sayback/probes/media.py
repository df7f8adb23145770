"""Seeded pictures and sounds, as parts of a message."""

import base64
import io
import wave

import numpy as np

from sayback.models.miniatures import projector
from sayback.models.miniatures.design import Array, random_bytes

Part = dict[str, object]
_RATE, _NOTES, _SECONDS = 16_000, 2, 28


def picture(label: str, width: int, height: int) -> Part:
    return of_pixels(projector.picture(label, width, height))


def of_pixels(pixels: Array) -> Part:
    return {"type": "image_url", "image_url": {"url": projector.data_url(pixels)}}


def sound(label: str) -> Part:
    """Tones at the rate that needs no resampling. Engines pad a sound to 30 seconds, so it nearly fills them."""
    pitches = (200 + 25.0 * random_bytes(label, _NOTES)).repeat(_SECONDS * _RATE // _NOTES)
    samples = 12_000 * np.sin(2 * np.pi * pitches.cumsum() / _RATE)
    data = io.BytesIO()
    with wave.open(data, "wb") as file:
        file.setparams((1, 2, _RATE, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return {"type": "input_audio", "input_audio": {"data": base64.b64encode(data.getvalue()).decode(), "format": "wav"}}
