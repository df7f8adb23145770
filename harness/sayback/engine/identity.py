"""Which model does a running server hold? A fixture can say, so a wrong or stale file is told from a faulty engine."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from sayback.errors import Broken, NoVerdict, OtherModel, Unreachable, Unsupported
from sayback.exchange import STREAMED, WHOLE, Api, Reply, Request, Route, Usage
from sayback.models import encoder
from sayback.models.echo import EchoSpec
from sayback.models.encoder import EncoderSpec
from sayback.models.prompts import prompt_for, request_for
from sayback.models.ref import ECHO, Model, ModelRef
from sayback.models.spec import Purpose, Spec
from sayback.models.store import standard_specs
from sayback.models.twin import weights as twin_weights
from sayback.models.twin.spec import TwinSpec
from sayback.models.vocabulary import FINGERPRINT_MARK
from sayback.protocols.client import Client, minimal_request
from sayback.protocols.http import TurnedAway
from sayback.redaction import redact
from sayback.script import DELAY, END, RUNNER_UP, Role
from sayback.selection import Selection
from sayback.settings import Settings
from sayback.targets.base import Engine
from sayback.targets.url import SERVE_ECHO, SERVE_ENCODER, unusable

_GLANCE = 4
_EMBED_HELLO = Request(Route.EMBEDDINGS, {"input": "hello"})


class Identity:
    """The spec of each file that the engine really holds, and whether a running server lets this client in."""

    def __init__(self, settings: Settings, known: Iterable[Spec]) -> None:
        self.specs: dict[ModelRef, Spec] = {}
        self._settings, self._known = settings, [*known, *standard_specs()]
        self._generator: Engine | None = None  # the last that could generate text

    @property
    def fingerprints(self) -> dict[str, str]:
        return {str(ref): spec.fingerprint for ref, spec in self.specs.items()}

    def identify(self, ref: ModelRef, model: Model, engine: Engine) -> None:
        """Raises `NoVerdict` if a running server holds another model."""
        if model.spec and ref not in self.specs:
            self.specs[ref] = model.spec if engine.given else self._held(ref, model, model.spec, engine)
        if not model.embeds:
            self._generator = engine

    def is_admitted(self, model: Model, engine: Engine) -> bool:
        """Whether the server lets this client in somewhere. An encoder is not asked to generate."""
        if not model.embeds:
            return _has_an_open_path(self._clients(engine))
        if self._settings.embedding_url or not self._generator:
            return False
        return bool(engine.process) or _has_an_open_path(self._clients(self._generator))

    def _held(self, ref: ModelRef, model: Model, wanted: Spec, engine: Engine) -> Spec:
        try:
            return _held_spec(self._clients(engine), wanted, [wanted, *self._known])
        except (OtherModel, Unreachable, Broken):
            raise
        except NoVerdict as error:
            was_named = self._settings.embedding_model and not isinstance(error, TurnedAway)
            if ref == ECHO or was_named or not self.is_admitted(model, engine):
                raise
        return wanted  # the server is the right one, and has closed this path: the controls will say so

    def _clients(self, engine: Engine) -> Iterator[Client]:
        """The engine's usual client, and one for each other API that this run is about."""
        for api in dict.fromkeys([Api.OPENAI, *Selection.of(self._settings).named_apis]):
            with suppress(Unsupported):
                yield engine.client_for(api)


def _held_spec(clients: Iterable[Client], wanted: Spec, known: Sequence[Spec]) -> Spec:
    """The spec of the fixture that answers. A faulty engine gets the benefit of the doubt: the controls judge it."""
    fingerprint = _fingerprint(clients, wanted)
    if fingerprint is None:
        return wanted
    for spec in known:
        if spec.kind == wanted.kind and spec.fingerprint == fingerprint:
            return spec
    raise OtherModel(
        f"the server's {wanted.name}.gguf is stale or custom: its fingerprint is {fingerprint}, "
        f"and this sayback's is {wanted.fingerprint}",
        "Regenerate it with `sayback fixtures DIR` and reload the server, or give your own spec with --fixture.",
    )


def still_answers(client: Client, model: Model) -> bool:
    greeting = _EMBED_HELLO if model.embeds else _generating(client, _routes(client)[0], "hello")
    try:
        problem = client.send(greeting).problem
    except TurnedAway:
        return True
    return not problem or problem.kind not in ("hang", "broken")


def _has_an_open_path(clients: Iterable[Client]) -> bool:
    """Whether any path that generates text is open, and so the key is right."""
    for client in clients:
        for route in client.offer.routes.intersection(WHOLE):
            with suppress(TurnedAway):
                problem = client.send(minimal_request(route)).problem
                if not problem or problem.status == 400:
                    return True
    return False


