"""The reference engine as if it held a trained model: it reads cues as plain text, and says what it likes."""

import itertools
import random
from contextlib import contextmanager

import numpy as np

from reference import Change, model, prompt, serving
from sayback import spell
from sayback.models.store import standard
from sayback.script import script_of

SPEECH = script_of(
    "Hello", " world", *", a b", " two", *"fold", " three", *" ships", "1A2B3", *", and so it went on" * 5
)
OTHER_SPEECH = script_of("Hello", " world", *",", " two", *"fold", " three", *" ships", *" came in with the tide" * 5)


def talking(choose=lambda job: SPEECH):
    """`choose` picks the speech for each request that wants a long one."""

    def logits(correct, job, context):
        if "speech" not in vars(job):
            short, wide = b"France" in job.body, b"Repeat" in job.body
            job.speech = script_of("one", " two") if short else spell("人生😀 é" * 9) if wide else choose(job)
            job.start = len(context)
        vocabulary, place = job.vocabulary, len(context) - job.start
        values = np.zeros(len(vocabulary.entries))
        values[vocabulary.ids[job.speech[place] if place < len(job.speech) else vocabulary.end]] = 40
        return values

    def tokenize(correct, job, text):
        return [job.vocabulary.ids[token] for token in spell(text)]

    return [Change(model.logits, logits), Change(prompt.tokenize, tokenize)]


def at_random(share, seed):
    dice = random.Random(seed)
    return lambda job: OTHER_SPEECH if dice.random() < share else SPEECH


def in_turns(*lengths):
    """Replicas that round differently, behind a balancer that sends each a run of requests."""
    order = itertools.cycle([SPEECH] * lengths[0] + [OTHER_SPEECH] * lengths[1])
    return lambda job: next(order)


def behind_a_cache(choose):
    """A gateway that answers each body as it did the first time."""
    replies = {}
    return lambda job: replies.setdefault(job.body, choose(job))


@contextmanager
def trained(*changes, choose=lambda job: SPEECH, models=("echo", "encoder")):
    with serving(*talking(choose), *changes, models=[standard(name) for name in models]) as url:
        yield url
