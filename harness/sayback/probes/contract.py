"""Holding replies to their API's contract, and deciding to which finding a breach belongs.

Checks hold the reply of each occasion to the rules. Every other reply of a shipped check is held to them too, but a
breach that an occasion also shows is left to that occasion's case, so that one fault is one finding.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from sayback.engine.log import Exchange
from sayback.errors import AS_DESCRIBED, USUAL_SHAPE, Failure, Harm, NotRun, Unsupported
from sayback.exchange import GENERATION, Api, Reply
from sayback.probes.occasions import IN_A_CHAT, OCCASIONS, ON_ANY_ROUTE, PLAIN, Occasion
from sayback.probes.say import Say
from sayback.protocols.contracts import openai
from sayback.protocols.contracts.common import Rule

_NO_REPLY = (Failure, NotRun, Unsupported)  # the occasion's own case reports these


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
    if flaws := [flaw.value for flaw in openai.Flaw if flaw in found]:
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
