"""The JSON objects of a generation reply, whole and streamed."""

import time
import uuid
from contextlib import closing
from itertools import accumulate

from reference import generation, markup, prompt, text
from reference.job import Choice, Part, step


@step
def choices_of(job):
    prompts = [prompt.prompt_ids(job, each) for each in job.options.prompts]
    return [Choice(index, ids) for index, ids in enumerate(ids for ids in prompts for _ in range(job.options.n))]


@step
def echo(job, choice):
    said = b"".join(generation.piece(job, token) for token in choice.prompt).decode(errors="replace")
    return Part(
        said, logprobs=() if job.options.alternatives is None else generation.prompt_logprobs(job, choice.prompt)
    )


@step
def parts_of(job, choice, rule):
    if job.options.echo and not job.route.chat:
        yield echo(job, choice)
    with closing(generation.tokens(job, choice, rule)) as tokens:
        parts = text.cut(job, choice, text.decode(job, choice, tokens))
        yield from filter(Part().__ne__, markup.parse(job, choice, parts) if job.route.chat else parts)


@step
def finish_reason(job, choice):
    return "length" if choice.ending in ("budget", "context") else "tool_calls" if choice.calls else "stop"


@step
def usage(job, choices):
    firsts = choices[:: job.options.n]
    read, said = sum(len(choice.prompt) for choice in firsts), sum(len(choice.sampled) for choice in choices)
    details = {"cached_tokens": sum(choice.cached for choice in firsts)}
    return {
        "prompt_tokens": read,
        "completion_tokens": said,
        "total_tokens": read + said,
        "prompt_tokens_details": details,
        "completion_tokens_details": {"reasoning_tokens": sum(_reasoned(job, choice) for choice in choices)},
    }


def _reasoned(job, choice):
    pieces = [generation.piece(job, token).decode(errors="replace") for token in choice.sampled]
    if not job.route.chat or pieces[:1] != [markup.THINK]:
        return 0
    return [*pieces, markup.THOUGHT].index(markup.THOUGHT) - 1


@step
def envelope(job):
    chat = job.route.chat
    return {
        "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
        "object": "chat.completion" + ".chunk" * job.route.streamed if chat else "text_completion",
        "created": int(time.time()),
        "model": job.spec.name,
    }


@step
def logprobs_object(job, entries, offset):
    if job.route.chat or job.dialect:
        return {"content": list(entries)}
    return {
        "tokens": [entry["token"] for entry in entries],
        "token_logprobs": [entry["logprob"] for entry in entries],
        "top_logprobs": [{top["token"]: top["logprob"] for top in entry["top_logprobs"][::-1]} for entry in entries],
        "text_offset": list(accumulate((len(entry["token"]) for entry in entries), initial=offset))[:-1],
    }


@step
def whole(job, choices, rule):
    items = []
    for choice in choices:
        parts = list(parts_of(job, choice, rule))
        entries = [entry for part in parts for entry in part.logprobs]
        said = {"message": _message(parts)} if job.route.chat else {"text": "".join(part.text for part in parts)}
        logprobs = None if job.options.alternatives is None else logprobs_object(job, entries, 0)
        items.append({"index": choice.index, **said, "logprobs": logprobs, "finish_reason": finish_reason(job, choice)})
    return {**envelope(job), "choices": items, "usage": usage(job, choices)}


@step
def chunks(job, choices, rule):
    head = envelope(job) | ({"usage": None} if job.options.include_usage else {})

    def chunk(choice, delta, logprobs=None, finish=None):
        said = {"delta": delta} if job.route.chat else {"text": delta.get("content", "")}
        return {**head, "choices": [{"index": choice.index, **said, "logprobs": logprobs, "finish_reason": finish}]}

    for choice in choices:
        if job.route.chat:
            yield chunk(choice, {"role": "assistant", "content": ""})
        offset = 0
        for part in parts_of(job, choice, rule):
            delta = {"content": part.text, "reasoning_content": part.reasoning, "tool_calls": part.call and [part.call]}
            logprobs = logprobs_object(job, part.logprobs, offset) if part.logprobs else None
            yield chunk(choice, {key: value for key, value in delta.items() if value}, logprobs)
            offset += len(part.text)
        yield chunk(choice, {}, finish=finish_reason(job, choice))
    if job.options.include_usage:
        yield {**head, "choices": [], "usage": usage(job, choices)}


def _message(parts):
    calls = []
    for call in (part.call for part in parts if part.call):
        if "id" in call:
            calls.append({"id": call["id"], "type": call["type"], "function": dict(call["function"])})
        else:
            calls[-1]["function"]["arguments"] += call["function"]["arguments"]
    content = "".join(part.text for part in parts)
    extras = {"reasoning_content": "".join(part.reasoning for part in parts), "tool_calls": calls}
    message = {"role": "assistant", "content": content or (None if calls else "")}
    return message | {key: value for key, value in extras.items() if value}
