"""The endpoints: from a request's path and body to a response."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from reference import embeddings, generation, options, replies
from reference.job import Refusal, step
from sayback.exchange import Route
from sayback.models.encoder import EncoderSpec

ROUTES = {"/v1/completions": "completion", "/v1/chat/completions": "chat", "/v1/embeddings": "embeddings"}
DONE = b"[DONE]"


@dataclass(frozen=True)
class Response:
    body: bytes | Iterable[bytes]
    status: int = 200
    content_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict)


@step
def serialise(job, value):
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


@step
def frame(job, payload):
    return b"data: " + payload + b"\n\n"


@step
def events(job, chunks):
    if job.dialect:
        yield from (job.dialect.frame(job, chunk) for chunk in chunks)
        return
    for chunk in chunks:
        yield frame(job, serialise(job, chunk))
    yield frame(job, DONE)


def error_object(message, status):
    return {"error": {"message": message, "type": "invalid_request_error" if status < 500 else "server_error"}}


@step
def refuse(job, refusal):
    error = job.dialect.error if job.dialect else error_object
    return Response(serialise(job, error(str(refusal), refusal.status)), refusal.status)


@step
def read_fields(job):
    try:
        fields = json.loads(job.body.decode())
    except (ValueError, RecursionError):
        raise Refusal("the body is not JSON") from None
    if not isinstance(fields, dict):
        raise Refusal("the body is not a JSON object")
    return fields


@step
def find_model(job, name):
    spec = job.engine.models.get(name)
    if spec is None:
        raise Refusal(f"there is no model {name!r}", 404)
    if isinstance(spec, EncoderSpec) != (job.route is Route.EMBEDDINGS):
        raise Refusal(f"{name} does not serve this endpoint")
    return spec


@step
def answer(job, fields):
    """By now the route and the model are known."""
    if job.route is Route.EMBEDDINGS:
        return Response(serialise(job, embeddings.listing(job, fields)))
    job.options = options.read_options(job, fields)
    if job.dialect:
        return job.dialect.answer(job)
    choices, rule = replies.choices_of(job), generation.constraint(job)
    if job.route.streamed:
        return Response(events(job, replies.chunks(job, choices, rule)), content_type="text/event-stream")
    return Response(serialise(job, replies.whole(job, choices, rule)))


def model_list(job):
    owner = job.engine.dialects[-1].owner
    return {
        "object": "list",
        "data": [{"id": name, "object": "model", "owned_by": owner} for name in job.engine.models],
    }


@step
def respond(job):
    try:
        if job.dialect:
            return job.dialect.endpoints[job.path](job)
        if job.path == "/v1/models":
            return Response(serialise(job, model_list(job)))
        if job.path not in ROUTES:
            raise Refusal(f"there is nothing at {job.path}", 404)
        fields, name = read_fields(job), ROUTES[job.path]
        job.route = Route(name + "-stream" * (name != "embeddings" and options.field(fields, "stream", bool, False)))
        job.spec = find_model(job, options.required(fields, "model", str))
        return answer(job, fields)
    except Refusal as refusal:
        return refuse(job, refusal)
