"""Holding replies to their API's contract, and deciding to which finding a breach belongs.

An occasion is an option, an ending or a kind of first token with which an engine may break that contract. Checks hold
the reply of each occasion to the rules. Every other reply of a shipped check is held to them too, but a breach that an
occasion also shows is left to that occasion's case, so that one fault is one finding.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from sayback.engine.log import Exchange
from sayback.errors import AS_DESCRIBED, USUAL_SHAPE, Failure, Harm, NotRun, Unsupported
from sayback.exchange import GENERATION, Api, Reply
from sayback.probes.say import Say
from sayback.probes.tools import GET, GET_ALL, KEY
from sayback.protocols.contracts import openai
from sayback.protocols.contracts.common import Rule
from sayback.protocols.contracts.openai import Flaw
from sayback.script import is_text, spell

_WORDS = ("one", " two", " three")
_SCHEMA = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}}}
_NO_REPLY = (Failure, NotRun, Unsupported)  # the occasion's own case reports these
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", type(None): "null"}
_DEEPEST = 8


@dataclass(frozen=True)
class Occasion:
    play: Callable[[Say], Reply]
    includes: Callable[[Exchange], bool] = lambda exchange: True  # whether another request is such an occasion too
    elsewhere: tuple[Flaw, ...] = ()  # the breaches that a narrower check reports on this occasion
    in_a_chat: bool = False


def _with(field: str) -> Callable[[Exchange], bool]:
    return lambda exchange: field in exchange.request.fields


def _starts_inside_a_character(exchange: Exchange) -> bool:
    """A reply that the model read from its prompt has no script, and comes a byte at a time."""
    if not exchange.script:
        return not exchange.reply.text[:1].isascii()
    first = exchange.script[0]
    return isinstance(first, bytes) and not is_text(first)


def _says_nothing(exchange: Exchange) -> bool:
    return not exchange.reply.text and not exchange.reply.choice.calls


def _reasons(exchange: Exchange) -> bool:
    return bool(exchange.reply.choice.reasoning)


# The cases of the suite `stream`.
PLAIN = Occasion(
    lambda say: say(*"0123456789" * 7),
    elsewhere=tuple(flaw for flaw in Flaw if flaw is not Flaw.TEXT_KEY),
)
ON_ANY_ROUTE = {
    "plain": PLAIN,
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
    "tools": Occasion(lambda say: say(*_WORDS, tools=[GET]), _with("tools"), in_a_chat=True),
    "call": Occasion(lambda say: say(*say.call("get", KEY), tools=[GET]), _with("tools"), in_a_chat=True),
    "reasoning": Occasion(lambda say: say(*say.thinking("one"), " two"), _reasons, in_a_chat=True),
    "schema": Occasion(lambda say: say(*"{}", response_format=_SCHEMA), _with("response_format"), in_a_chat=True),
}


def _two_calls(say: Say) -> Reply:
    parallel = {"parallel_tool_calls": True} if say.offer.takes("parallel_tool_calls") else {}
    return say.tries(*say.call("get", KEY), *say.call("get", {"key": "é"}), tools=[GET], **parallel)


def _in_a_chat(play: Callable[[Say], Reply]) -> Occasion:
    return Occasion(play, in_a_chat=True)


# The cases of the suites of the other APIs.
OCCASIONS = {
    "text": Occasion(lambda say: say.tries("Hello", " world")),
    "empty": Occasion(lambda say: say.tries()),
    "split-first-token": Occasion(lambda say: say.tries(*spell("é"), "one")),
    "budget": Occasion(lambda say: say.tries(*"abcdefghijklmnopqrstuvwxyz", max_tokens=16)),
    "repeats": Occasion(lambda say: say.tries(*"." * 40, "one")),
    "stop-string": Occasion(lambda say: say.tries("one", " ST", "OP", " two", stop=["zz", "STOP"])),
    "reasoning": _in_a_chat(lambda say: say.tries(*say.thinking("one", " two"), "Hello")),
    "cut-reasoning": _in_a_chat(lambda say: say.tries(*say.thinking(*"abcdefghijklmnopqrst"), max_tokens=16)),
    "call": _in_a_chat(lambda say: say.tries(*say.call("get", KEY), tools=[GET])),
    "call-without-arguments": _in_a_chat(lambda say: say.tries(*say.call("get_all", {}), tools=[GET_ALL])),
    "cut-call": _in_a_chat(lambda say: say.tries(*say.call("get", {"key": "abcdefgh"}), tools=[GET], max_tokens=18)),
    "text-then-call": _in_a_chat(lambda say: say.tries("Hello", *say.call("get", KEY), tools=[GET])),
    "reasoning-then-call": _in_a_chat(lambda say: say.tries(*say.thinking("one"), *say.call("get", KEY), tools=[GET])),
    "two-calls": _in_a_chat(_two_calls),
}


def occasions(*names: str, without: Iterable[str] = ()) -> dict[str, Occasion]:
    """Rows for a check: the occasions with these names, or else all."""
    return {name: OCCASIONS[name] for name in names or OCCASIONS if name not in without}


def played(say: Say, occasion: Occasion) -> Reply:
    """The occasion's reply. It is asked for once, and is on record for each check that judges it."""

    def play() -> Exchange:
        occasion.play(say)
        return say.session.log.last

    exchange = say.once(occasion, play)
    say.session.log.add(exchange)
    if problem := exchange.reply.problem:
        if problem.is_refusal:
            raise Unsupported(f"refused: {problem}")
        raise NotRun("the request fails, which is for another check to report")
    return exchange.reply


