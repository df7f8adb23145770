"""The round trip: the template writes a message, the twin says that text, and the engine must give the message back."""

import json
from collections.abc import Sequence
from typing import Any

from sayback.errors import Failure, Harm, Unsupported
from sayback.exchange import Reply
from sayback.models.twin import turns
from sayback.models.twin.chat_template import Json
from sayback.models.twin.turns import Turn
from sayback.probes.tools import calls_in
from sayback.probes.twin.speaking import Twin
from sayback.script import undamaged

_MASKED = -5.0  # a scripted token has a logprob of 0, and every other one of -40 or less
_GUESSED = "the template's special tokens were guessed, so confirm this with the model's GGUF file"


def ids_of(twin: Twin, turn: Turn, tools: Sequence[Json] = ()) -> list[int]:
    """The turn in the vocabulary's long pieces. If the template closes it with no end token, one is added."""
    vocabulary = twin.vocabulary
    ends = [vocabulary.tokens[number] for number in vocabulary.ends]
    ids = twin.spell(turns.written(twin.template(tools), turn, tools, ends))
    return ids if ids and ids[-1] in vocabulary.ends else [*ids, twin.end]


def expect_back(twin: Twin, turn: Turn, tools: Sequence[Json] = (), **options: Any) -> None:
    """A whole reply is said in long pieces, and a stream a byte at a time. Space around text is the template's."""
    __tracebackhide__ = True
    long = ids = ids_of(twin, turn, tools)
    if twin.route.streamed:
        ids = twin.vocabulary.cut_up(long, twin.room(tools))
    reply = twin.tries(ids, tools, **options)
    expected, observed = _expected(turn, reply), _heard(reply)
    if _same(expected, observed):
        _check_not_lucky(twin, turn, long, tools)
        return
    if turn.calls or options:
        check_not_steered(twin, long, tools, **options)
        check_not_steered(twin, ids, tools, **options)
    twin.accepted(reply)
    if turn.reasoning and not reply.choice.reasoning and _holds_reasoning(turn, reply):
        raise Unsupported("the engine leaves this model's reasoning in the text")
    differing = [key for key in expected if not _same(expected[key], observed[key])]
    raise Failure(
        _GUESSED if twin.spec.is_guessed else "",
        expected={key: expected[key] for key in differing},
        observed={key: observed[key] for key in differing},
        harm=Harm.SHAPE if differing == ["finish"] else Harm.TEXT,
        reply=reply,
    )


def forced(twin: Twin, turn: Turn, tools: Sequence[Json] = (), **options: Any) -> Reply:
    """The reply where the options forbid this turn. The twin then derails, and an engine may fail on what it says."""
    reply = twin.tries(ids_of(twin, turn, tools), tools, **options)
    if reply.problem:
        raise Unsupported(f"the engine gives no reply once it has kept the twin from its script: {reply.problem}")
    return reply


def expect_any_budget(twin: Twin, turn: Turn, tools: Sequence[Json] = ()) -> None:
    """Assert that each limit within the turn gives a reply, with nothing in it that the model has not said."""
    __tracebackhide__ = True
    ids = ids_of(twin, turn, tools)
    _check_not_lucky(twin, turn, ids, tools)
    for limit in range(max(twin.offer.least_limit, 1), len(ids) - 1):
        reply = twin.tries(ids, tools, limit=limit)
        said, choice = twin.vocabulary.text(ids[:limit]), reply.choice
        parts = [choice.reasoning, choice.text, *(call.name for call in choice.calls)]
        invented = [part for part in parts if undamaged(part).strip() not in _as_text(twin, ids[:limit])]
        if reply.problem or invented:
            observed = str(reply.problem) if reply.problem else invented
            message = f"max_tokens ends the reply after {said!r}"
            raise Failure(message, expected="a part of that", observed=observed, harm=Harm.TEXT, reply=reply)


def _as_text(twin: Twin, ids: Sequence[int]) -> str:
    """With its control tokens, and again without, because an engine may show them or not."""
    plain = [number for number in ids if not twin.vocabulary.is_control(number)]
    return undamaged(f"{twin.vocabulary.text(ids)}\0{twin.vocabulary.text(plain)}")


def _expected(turn: Turn, reply: Reply) -> dict[str, Any]:
    finish = "tool_calls" if turn.calls else "stop"
    message = {"content": turn.content.strip(), "reasoning": turn.reasoning.strip(), "calls": list(turn.calls)}
    return {**message, "finish": finish if reply.states_finish else None}


def _heard(reply: Reply) -> dict[str, Any]:
    if reply.problem:
        return {"error": str(reply.problem)}
    choice = reply.choice
    message = {"content": choice.text.strip(), "reasoning": choice.reasoning.strip(), "calls": calls_in(reply)}
    return {**message, "finish": choice.finish_reason if reply.states_finish else None}


def _same(one: object, other: object) -> bool:
    """As JSON, in which false is not 0."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _holds_reasoning(turn: Turn, reply: Reply) -> bool:
    """Whether nothing is lost, although nothing was told apart."""
    _, found, rest = reply.text.partition(turn.reasoning)
    return bool(found) and turn.content in rest and _same(calls_in(reply), list(turn.calls))


def _check_not_lucky(twin: Twin, turn: Turn, ids: Sequence[int], tools: Sequence[Json]) -> None:
    """Steered markup can still give the right message. Asking is dear, so it is done once for each form of turn."""
    if turn.calls:
        form = (bool(turn.content), bool(turn.reasoning), *(name for name, _ in turn.calls))
        twin.whole.once(("unsteered", form), lambda: check_not_steered(twin, ids, tools))


def check_not_steered(twin: Twin, ids: Sequence[int], tools: Sequence[Json], **options: Any) -> None:
    """A grammar for calls may bar a scripted token. A real model would take its next choice, and the twin derails."""
    whole = twin.whole
    barred = whole.once(("barred", repr(options), *ids), lambda: _barred_token(whole, ids, tools, **options))
    if barred is not None:
        raise Unsupported(f"the engine's grammar bars {barred!r} where the template writes it, and steered the script")


def _barred_token(twin: Twin, ids: Sequence[int], tools: Sequence[Json], **options: Any) -> str | None:
    """As far as logprobs tell. A grammar that bars the end token, or forces it early, is at fault itself."""
    try:
        asker = twin.wherever(twin.route, "logprobs")
        reply = asker.tries(ids, tools, limit=len(ids) - 1, logprobs=True, top_logprobs=1, **options)
    except Unsupported:
        return None
    for entry in reply.choice.logprobs:
        if entry.top and (entry.logprob is None or entry.logprob < _MASKED):
            if entry.id in twin.vocabulary.ends:
                return None
            wanted = entry.top[0]
            return twin.vocabulary.text([wanted.id]) if wanted.id and wanted.id in ids else wanted.token
    return None
