"""Sending the user's own requests. What is kept of each is counts and hashes, for a gate to hold against OLD's."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sayback.errors import Declined, Failure, Harm, Inapplicable, Unsupported, UsageError
from sayback.exchange import OMIT, Api, Reply, Request, Route
from sayback.features import Feature
from sayback.models.twin.chat_template import undated
from sayback.probes.tools import calls_in
from sayback.probes.weights import odds, requests
from sayback.probes.weights.asking import RealModel
from sayback.probes.weights.requests import BadLine, OwnRequest
from sayback.protocols.http_client import HttpClient
from sayback.protocols.writing import merged
from sayback.results.measurements import MOST_FAULTS, UNSENT, Measurement, Replayed
from sayback.script import bytes_of
from sayback.text import numbered

_TOKENS, _TOKENS_FOR_A_CALL, _KEPT_PLACES, _ALTERNATIVES = 16, 128, 12, 20
# They would undo the limit on the reply, or change its form.
_OF_THE_REPLY = (
    "stream_options", "max_completion_tokens", "n_predict", "n", "n_cmpl", "post_sampling_probs", "response_fields",
)  # fmt: skip


def replayed(model: RealModel) -> Measurement:
    path = model.spec.deployment.requests
    if not path:
        raise Inapplicable("the model has no `requests`")
    model.needs(Feature.HTTP)

    def replay() -> Measurement:
        lines: list[Replayed] = []
        try:
            lines.extend(_lines(model, path))
            blank = _with_noise(model) if any(line.odds for line in lines) else Measurement("odds")
        except Declined:
            _expect_no_error(lines)  # one hang spends the whole time budget
            raise
        return replace(blank, kind="replay", subject=requests.digest(path), lines=tuple(lines))

    try:
        return model.once("replay", replay)
    except UsageError as error:
        raise Declined(error.message) from None


def expect_served(measured: Measurement) -> None:
    """A refusal is the engine's right. A gate sees it if it is new."""
    __tracebackhide__ = True
    _expect_no_error(measured.lines)
    if all(line.problem or line.skipped for line in measured.lines):
        first = measured.lines[0]
        raise Declined(f"none of its requests is served: line {first.line} {first.skipped or f'gets {first.problem}'}")


def _expect_no_error(lines: Sequence[Replayed]) -> None:
    __tracebackhide__ = True
    failed = [line for line in lines if line.fault] or [line for line in lines if line.is_error]
    if failed:
        where = numbered("line", [line.line for line in failed])
        fault, harm = failed[0].fault, Harm.SERVER_ERROR
        raise Failure(
            f"on {where}", expected="a reply or a refusal", observed=failed[0].problem, fault=fault, harm=harm
        )


def _lines(model: RealModel, path: Path) -> Iterator[Replayed]:
    faults = 0
    for each in requests.requests_in(path, embeds=model.embeds):
        if faults == MOST_FAULTS:
            yield Replayed(each.line, skipped=UNSENT)
        else:
            line = _line(model, each)
            faults += bool(line.fault)
            yield line


def _with_noise(model: RealModel) -> Measurement:
    try:
        return odds.blank(model)
    except Unsupported:
        return Measurement("odds", floor=odds.floor_of(model))


def _line(model: RealModel, own: OwnRequest | BadLine) -> Replayed:
    if isinstance(own, BadLine):
        return Replayed(own.line, skipped=own.why)
    model.check_budget()
    with model.session.privately(), model.session.log.aside():
        try:
            return _sent(model.through(own.api, own.route), own)
        except Unsupported:
            return Replayed(own.line, skipped=f"is for a route of the {own.api.value} API that the engine lacks")
        except Failure as failure:
            problem = failure.reply.problem if isinstance(failure.reply, Reply) else None
            words = problem.without_words if problem else "logprobs that are no numbers"
            return Replayed(own.line, problem=words, is_error=True, fault=failure.fault)


def _sent(model: RealModel, own: OwnRequest) -> Replayed:
    """Some engines turn logprobs down beside tools, so a request that fails with them is sent again without."""
    client = model.client
    assert isinstance(client, HttpClient)
    for with_logprobs in (True, False):
        body = merged(own.body, {"model": client.model, **_overrides(own, model, with_logprobs=with_logprobs)})
        reply = model.attempt(Request(own.route, {}, json.dumps(body).encode()))
        if not reply.problem:
            break
    if reply.problem:
        is_error = reply.problem.is_server_error and not reply.problem.is_about_context
        return Replayed(own.line, problem=reply.problem.without_words, is_error=is_error)
    key = json.dumps(own.body, sort_keys=True)
    steps, shown = reply.choice.logprobs, _shown_prompt(model, own, body)
    return Replayed(
        own.line,
        prompt=shown and _hashed(key, undated(shown)),
        tokens=reply.usage.prompt_tokens if reply.usage and undated(shown) == shown else None,
        path=tuple(_hashed(key, odds.token_text(step)) for step in steps),
        odds=tuple(odds.disguised(odds.odds_in(step), key) for step in steps[:_KEPT_PLACES]),
        calls=_hashed(key, calls_in(reply)) if reply.choice.calls else "",
        is_whole=reply.finish_reason != "length",
    )


def _overrides(own: OwnRequest, model: RealModel, *, with_logprobs: bool) -> Mapping[str, Any]:
    """A short, greedy and whole reply."""
    if own.route is Route.EMBEDDINGS:
        return {}
    limit = _TOKENS_FOR_A_CALL if own.body.get("tools") else _TOKENS
    logprobs: dict[str, Any] = {"logprobs": True, "top_logprobs": _ALTERNATIVES}
    greedy: dict[str, Any] = {"temperature": 0, "max_tokens": limit}
    if own.api is Api.MESSAGES:
        logprobs = {}
    elif own.api is Api.RESPONSES:
        greedy, logprobs = {"temperature": 0, "max_output_tokens": limit}, {}
    elif own.api is Api.NATIVE and model.has(Feature.JSON_LINES):
        greedy = {"options": {"temperature": 0, "num_predict": limit}}
    elif own.api is Api.NATIVE:
        greedy, logprobs = {"temperature": 0, "n_predict": limit}, {"n_probs": _ALTERNATIVES}
    elif own.route is Route.COMPLETION:
        logprobs = {"logprobs": _ALTERNATIVES}
    if not with_logprobs:
        logprobs = dict.fromkeys(logprobs, OMIT)
    return dict.fromkeys(_OF_THE_REPLY, OMIT) | {"stream": False} | greedy | logprobs


def _shown_prompt(model: RealModel, own: OwnRequest, body: Mapping[str, Any]) -> str:
    """Nothing, if the engine does not show it. One that holds a picture has a marker which can vary by start."""
    if (own.api, own.route) != (Api.OPENAI, Route.CHAT):
        return ""
    with suppress(Unsupported):
        shown = model.wherever(Route.TEMPLATE).attempt(Request(Route.TEMPLATE, {}, json.dumps(body).encode())).text
        return "" if "<__media" in shown else shown
    return ""


def _hashed(key: str, value: object) -> str:
    """Only somebody who has the request can test a guess."""
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return hashlib.sha256(bytes_of(f"{key}\0{text}")).hexdigest()[:8]
