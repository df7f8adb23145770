"""The occasions on which a reply is held to its API's own contract, and to which finding a breach belongs.

Each rule of a contract is a check, with a case for each occasion. Every other reply of a shipped check is held to the
rules too, but a breach that an occasion also shows is left to that case, so that one fault is one finding.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sayback.engine.log import Exchange
from sayback.errors import AS_DESCRIBED, Failure, Harm, NotRun, Unsupported
from sayback.exchange import GENERATION, Reply
from sayback.probes.say import Say
from sayback.probes.tools import GET, GET_ALL, KEY
from sayback.protocols.contracts.common import Rule
from sayback.script import spell


@dataclass(frozen=True)
class Occasion:
    play: Callable[[Say], Reply]
    in_a_chat: bool = False


def _two_calls(say: Say) -> Reply:
    parallel = {"parallel_tool_calls": True} if say.offer.takes("parallel_tool_calls") else {}
    return say.tries(*say.call("get", KEY), *say.call("get", {"key": "é"}), tools=[GET], **parallel)


def _in_a_chat(play: Callable[[Say], Reply]) -> Occasion:
    return Occasion(play, in_a_chat=True)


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
    expect_no_breach(reply, _breaches(say, reply, rules or say.contract.rules))


def expect_always_kept(say: Say, rule: Rule) -> None:
    """Assert a rule that is the same for all occasions, on each one that gets a reply."""
    __tracebackhide__ = True
    played(say, OCCASIONS["text"])
    for reply in _replies(say):
        expect_no_breach(reply, rule(reply, say.route))


def expect_no_breach(reply: Reply, breaches: Iterable[str], message: str = "") -> None:
    __tracebackhide__ = True
    if found := sorted(set(breaches)):
        raise Failure(message, expected=AS_DESCRIBED, observed=found, harm=Harm.SHAPE, reply=reply)


def expect_kept_so_far(say: Say) -> None:
    """Assert the rules for each finished reply that a check has had through its own API."""
    for exchange in say.session.log.exchanges:
        expect_no_breach(exchange.reply, new_breaches(say, exchange), "the claim holds, but the reply breaks a rule")


def new_breaches(say: Say, exchange: Exchange) -> set[str]:
    """Those of a reply that no occasion shows."""
    request, reply = exchange.request, exchange.reply
    is_finished = not reply.problem and request.hang_up_after is None and reply.finish_reason
    if request.route not in GENERATION or exchange.api is not say.api or not is_finished:
        return set()
    own = say.on(request.route)
    breaches = _breaches(own, reply, own.contract.rules)
    return breaches and breaches - _shown_by_occasions(own)


def _breaches(say: Say, reply: Reply, rules: Iterable[Rule]) -> set[str]:
    return {breach for rule in rules for breach in rule(reply, say.route)}


def _replies(say: Say) -> Iterator[Reply]:
    for occasion in OCCASIONS.values():
        if say.route.chat or not occasion.in_a_chat:
            try:
                reply = played(say, occasion)
            except (Failure, NotRun, Unsupported):  # the occasion's own cases report that
                continue
            yield reply


def _shown_by_occasions(say: Say) -> set[str]:
    rules = say.contract.rules
    return say.once("breaches", lambda: {breach for reply in _replies(say) for breach in _breaches(say, reply, rules)})
