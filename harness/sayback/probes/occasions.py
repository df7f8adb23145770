"""The occasions on which an engine may lose a reply's shape, and to which finding a flaw belongs.

Each occasion is a case of a check in the suite `stream`. Every other reply of a shipped check is judged too, but a flaw
that one of those cases also shows is left to that case, so that one fault is one finding.
"""

from collections.abc import Callable
from dataclasses import dataclass

from sayback.engine.log import Exchange
from sayback.errors import Failure, Harm, NotRun, Unsupported
from sayback.exchange import GENERATION, Reply
from sayback.probes.say import Say
from sayback.probes.shape import Flaw, flaws_of
from sayback.probes.tools import GET, KEY
from sayback.script import spell, text_of, undamaged

_WORDS = ("one", " two", " three")
_SCHEMA = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}}}


@dataclass(frozen=True)
class Occasion:
    play: Callable[[Say], Reply]
    includes: Callable[[Exchange], bool]  # whether another request is such an occasion too
    elsewhere: tuple[Flaw, ...] = ()  # those that a narrower check reports on this occasion


def _with(field: str) -> Callable[[Exchange], bool]:
    return lambda exchange: field in exchange.request.fields


def _starts_inside_a_character(exchange: Exchange) -> bool:
    """A reply that the model read from its prompt has no script, and comes a byte at a time."""
    if not exchange.script:
        return not exchange.reply.text[:1].isascii()
    first = exchange.script[0]
    return isinstance(first, bytes) and undamaged(text_of(first)) != text_of(first)


def _says_nothing(exchange: Exchange) -> bool:
    return not exchange.reply.text and not exchange.reply.choice.calls


_PLAIN = Occasion(
    lambda say: say(*"0123456789" * 7),
    lambda exchange: True,
    tuple(flaw for flaw in Flaw if flaw is not Flaw.TEXT_KEY),
)
ON_ANY_ROUTE = {
    "plain": _PLAIN,
    "empty": Occasion(lambda say: say(), _says_nothing, (Flaw.ROLE,)),
    "split-first-token": Occasion(lambda say: say(*spell("é"), "one"), _starts_inside_a_character),
    "budget": Occasion(
        lambda say: say(*_WORDS, max_tokens=2),
        lambda exchange: exchange.reply.finish_reason == "length",
        (Flaw.FINISH, Flaw.DONE, Flaw.TOTAL),
    ),
    "stop-string": Occasion(
        lambda say: say("ST", "x", "STOP", stop=["STOP"]), _with("stop"), (Flaw.FINISH, Flaw.DONE, Flaw.TOTAL)
    ),
    "usage": Occasion(
        lambda say: say(*_WORDS, usage=True), _with("stream_options"), (Flaw.FINISH, Flaw.DONE, Flaw.TOTAL)
    ),
    "logprobs": Occasion(lambda say: say(*_WORDS, logprobs=True if say.route.chat else 1), _with("logprobs")),
    "n": Occasion(lambda say: say(*_WORDS, n=2, temperature=0.5), _with("n"), (Flaw.FINISH, Flaw.INDEX, Flaw.TOTAL)),
}
IN_A_CHAT = {
    "tools": Occasion(lambda say: say(*_WORDS, tools=[GET]), _with("tools")),
    "call": Occasion(lambda say: say(*say.call("get", KEY), tools=[GET]), _with("tools")),
    "reasoning": Occasion(
        lambda say: say(*say.thinking("one"), " two"), lambda exchange: bool(exchange.reply.choice.reasoning)
    ),
    "schema": Occasion(lambda say: say(*"{}", response_format=_SCHEMA), _with("response_format")),
}


def expect_shape(say: Say, occasion: Occasion) -> None:
    """Assert that an occasion brings no flaw beyond those of a plain reply, and those that other checks report."""
    __tracebackhide__ = True
    usual = set() if occasion is _PLAIN else _remembered_flaws(say, _PLAIN)
    if flaws := _flaws(say, occasion) - usual - set(occasion.elsewhere):
        raise _failure(flaws, say.session.log.last.reply, "")


def expect_shapes_so_far(say: Say) -> None:
    """Assert the shape of each whole reply that a check has had. A flaw that an occasion shows is left to it."""
    for exchange in say.session.log.exchanges:
        if flaws := new_flaws(say, exchange):
            raise _failure(flaws, exchange.reply, "the claim holds, but the reply has lost its shape")


def new_flaws(say: Say, exchange: Exchange) -> set[Flaw]:
    """Those of a reply that no occasion shows."""
    request, reply = exchange.request, exchange.reply
    is_whole = not reply.problem and request.hang_up_after is None and reply.finish_reason
    if request.route not in GENERATION or not is_whole:  # a reply that was cut off is its own check's business
        return set()
    if exchange.api is not say.api:
        return set()
    flaws = flaws_of(request, reply, say.offer.features)
    for occasion in (ON_ANY_ROUTE | IN_A_CHAT if request.route.chat else ON_ANY_ROUTE).values():
        if flaws and occasion.includes(exchange):
            flaws -= _remembered_flaws(say.on(request.route), occasion)
    return flaws


def _flaws(say: Say, occasion: Occasion) -> set[Flaw]:
    reply = occasion.play(say)
    return flaws_of(say.session.log.last.request, reply, say.offer.features)


def _remembered_flaws(say: Say, occasion: Occasion) -> set[Flaw]:
    try:
        return say.once(("flaws", occasion), lambda: _flaws(say, occasion))
    except (Failure, NotRun, Unsupported):  # the occasion's own case reports that
        return set()


def _failure(flaws: set[Flaw], reply: Reply, message: str) -> Failure:
    observed = [flaw.value for flaw in Flaw if flaw in flaws]
    failure = Failure(message, expected="a reply of the usual shape", observed=observed, harm=Harm.SHAPE)
    failure.reply = reply
    return failure
