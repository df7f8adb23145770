"""What was measured on real weights or a derived miniature. It means little alone: a gate holds it against OLD's."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sayback.c_interface.declarations import Declarations, Interface

Odds = Mapping[str, float]  # the logprobs of the likeliest next tokens
Kind = Literal[
    "prompt", "odds", "vectors", "reply", "cost", "cache", "device", "logits", "replay", "interface", "binding", "state"
]
PARTIAL = "\0"  # starts the name of a token that is no whole text
NOTHING_IN_COMMON = 2.0
MARGIN = 2.5  # times the noise
MOST_FAULTS = 3  # of a replay. Each costs a start of the engine, or a whole time limit
UNSENT = f"comes after {MOST_FAULTS} crashes or hangs"
_MOST_NOISE = 3  # times the floor. A broken engine is noisy too, and must not widen its own limit without bound


@dataclass(frozen=True)
class Replayed:
    """What became of one of the user's requests. It holds no word of theirs."""

    line: int
    skipped: str = ""  # why it was not sent
    problem: str = ""  # why it was not served, such as "HTTP 400"
    is_error: bool = False  # and that was no refusal
    fault: str = ""  # "crash" or "hang"
    prompt: str = ""  # a hash, if the engine shows it
    tokens: int | None = None  # of the prompt
    path: tuple[str, ...] = ()  # a hash of each token of the reply, if the engine gives logprobs
    odds: tuple[Odds, ...] = ()  # at the first of those
    calls: str = ""  # a hash, if there are any
    is_whole: bool = False  # the reply was not cut at its limit


@dataclass(frozen=True)
class Measurement:
    kind: Kind
    subject: str = ""  # a hash of the texts, or the name of a cost. Only measurements of one subject are compared
    text: str = ""  # a prompt as the engine shows it, or a greedy reply
    tokens: int | None = None  # of a prompt
    odds: tuple[Odds, ...] = ()  # after each prefix of the texts. Empty where the engine gave none
    vectors: tuple[tuple[float, ...], ...] = ()  # empty for a text that does not fit
    noise: float = 0.0  # how far these odds or vectors are from those of the same texts, batched in another way
    floor: float = 0.0  # the noise that sound builds show between them, even where each is exact in itself
    samples: tuple[float, ...] = ()  # a cost in each round, or the distance of cached from fresh odds
    alternation: str = ""  # the same on both sides, if their rounds took turns
    tolerance: float = 0.0  # by how much a cost may grow, such as 0.2
    texts: tuple[int, ...] = ()  # the number of the text of each of the odds or vectors
    too_long: tuple[int, ...] = ()  # the numbers of the texts that do not fit the context
    lines: tuple[Replayed, ...] = ()
    cpu: tuple[float, ...] = ()  # beside each of the samples of a cost, the same in the engine's CPU time
    interface: Interface | None = None  # the part of a library's that `subject` names
    binding: Declarations | None = None  # the user's, if one was given
    state: str = ""  # a saved state, packed
    restored: str = ""  # a hash of the state that this side went on from

    @property
    def limit(self) -> float:
        return MARGIN * min(max(self.floor, self.noise), _MOST_NOISE * self.floor)


@dataclass(frozen=True)
class Caveat:
    """What a check returns to limit its pass. It stands in the model's row."""

    text: str


def distance(one: Odds, other: Odds) -> float:
    """The root mean square of the differences of the logprobs.

    A shift of them all is taken out and counts half, since the noise of the likeliest token alone brings one.
    A token that one list lacks is at best as likely there as that list's last, and counts for that much.
    """
    shared = [one[token] - other[token] for token in one if token in other]
    if len(shared) < max(min(len(one), len(other)) / 3, 2):
        return NOTHING_IN_COMMON
    shift = statistics.fmean(shared)
    errors = [difference - shift for difference in shared]
    errors += [*_falls(one, other, shift), *_falls(other, one, -shift)]
    return max(math.sqrt(statistics.fmean(error**2 for error in errors)), abs(shift) / 2)


def _falls(one: Odds, other: Odds, shift: float) -> list[float]:
    """How far at least each token has fallen that has left the list. Not every engine names partial characters."""
    names_partial = any(token.startswith(PARTIAL) for token in other)
    gone = [token for token in one if token not in other and (names_partial or not token.startswith(PARTIAL))]
    falls = [one[token] - shift - min(other.values()) for token in gone]
    return [fall for fall in falls if fall > 0]