def _fingerprint(clients: Iterable[Client], spec: Spec) -> str | None:
    """Through the first of a server's APIs that serves the model."""
    read = _FINGERPRINT_READERS.get(spec.kind)
    if not read:
        return None
    errors = []
    for client in clients:
        if spec.purpose is Purpose.EMBED and Route.EMBEDDINGS not in client.offer.routes:
            continue
        try:
            return read(client, spec)
        except (OtherModel, Unreachable):
            raise
        except NoVerdict as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return None


def _routes(client: Client) -> list[Route]:
    return [route for route in (*WHOLE, *STREAMED) if route in client.offer.routes]


def _generating(client: Client, route: Route, text: str) -> Request:
    return request_for(route, text, {"temperature": 0, "max_tokens": max(3, client.offer.least_limit)})


def _probe(client: Client, spec: EchoSpec, route: Route) -> Request:
    # Half a delay of fingerprints needs no calibration: wherever the reply starts, it starts on one.
    script = (*[Role.FINGERPRINT] * (DELAY // 2 + 2), END)
    return _generating(client, route, prompt_for(spec.vocabulary, script, 0))


def _echo_fingerprint(client: Client, spec: EchoSpec) -> str | None:
    replies: list[Reply] = []
    closed: TurnedAway | None = None
    for route in _routes(client):
        try:
            glance = _glance(client, spec, route)
        except TurnedAway as error:
            closed = closed or error
            continue
        replies.append(glance if glance.problem else client.send(_probe(client, spec, route)))
        if match := re.search(f"{FINGERPRINT_MARK}([0-9a-f]{{10}})", replies[-1].text):
            return match[1]
        if len(replies) == 2 and all(not reply.problem or reply.problem.kind == "hang" for reply in replies):
            break
    _check_could_be_echo(replies, closed)
    return None


def _check_could_be_echo(replies: Sequence[Reply], closed: TurnedAway | None) -> None:
    answers = [reply for reply in replies if not reply.problem]
    if not answers:
        raise closed or unusable([reply.problem for reply in replies if reply.problem], f"Check the URL.\n{SERVE_ECHO}")
    if not any(map(_could_be_echo, answers)):
        raise _not_echo(answers[0])


def _could_be_echo(reply: Reply) -> bool:
    if RUNNER_UP in reply.text or FINGERPRINT_MARK in reply.text:
        return True
    counted = (reply.usage or Usage()).prompt_tokens or 0
    return DELAY <= counted < DELAY * 1.5  # only a fixture's own vocabulary reads each cue as one token


def _glance(client: Client, spec: EchoSpec, route: Route) -> Reply:
    """Tell a trained model by a few cues, which it reads as many tokens. A whole script could take it minutes."""

    def cues(count: int) -> Reply:
        text = spec.vocabulary.cue_text((Role.FINGERPRINT,) * count)
        return client.send(_generating(client, route, text))

    few = cues(1)
    if few.usage and FINGERPRINT_MARK not in few.text and not re.match(r"\(\w+\)", few.text):
        more = cues(1 + _GLANCE).usage or Usage()
        if (more.prompt_tokens or 0) - (few.usage.prompt_tokens or 0) > 2 * _GLANCE:
            raise _not_echo(few)
    return few


def _not_echo(reply: Reply) -> OtherModel:
    return OtherModel(f"the server holds another model than echo.gguf: it said {redact(reply.text)[:60]!r}", SERVE_ECHO)


def _encoder_fingerprint(client: Client, spec: EncoderSpec) -> str | None:
    reply = client.send(_EMBED_HELLO)
    if reply.problem:
        raise unusable([reply.problem], f"Check the URL.\n{SERVE_ENCODER}")
    if not reply.vectors:
        return None
    values = reply.vectors[0].values
    if len(values) != encoder.WIDTH:
        cause = f"its vectors have {len(values)} values, not {encoder.WIDTH}"
        raise OtherModel(f"the server holds another model than {spec.name}.gguf: {cause}", SERVE_ENCODER)
    return encoder.fingerprint_in(values)


def _twin_fingerprint(client: Client, spec: TwinSpec) -> str | None:
    """Each twin has its own signature, so that of another one shows only as a prompt that is far too long."""
    reply = client.send(_generating(client, _routes(client)[0], spec.signature * twin_weights.DELAY))
    counted = (reply.usage or Usage()).prompt_tokens or 0
    if counted > 3 * twin_weights.DELAY and spec.signature not in reply.choice.reasoning + reply.text:
        hint = "Write it again with `sayback fixtures DIR --for MODEL`, and reload the server."
        raise OtherModel(f"the server's {spec.name}.gguf is stale, or the twin of another model", hint)
    return None


_FINGERPRINT_READERS: dict[str, Callable[[Client, Any], str | None]] = {
    EchoSpec.kind: _echo_fingerprint,
    EncoderSpec.kind: _encoder_fingerprint,
    TwinSpec.kind: _twin_fingerprint,
}
