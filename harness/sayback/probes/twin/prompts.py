"""Holding the prompt that an engine builds to the template's own rendering."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sayback.errors import Failure, Harm, Unsupported
from sayback.exchange import Reply, Request, Route
from sayback.features import Feature
from sayback.models.twin import turns
from sayback.models.twin.chat_template import Json, undated
from sayback.models.twin.spec import PAD, marks_in
from sayback.models.twin.weights import CONTEXT, DELAY
from sayback.probes.twin.speaking import Twin
from sayback.text import shared_start

_BEFORE, _AFTER = 30, 70  # characters that are shown around a difference
_ABOUT_THE_REPLY = re.compile(r"(?i)failed to parse input|produced output")
_SPELLING = re.compile(r"\s+")


def expect_prompt(twin: Twin, messages: Sequence[Json], tools: Sequence[Json] = ()) -> None:
    """By the engine's own text where it shows that, or else by what the twin reads out; and by the count of tokens."""
    __tracebackhide__ = True
    if not twin.spec.has_template:
        raise Unsupported("the model has no Jinja template to compare with")
    twin.needs(Feature.MESSAGES)
    twin.tail(tools)
    wanted = _renderings(twin, messages, tools)
    try:
        built = twin.built(_request(twin, messages, tools, limit=1))
    except Unsupported:
        _expect_read_back(twin, messages, tools)
        return
    built = _without_bos(twin, built)
    heard, wanted = undated(built), list(map(undated, wanted))
    if heard not in wanted:
        raise _difference(max(wanted, key=lambda each: shared_start(each, heard)), heard)
    with suppress(Unsupported):
        length = len(twin.wherever(Route.TOKENIZE).tokenize(built))
        if length < CONTEXT:
            _expect_count(twin, twin.attempt(_request(twin, messages, tools, limit=1)), [length])


def _renderings(twin: Twin, messages: Sequence[Json], tools: Sequence[Json]) -> list[str]:
    """Each form of the messages that the template takes gives one. Some engines also tell the template the date."""
    template = twin.template(tools)
    dated = template.given({**template.variables, "date_string": time.strftime("%d %b %Y")})
    texts = [text for each in (template, dated) for text in turns.renderings(each, messages, tools)]
    return [_without_bos(twin, text) for text in dict.fromkeys(texts)]


def _without_bos(twin: Twin, text: str) -> str:
    """The count shows whether the tokenizer then adds just one."""
    vocabulary = twin.vocabulary
    return text if vocabulary.adds_bos is False else text.removeprefix(vocabulary.named("bos"))


def _template_writes_bos(twin: Twin) -> bool:
    return twin.spec.template.render([{"role": "user", "content": PAD}]).startswith(twin.vocabulary.named("bos"))


def _request(twin: Twin, messages: Sequence[Json], tools: Sequence[Json], limit: int) -> Request:
    request = twin.asking("", tools, limit=limit)
    return replace(request, fields={**request.fields, "messages": list(messages)})


def _expect_count(twin: Twin, reply: Reply, lengths: Sequence[int]) -> None:
    counted = reply.usage and reply.usage.prompt_tokens
    extras = {True: [1], False: [0], None: [0, 1]}[twin.vocabulary.adds_bos]
    if twin.vocabulary.needs_a_bos_that_it_denies and _template_writes_bos(twin):
        extras = [1]  # whether the engine keeps the template's, or puts its own in that place
    allowed = [length + extra for length in lengths for extra in extras]
    if counted and counted not in allowed:
        harm = Harm.SHAPE if abs(counted - allowed[0]) == 1 else Harm.TEXT
        raise Failure("the prompt has another number of tokens", expected=allowed[0], observed=counted, harm=harm)


def _expect_read_back(twin: Twin, messages: Sequence[Json], tools: Sequence[Json]) -> None:
    """The twin reads out the last tokens of its prompt. Pads after the last message make a short one long enough."""
    length = len(twin.ids_in_prompt(_renderings(twin, messages, tools)[0]))
    *earlier, last = messages
    padded = [*earlier, {**last, "content": last["content"] + PAD * max(DELAY - length, 1)}]
    wanted = [twin.ids_in_prompt(text) for text in _renderings(twin, padded, tools)]
    window = wanted[0][-DELAY:]
    if twin.pad not in window or len(wanted[0]) + DELAY > CONTEXT:
        raise Unsupported("the template's prompt is too long for the twin to read back")
    count = window.index(twin.pad)
    reply = twin.attempt(_request(twin, padded, tools, limit=max(count, 1)))
    if reply.problem and _ABOUT_THE_REPLY.search(reply.problem.message):
        raise Unsupported("the engine shows no prompt, and its parser refuses a reply that reads the prompt out")
    _expect_count(twin, twin.accepted(reply), list(map(len, wanted)))
    heard = marks_in(reply.choice.reasoning + reply.text)[:count]
    if not heard and not reply.usage:
        raise Unsupported("the engine shows neither its prompt nor the prompt's length")
    if heard and heard not in [twin.digits(ids[-DELAY:][:count]) for ids in wanted]:
        place = shared_start(heard, twin.digits(window))
        there = twin.vocabulary.text(window[max(place - 4, 0) : count][:12])
        raise Failure("the model read other tokens in its prompt", expected=there, observed="others", harm=Harm.TEXT)


def _difference(wanted: str, built: str) -> Failure:
    """White space and the order of keys do less harm than text that is lost or added."""
    place = shared_start(wanted, built)
    shown = slice(max(place - _BEFORE, 0), place + _AFTER)
    is_respelt = sorted(_SPELLING.sub("", wanted)) == sorted(_SPELLING.sub("", built))
    return Failure(
        f"the prompts part at character {place}",
        expected=wanted[shown],
        observed=built[shown],
        harm=Harm.SHAPE if is_respelt else Harm.TEXT,
    )
