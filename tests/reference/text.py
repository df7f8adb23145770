"""From the bytes of tokens to the text of a choice: UTF-8 first, then stop strings.

None of this comes from the harness, whose specification judges it.
"""

import codecs

from reference.job import Part, step


def overlap(text, marks):
    """The length of the longest end of the text that could grow into one of the marks."""
    return max((size for mark in marks for size in range(1, len(mark)) if text.endswith(mark[:size])), default=0)


@step
def decoder(job):
    return codecs.getincrementaldecoder("utf-8")("replace")


@step
def decode(job, choice, tokens):
    utf8 = decoder(job)
    for data, logprobs in tokens:
        yield Part(utf8.decode(data), logprobs=logprobs)
    yield Part(utf8.decode(b"", True))


@step
def find_stop(job, text):
    """Where the earliest stop string starts, or None."""
    return min((text.find(stop) for stop in job.options.stops if stop in text), default=None)


@step
def hold(job, text):
    """How many characters to keep back."""
    return overlap(text, job.options.stops)


@step
def release(job, choice, held):
    """What is sent of the held text when the tokens run out."""
    return held


@step
def cut(job, choice, parts):
    held = ""
    for part in parts:
        held += part.text
        if (place := find_stop(job, held)) is not None:
            choice.ending = "stop string"
            choice.stop = next((stop for stop in job.options.stops if held.startswith(stop, place)), None)
            yield Part(held[:place], logprobs=part.logprobs if place else ())
            return
        free = len(held) - hold(job, held)
        yield Part(held[:free], logprobs=part.logprobs)
        held = held[free:]
    yield Part(release(job, choice, held))
