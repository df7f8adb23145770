"""Seeded pictures and sounds as parts of a message, and the logits that the NumPy pass gives after a picture."""

import base64
import io
import wave
from dataclasses import dataclass

import numpy as np

from sayback.errors import Failure, Harm
from sayback.exchange import Api, Request, Route
from sayback.models.miniatures import projector, reference
from sayback.models.miniatures.design import Array, random_bytes
from sayback.models.miniatures.spec import PICTURE_END, PICTURE_START
from sayback.probes.logit_readers import Forced, LogitRows, ids_of
from sayback.probes.logits import Logits

Part = dict[str, object]
_RATE, _NOTES, _SECONDS = 16_000, 2, 28
_FOLLOWING = "abc"
_PICTURE = (PICTURE_START, *[reference.SEEN] * projector.TOKENS, PICTURE_END)


def picture(label: str, width: int, height: int) -> Part:
    return _of_pixels(projector.picture(label, width, height))


def _of_pixels(pixels: Array) -> Part:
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


@dataclass(frozen=True)
class Picture:
    """Seeded tiles, which differ with the label."""

    label: str

    @property
    def pixels(self) -> Array:
        return projector.picture(self.label)


def show(logits: Logits, *parts: str | Picture, cached: bool = False) -> LogitRows:
    """The logits after a message of these parts, and after two more tokens."""
    chat = logits.plain.through(Api.OPENAI, Route.CHAT)
    plain = Forced(chat).request("", _FOLLOWING, cached=cached).fields
    fields = {name: value for name, value in plain.items() if name != "prompt"}
    fields |= {"logprobs": True, "top_logprobs": 20, "messages": [{"role": "user", "content": [*map(_part, parts)]}]}
    reply = logits.answer(chat, Request(Route.CHAT, fields))
    rows = Forced(chat).reading(reply, "", _FOLLOWING).rows
    layouts = {len(ids): ids for ids in _layouts(parts)}
    counted = reply.usage and reply.usage.prompt_tokens
    if not counted or counted not in layouts:
        raise Failure(expected=f"a prompt of {min(layouts)} tokens, and line breaks", observed=counted, harm=Harm.SHAPE)
    return LogitRows((*layouts[counted], *_FOLLOWING[:-1].encode()), rows, reply)


def expect_seen(logits: Logits, reading: LogitRows, *pictures: Picture) -> None:
    """Assert the logits of the NumPy pass, through the projector and then the model."""
    __tracebackhide__ = True
    seen = np.concatenate([projector.embedded(logits.design, picture.pixels) for picture in pictures])
    golden = reference.logits(logits.design, reading.ids, seen=seen)[reading.first :]
    logits.expect_rows([reading], [golden], "those of the NumPy pass")


def _part(part: str | Picture) -> Part:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return _of_pixels(part.pixels)


def _layouts(parts: tuple[str | Picture, ...]) -> list[list[int]]:
    """Engines join a message's parts with nothing, or with a line break."""
    layouts = []
    for between in (b"", b"\n"):
        ids = ids_of("")
        for number, part in enumerate(parts):
            ids += [*(between if number else b""), *(part.encode() if isinstance(part, str) else _PICTURE)]
        layouts.append(ids)
    return layouts
