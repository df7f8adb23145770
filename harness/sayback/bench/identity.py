"""Which model does a running server hold? A fixture can say, so a wrong or stale file is told from a faulty engine."""

import re
from collections.abc import Sequence

from sayback.bench.prompts import prompt_for, request_for
from sayback.errors import OtherModel
from sayback.exchange import STREAMED, WHOLE, Reply, Request, Route
from sayback.models import encoder
from sayback.models.catalogue import fingerprint_of, vocabulary_of
from sayback.models.spec import EchoSpec, EncoderSpec, Spec
from sayback.models.vocabulary import FINGERPRINT_MARK
from sayback.script import DELAY, END, RUNNER_UP, Role
from sayback.targets.base import Client
from sayback.targets.running import SERVE_ECHO, SERVE_ENCODER, unusable


def held_spec(client: Client, wanted: Spec, known: Sequence[Spec]) -> Spec:
    """The spec of the fixture that answers. A faulty engine gets the benefit of the doubt: the controls judge it."""
    if isinstance(wanted, EchoSpec):
        fingerprint = _echo_fingerprint(client, wanted)
    elif isinstance(wanted, EncoderSpec):
        fingerprint = _encoder_fingerprint(client, wanted)
    else:
        return wanted
    if fingerprint is None:
        return wanted
    for spec in known:
        if type(spec) is type(wanted) and fingerprint_of(spec) == fingerprint:
            return spec
    raise OtherModel(
        f"the server's {wanted.name}.gguf is stale or custom: its fingerprint is {fingerprint}, "
        f"and this sayback's is {fingerprint_of(wanted)}",
        "Regenerate it with `sayback fixtures DIR` and reload the server, or give your own spec with --fixture.",
    )


def still_answers(client: Client, *, embeds: bool) -> bool:
    problem = client.send(_probe(None, Route.EMBEDDINGS if embeds else _routes(client)[0])).problem
    return not problem or problem.kind not in ("hang", "broken")


def _routes(client: Client) -> list[Route]:
    return [route for route in (*WHOLE, *STREAMED) if route in client.offer.routes]


def _probe(spec: Spec | None, route: Route) -> Request:
    if route is Route.EMBEDDINGS:
        return Request(route, {"input": "hello"})
    # Half a delay of fingerprints needs no calibration: wherever the reply starts, it starts on one.
    script = (*[Role.FINGERPRINT] * (DELAY // 2 + 2), END)
    text = prompt_for(vocabulary_of(spec), script, 0) if isinstance(spec, EchoSpec) else "hello"
    return request_for(route, text, {"temperature": 0, "max_tokens": 3})


def _echo_fingerprint(client: Client, spec: EchoSpec) -> str | None:
    replies: list[Reply] = []
    for route in _routes(client):
        replies.append(client.send(_probe(spec, route)))
        if match := re.search(f"{FINGERPRINT_MARK}([0-9a-f]{{10}})", replies[-1].text):
            return match[1]
        if len(replies) == 2 and all(not reply.problem or reply.problem.kind == "hang" for reply in replies):
            break
    answers = [reply for reply in replies if not reply.problem]
    if not answers:
        raise unusable([reply.problem for reply in replies if reply.problem], f"Check the URL.\n{SERVE_ECHO}")
    for reply in answers:
        # Only a fixture's own vocabulary reads each cue as one token.
        counted = (reply.usage and reply.usage.prompt_tokens) or 0
        if RUNNER_UP in reply.text or FINGERPRINT_MARK in reply.text or DELAY <= counted < DELAY * 1.5:
            return None
    raise OtherModel(f"the server holds another model than echo.gguf: it said {answers[0].text[:60]!r}", SERVE_ECHO)


def _encoder_fingerprint(client: Client, spec: EncoderSpec) -> str | None:
    reply = client.send(_probe(spec, Route.EMBEDDINGS))
    if reply.problem:
        raise unusable([reply.problem], f"Check the URL.\n{SERVE_ENCODER}")
    if not reply.vectors:
        return None
    values = reply.vectors[0].values
    if len(values) != encoder.WIDTH:
        cause = f"its vectors have {len(values)} values, not {encoder.WIDTH}"
        raise OtherModel(f"the server holds another model than {spec.name}.gguf: {cause}", SERVE_ENCODER)
    return encoder.fingerprint_in(values)
