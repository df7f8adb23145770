"""The hand-made weights of the two decoders: one layer, one attention head, an idle feed-forward block.

The residual stream has 64 lanes. Lane PIN holds one huge value, so every RMSNorm divides by the same number and the
other lanes pass through unchanged. That makes the whole model linear, apart from the softmax in attention.

      position t - 255                                position t
    +------------------+       attention       +-------------------+      output
    | PLAYS: +-1 code  | --------------------> | HEARD: that code  | ---> matrix ---> token t + 1
    | of a token id    |  RoPE peaks 255 back  |                   |  scores the match of each id's code
    +------------------+                       +-------------------+

Every token has the same key, and the query is that key turned back by 255 steps of RoPE, so the score peaks at that
one distance, 26 nats above its neighbours. The token whose code was heard gets the logit WINNER, the runner-up 25 less,
and every other at least 50 less. The dice cue plays no code but a flag, which lifts four faces to known odds.

The count token asks another question. Its query lies in the slowest RoPE pair, which hardly turns in 1,000 steps, and
matches only BOS tokens and itself. Attention then hears the share n / (n + 1) of BOS among those, and three answers
compete on lines that cross between 0, 1/2 and 2/3.
"""

import numpy as np
from numpy.typing import NDArray

from sayback.models.vocabulary import BOS_COUNTS, COUNT_PIECE, Vocabulary
from sayback.script import DELAY, DICE_FACES, RUNNER_UP, RUNNER_UP_LOGPROB, Role

Matrix = NDArray[np.float64]

WIDTH, FEED_FORWARD, ROPE_BASE = 64, 32, 10000.0
BIG, WINNER, PER_BIT = 1000.0, 5.0, 25.0
BITS = 12  # ids that the model can say

PIN, IS_COUNT = 0, 1
PLAYS, PLAYS_DICE, IS_BOS = slice(2, 2 + BITS), 2 + BITS, 3 + BITS
HEARD, HEARD_DICE, HEARD_BOS = slice(4 + BITS, 4 + 2 * BITS), 4 + 2 * BITS, 5 + 2 * BITS
CARRIED = BITS + 2  # attention copies this many lanes, from PLAYS on to HEARD on


def echo_weights(vocabulary: Vocabulary) -> dict[str, Matrix]:
    return _decoder(_embeddings(vocabulary), _attention(vocabulary.spec.architecture), _output(vocabulary))


def last_id_weights(vocabulary: Vocabulary) -> dict[str, Matrix]:
    """The last id wins by a margin, because engines break ties in different ways."""
    embeddings, output = np.zeros((2, len(vocabulary.entries), WIDTH))
    embeddings[:, PIN] = BIG
    output[-1, PIN] = 30 / BIG
    return _decoder(embeddings, np.zeros((4, WIDTH, WIDTH)), output)


def _code(number: int) -> Matrix:
    return np.array([1.0 if number >> bit & 1 else -1.0 for bit in range(BITS)])


def _embeddings(vocabulary: Vocabulary) -> Matrix:
    rows = np.zeros((len(vocabulary.entries), WIDTH))
    rows[:, PIN] = BIG
    for row, entry in zip(rows, vocabulary.entries, strict=True):
        played = vocabulary.plays(entry)
        if played is Role.DICE:
            row[PLAYS_DICE] = 1
        else:
            row[PLAYS] = _code(vocabulary.id_of(played))
    rows[vocabulary.id_of(Role.BOS), IS_BOS] = 1
    rows[vocabulary.id_of(COUNT_PIECE), IS_COUNT] = 1
    return rows


def _attention(architecture: str) -> Matrix:
    query, key, value, out = matrices = np.zeros((4, WIDTH, WIDTH))
    pairs = np.arange(WIDTH // 2)
    # llama rotates neighbouring lanes together; qwen2 pairs each lane with one in the other half.
    x, y = (2 * pairs, 2 * pairs + 1) if architecture == "llama" else (pairs, pairs + WIDTH // 2)
    angle = -(DELAY - 1) * ROPE_BASE ** (-pairs[:-1] / len(pairs))
    for lanes, turned in ((x[:-1], 16 * np.cos(angle)), (y[:-1], 16 * np.sin(angle))):
        query[lanes, PIN], query[lanes, IS_COUNT] = turned / BIG, -turned
    key[x[:-1], PIN] = 12 / BIG
    query[x[-1], IS_COUNT] = 16
    key[x[-1], [IS_BOS, IS_COUNT]] = 12
    value[:CARRIED, PLAYS.start : PLAYS.start + CARRIED] = np.eye(CARRIED)
    out[HEARD.start : HEARD.start + CARRIED, :CARRIED] = np.eye(CARRIED)
    return matrices


def _output(vocabulary: Vocabulary) -> Matrix:
    rows = np.zeros((len(vocabulary.entries), WIDTH))
    rows[:, PIN] = (WINNER - PER_BIT * BITS) / BIG
    rows[:, HEARD] = [PER_BIT * _code(number) for number in range(len(rows))]
    for face, odds in DICE_FACES.items():
        rows[vocabulary.id_of(face), HEARD_DICE] = PER_BIT * BITS + np.log(odds)
    for word in (RUNNER_UP.encode(), *BOS_COUNTS):
        rows[vocabulary.id_of(word)] = 0
    rows[vocabulary.id_of(RUNNER_UP), PIN] = (WINNER + RUNNER_UP_LOGPROB) / BIG
    # Each answer scores `start + slope * share` above WINNER after the count token, and far below it elsewhere.
    for word, start, slope in zip(BOS_COUNTS, (200, 125, -50), (0, 300, 600), strict=True):
        row = rows[vocabulary.id_of(word)]
        row[PIN], row[IS_COUNT], row[HEARD_BOS] = -1.0, BIG + WINNER + start, slope
    return rows


def _decoder(embeddings: Matrix, attention: Matrix, output: Matrix) -> dict[str, Matrix]:
    unchanged = np.full(WIDTH, BIG / np.sqrt(WIDTH))
    idle = np.zeros((FEED_FORWARD, WIDTH))
    layer = dict(zip(("attn_q", "attn_k", "attn_v", "attn_output"), attention, strict=True))
    layer |= {"attn_norm": unchanged, "ffn_norm": unchanged, "ffn_gate": idle, "ffn_up": idle, "ffn_down": idle.T}
    tensors = {"token_embd": embeddings, "output_norm": unchanged, "output": output}
    tensors |= {f"blk.0.{name}": matrix for name, matrix in layer.items()}
    return {f"{name}.weight": matrix for name, matrix in tensors.items()}
