"""Which model does a running server hold? A fixture can say, so a wrong or stale file is told from a faulty engine."""

import re
from collections.abc import Sequence

from sayback.driver.prompts import prompt_for, request_for
from sayback.errors import OtherModel
from sayback.exchange import STREAMED, WHOLE, Reply, Request, Route, Usage
from sayback.models import encoder
from sayback.models.catalogue import fingerprint_of, vocabulary_of
from sayback.models.spec import EchoSpec, EncoderSpec, Spec
from sayback.models.vocabulary import FINGERPRINT_MARK
from sayback.redaction import redact
from sayback.script import DELAY, END, RUNNER_UP, Role
from sayback.targets.base import Client
from sayback.targets.url import SERVE_ECHO, SERVE_ENCODER, unusable

_GLANCE = 4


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
        glance = _glance(client, spec, route)
        replies.append(glance if glance.problem else client.send(_probe(spec, route)))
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
    raise _not_echo(answers[0])


def _glance(client: Client, spec: EchoSpec, route: Route) -> Reply:
    """Tell a trained model by a few cues, which it reads as many tokens. A whole script could take it minutes."""

    def cues(count: int) -> Reply:
        text = vocabulary_of(spec).cue_text((Role.FINGERPRINT,) * count)
        return client.send(request_for(route, text, {"temperature": 0, "max_tokens": 3}))

    few = cues(1)
    if few.usage and FINGERPRINT_MARK not in few.text and not re.match(r"\(\w+\)", few.text):
        more = cues(1 + _GLANCE).usage or Usage()
        if (more.prompt_tokens or 0) - (few.usage.prompt_tokens or 0) > 2 * _GLANCE:
            raise _not_echo(few)
    return few


def _not_echo(reply: Reply) -> OtherModel:
    return OtherModel(f"the server holds another model than echo.gguf: it said {redact(reply.text)[:60]!r}", SERVE_ECHO)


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
