"""From logits to a token."""

import random
from collections import Counter

import numpy as np

from reference.job import step


def log_softmax(logits):
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


@step
def generator(job, choice):
    seed = job.options.seed
    return random.Random(None if seed is None else f"{seed} {choice.index}")


@step
def adjust(job, logits, earlier):
    """Apply logit_bias, and the penalties on the tokens said so far."""
    options = job.options
    for token, bias in options.logit_bias.items():
        logits[token] += bias
    if options.presence_penalty or options.frequency_penalty or options.repeat_penalty != 1:
        for token, count in Counter(earlier).items():
            logits[token] *= options.repeat_penalty if logits[token] < 0 else 1 / options.repeat_penalty
            logits[token] -= options.presence_penalty + count * options.frequency_penalty
    return logits


@step
def survivors(job, odds):
    """How many of the tokens, likeliest first, pass top_k, then top_p, then min_p."""
    options = job.options
    odds = odds[: options.top_k] if options.top_k > 0 else odds
    odds = odds[: np.searchsorted(np.cumsum(odds), options.top_p * odds.sum()) + 1]
    return int((odds >= options.min_p * odds[0]).sum())


@step
def draw(job, logits, dice):
    if job.options.temperature == 0:
        return int(logits.argmax())
    ranked = np.argsort(-logits, kind="stable")
    ranked = ranked[: survivors(job, np.exp(log_softmax(logits[ranked])))]
    odds = np.exp(log_softmax(logits[ranked] / job.options.temperature))
    return dice.choices(ranked.tolist(), odds.tolist())[0]
