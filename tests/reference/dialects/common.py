"""What the dialects share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import groupby

from reference import api, generation, options, prompt, replies
from reference.job import Part, step


@dataclass(frozen=True)
class Dialect:
    name: str
    endpoints: Mapping[str, Callable]  # by path; each takes the job, and returns a response
    write: Callable  # takes the job and its `Said`; returns the whole reply, or the objects of a stream
    error: Callable  # takes a message and a status; returns the error's body
    frame: Callable  # takes the job and one object of a stream; returns its bytes
    content_type: str = "text/event-stream"
    owner: str = "llamacpp"

    def answer(self, job):
        value = written(job)
        if job.route.streamed:
            return api.Response(api.events(job, value), content_type=self.content_type)
        return api.Response(api.serialise(job, value))


class Said:
    """A reply as OpenAI's objects tell it. Iterating gives each choice's parts; the rest is known afterwards."""

    def __init__(self, job):
        self.choices, self.finishes, self.usage = replies.choices_of(job), {}, {}
        produce = replies.chunks if job.route.streamed else lambda *arguments: [replies.whole(*arguments)]
        self._objects = produce(job, self.choices, generation.constraint(job))

    def __iter__(self):
        for value in self._objects:
            self.usage = value.get("usage") or self.usage
            for choice in value["choices"]:
                yield from ((choice["index"], part) for part in _parts(choice) if part != Part())
                if choice["finish_reason"]:
                    self.finishes[choice["index"]] = choice["finish_reason"]

    @property
    def finish(self):
        return self.finishes.get(0)

    def count(self, name, within=""):
        return ((self.usage.get(within) or {}) if within else self.usage).get(name) or 0

    def runs(self):
        """The parts, in runs that each make one block or item: ("text", parts), and so for reasoning and a call."""
        for (kind, _), parts in groupby(_with_their_logprobs(part for _, part in self), _kind):
            yield kind, parts


def _parts(choice):
    said = choice.get("delta", choice.get("message")) or {"content": choice.get("text")}
    entries = tuple((choice["logprobs"] or {}).get("content") or ())
    yield Part(reasoning=said.get("reasoning_content") or "")
    yield Part(said.get("content") or "", logprobs=entries)
    for number, call in enumerate(said.get("tool_calls") or ()):
        yield Part(call={"index": number, **call})


def _with_their_logprobs(parts):
    """Entries that came without text wait for the next text."""
    waiting = ()
    for part in parts:
        waiting += part.logprobs
        if part.text:
            yield Part(part.text, logprobs=waiting)
            waiting = ()
        elif part.reasoning or part.call:
            yield part


def _kind(part):
    if part.call:
        return "call", part.call["index"]
    return "reasoning" if part.reasoning else "text", 0


def generate(job, fields):
    """`fields` are OpenAI's."""
    job.spec = api.find_model(job, options.required(fields, "model", str))
    return api.answer(job, {**fields, "stream_options": {"include_usage": True}})


def prompt_length(job, fields):
    job.spec = api.find_model(job, options.required(fields, "model", str))
    job.options = options.read_options(job, fields)
    return len(prompt.prompt_ids(job, job.options.prompts[0]))


@step
def written(job):
    """The whole reply's object, or the objects of its stream."""
    return job.dialect.write(job, Said(job))


def as_json(endpoint):
    return lambda job: api.Response(api.serialise(job, endpoint(job)))


def named_event(job, event):
    return b"event: %s\n" % event["type"].encode() + api.frame(job, api.serialise(job, event))


def renamed(fields, *kept, **names):
    """The fields that keep their name, and those that go by another: `new="old"`."""
    wanted = {name: name for name in kept} | names
    return {new: fields[old] for new, old in wanted.items() if old in fields}


def objects(fields, name):
    """A list of objects, which may be absent."""
    items = options.field(fields, name, list, [])
    for item in items:
        options.required({name: item}, name, dict)
    return items


def call_of(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"schema": schema}}
