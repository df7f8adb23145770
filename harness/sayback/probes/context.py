"""Measuring a context that is smaller than the fixtures need, so that it is not taken for a fault."""

import string

from sayback.exchange import Problem
from sayback.models.prompts import filler
from sayback.probes.say import Say

LEAST = 1024  # tokens, without which not even the controls can pass
_STEP = 16  # a size is found to within this


def is_about_context(problem: Problem | None) -> bool:
    return bool(problem and problem.is_about_context)


def small_context(say: Say) -> int | None:
    """The size of the context, if the engine refuses or cuts prompts that the fixture's would hold."""
    low, high = 4 * _STEP, say.vocabulary.spec.context - 4 * _STEP
    if _taken(say, high) or not (size := _taken(say, low)):
        return None
    while high - low > _STEP // 2:
        middle = (low + high) // 2
        if taken := _taken(say, middle):
            low, size = middle, taken
        else:
            high = middle
    return round((size + _STEP // 4) / _STEP) * _STEP


def _taken(say: Say, tokens: int) -> int:
    """How long a prompt with this much text was, or 0 if it is known to have been too long."""
    unlike_the_last = string.ascii_letters[tokens % 52] + string.ascii_letters[tokens // 52 % 52]  # so none is cached
    reply = say.attempt(say.asking(unlike_the_last + filler(tokens - 2), limit=1))
    if is_about_context(reply.problem):
        return 0
    counted = (reply.usage and reply.usage.prompt_tokens) or tokens
    return counted if counted >= tokens else 0
