"""The occasions on which an engine may break its API's contract: each option, ending and kind of first token."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sayback.engine.log import Exchange
from sayback.exchange import Reply
from sayback.probes.markup import is_text
from sayback.probes.say import Say
from sayback.probes.tools import GET, GET_ALL, KEY
from sayback.protocols.contracts.openai import Flaw
from sayback.script import spell

_WORDS = ("one", " two", " three")
_SCHEMA = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}}}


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
