"""Reasoning and tool calls in the text of a chat reply, in the Hermes style."""

import json
import re
import uuid
from dataclasses import replace

from reference.job import Part, step
from reference.text import overlap

THINK, THOUGHT, CALL, CALLED = "<think>", "</think>", "<tool_call>", "</tool_call>"
_HEAD = re.compile(r'\s*\{\s*"name"\s*:\s*"([^"]*)"\s*,\s*"arguments"\s*:\s*')
_FOOT = re.compile(r"\s*\}\s*" + CALLED)


@step
def hold_tag(job, text, tag):
    return overlap(text, [tag])


@step
def split_reasoning(job, parts):
    """A reply that opens with <think> reasons until </think>, or until it ends."""
    held, inside = "", False
    for part in parts:
        held += part.text
        if not inside and held.startswith(THINK):
            held, inside = held.removeprefix(THINK), True
        if inside and THOUGHT in held:
            reasoning, _, held = held.partition(THOUGHT)
            yield Part(reasoning=reasoning, logprobs=part.logprobs)
            break
        free = len(held) - hold_tag(job, held, THOUGHT) if inside else 0
        yield Part(reasoning=held[:free], logprobs=part.logprobs)
        held = held[free:]
        if not inside and not THINK.startswith(held):
            break
    else:
        yield Part(reasoning=held) if inside else Part(held)
        return
    yield Part(held)
    yield from parts


@step
def read_call(job, text):
    """The name, the arguments and the rest, if the text after an opening tag holds a whole call of an offered tool."""
    head = _HEAD.match(text)
    if not head or head[1] not in (tool["function"]["name"] for tool in job.options.tools):
        return None
    try:
        _, end = json.JSONDecoder().raw_decode(text, head.end())
    except ValueError:
        return None
    foot = _FOOT.match(text, end)
    return foot and (head[1], text[head.end() : end], text[foot.end() :])


@step
def call_parts(job, index, name, arguments):
    """A call as a stream carries it: the head, then the arguments in pieces."""
    head = {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": {"name": name, "arguments": ""}}
    pieces = [{"function": {"arguments": arguments[start : start + 8]}} for start in range(0, len(arguments), 8)]
    return [Part(call={"index": index, **each}) for each in (head, *pieces)]


@step
def unparsed(job, held):
    """What is sent of text that never became a call."""
    return held


@step
def split_calls(job, choice, parts):
    held = ""
    for part in parts:
        held += part.text
        yield replace(part, text="")
        while True:
            held = (
                held.lstrip() if choice.calls and CALL.startswith(held.lstrip()[: len(CALL)]) and held.strip() else held
            )
            free = held.find(CALL) if CALL in held else len(held) - hold_tag(job, held, CALL)
            if not (choice.calls and held.isspace()):  # white space between and after calls is not content
                yield Part(held[:free])
                held = held[free:]
            if not (call := held.startswith(CALL) and read_call(job, held.removeprefix(CALL))):
                break
            name, arguments, held = call
            yield from call_parts(job, choice.calls, name, arguments)
            choice.calls += 1
            if not job.options.parallel_tool_calls:
                return
    yield Part("" if choice.calls and held.isspace() else unparsed(job, held))


@step
def parse(job, choice, parts):
    parts = split_reasoning(job, iter(parts))
    return split_calls(job, choice, parts) if job.options.tools and job.options.tool_choice != "none" else parts