def expect_kept(say: Say, occasion: Occasion, *rules: Rule) -> None:
    """Assert that the occasion's reply keeps these rules: by default, all of its API's."""
    __tracebackhide__ = True
    reply = played(say, occasion)
    expect_no_breach(reply, _breaches(say.session.log.last, rules or say.contract.rules))


def expect_always_kept(say: Say, rule: Rule) -> None:
    """Assert a rule that is the same for all occasions, on each one that gets a reply."""
    __tracebackhide__ = True
    played(say, OCCASIONS["text"])
    for occasion in _on_its_route(say, OCCASIONS.values()):
        try:
            played(say, occasion)
        except _NO_REPLY:
            continue
        expect_kept(say, occasion, rule)


def expect_shape(say: Say, occasion: Occasion) -> None:
    """Assert that an occasion brings no breach beyond those of a plain reply, and those that other checks report."""
    __tracebackhide__ = True
    rules = _rules_of_stream(say)
    usual = set() if occasion is PLAIN else _shown_by(say, PLAIN, rules)
    reply = occasion.play(say)
    expect_no_breach(reply, _breaches(say.session.log.last, rules) - usual - set(occasion.elsewhere))


def expect_kept_so_far(say: Say) -> None:
    """Assert the rules for each finished reply that a check has had through its own API."""
    for exchange in say.session.log.exchanges:
        expect_no_breach(exchange.reply, new_breaches(say, exchange), "the claim holds, but the reply breaks a rule")


def expect_no_breach(reply: Reply, breaches: Iterable[str], message: str = "") -> None:
    __tracebackhide__ = True
    found = set(breaches)
    if flaws := [flaw.value for flaw in Flaw if flaw in found]:
        raise Failure(message, expected=USUAL_SHAPE, observed=flaws, harm=Harm.SHAPE, reply=reply)
    if found:
        raise Failure(message, expected=AS_DESCRIBED, observed=sorted(found), harm=Harm.SHAPE, reply=reply)


def new_breaches(say: Say, exchange: Exchange) -> set[str]:
    """Those of a reply that no occasion shows. A reply that was cut off is its own check's business."""
    request, reply = exchange.request, exchange.reply
    is_finished = not reply.problem and request.hang_up_after is None and reply.finish_reason
    if request.route not in GENERATION or exchange.api is not say.api or not is_finished:
        return set()
    own = say.on(request.route)
    found = _not_shown(own, exchange, _rules_of_stream(own), (ON_ANY_ROUTE | IN_A_CHAT).values())
    if own.api is not Api.OPENAI:
        found |= _not_shown(own, exchange, own.contract.rules, OCCASIONS.values())
    return found


def _rules_of_stream(say: Say) -> Sequence[Rule]:
    """Those that the suite `stream` judges. Each other API has a suite for its own."""
    return say.contract.rules if say.api is Api.OPENAI else openai.OF_ANY_PROTOCOL.rules


def _not_shown(say: Say, exchange: Exchange, rules: Sequence[Rule], occasions: Collection[Occasion]) -> set[str]:
    breaches = _breaches(exchange, rules)
    for occasion in _on_its_route(say, occasions):
        if breaches and occasion.includes(exchange):
            breaches -= _shown_by(say, occasion, rules)
    return breaches


def _shown_by(say: Say, occasion: Occasion, rules: Sequence[Rule]) -> set[str]:
    with say.session.log.aside(), suppress(*_NO_REPLY):
        played(say, occasion)
        return _breaches(say.session.log.last, rules)
    return set()


def _on_its_route(say: Say, occasions: Iterable[Occasion]) -> list[Occasion]:
    return [occasion for occasion in occasions if say.route.chat or not occasion.in_a_chat]


def _breaches(exchange: Exchange, rules: Iterable[Rule]) -> set[str]:
    return {breach for rule in rules for breach in rule(exchange.reply, exchange.request)}


def shape_of(values: Iterable[object], depth: int = 0) -> object:
    """The keys and types that JSON values have among them, so that a gate shows a field that has gone.

    Objects are merged into one, and so are the items of lists.
    """
    listed = list(values)
    objects = [value for value in listed if isinstance(value, dict)]
    lists = [value for value in listed if isinstance(value, list)]
    if depth == _DEEPEST and (objects or lists):
        return "nested"
    if objects:
        by_key: dict[str, list[object]] = {}
        for each in objects:
            for key, value in each.items():
                by_key.setdefault(key, []).append(value)
        return {key: shape_of(by_key[key], depth + 1) for key in sorted(by_key)}
    if lists:
        items = list(chain.from_iterable(lists))
        return [shape_of(items, depth + 1)] if items else []
    return " or ".join(sorted({_TYPES[type(value)] for value in listed}))
