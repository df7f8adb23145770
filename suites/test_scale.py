"""The echo model at real sizes: many tools, long prompts and replies, queues, and several models on one server."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sayback import CHAT, OMIT, Api, Failure, Feature, Harm, Launch, Reply, Route, Say, cases, expect, must, should
from sayback.errors import A_REPLY
from sayback.models.echo import EchoSpec
from sayback.models.store import LONG_ECHO, siblings_of
from sayback.models.vocabulary import FINGERPRINT_MARK
from sayback.probes.tools import GET, KEY, agents_tools, calling, expect_calls, result, tool
from sayback.protocols.http_client import HttpClient
from sayback.script import Role
from sayback.sources import OPENAI_CHAT, openai, report

OPT_IN = True
LONG: dict[str, Any] = {"models": LONG_ECHO, "needs": Feature.HTTP, "harm": Harm.TEXT, "edition": 3}
MANY: dict[str, Any] = {"needs": (Feature.HTTP, Feature.CONCURRENT), "harm": Harm.TEXT, "edition": 3, "sequence": True}
PATIENCE = 4  # times --timeout
LETTERS = "abcdefghijklmnopqrstuvwxyz"
EDIT = {"path": "a.py", "edits": [{"old": "x", "new": "y"}], "limit": 4096}


def prompt_tokens(reply: Reply) -> int:
    return (reply.usage and reply.usage.prompt_tokens) or 0


def expect_whole_prompt(reply: Reply, least: int) -> None:
    __tracebackhide__ = True
    if 0 < prompt_tokens(reply) < least:
        raise Failure(expected=f"a prompt of over {least} tokens", observed="a shorter one", harm=Harm.TEXT)


def expect_each(say: Say, replies: Sequence[Reply], texts: Sequence[str]) -> None:
    __tracebackhide__ = True
    for reply, text in zip(replies, texts, strict=True):
        if reply.problem:
            raise Failure(expected=A_REPLY, observed=str(reply.problem), harm=Harm.SERVER_ERROR, reply=reply)
        expect(reply, text)


def cycle(say: Say, prompt: str) -> str:
    """What the model says again and again after a prompt that fills its reach with plain text."""
    return prompt + say.tail()


@must(openai("tools"), routes=CHAT, optional=True, **LONG)
@cases("number, arguments", {"first-required": (0, {"path": "a.py"}), "last-nested": (39, EDIT)})
def test_one_of_dozens_of_tools_is_called(say: Say, number: int, arguments: dict[str, Any]) -> None:
    """Of 40 tools in 22 kB, any can be called, with its optional keys or without, and all reach the prompt."""
    reply = say.patient(PATIENCE)(*say.call(f"step_{number}", arguments), tools=agents_tools(40))
    expect_calls(reply, (f"step_{number}", arguments))
    expect_whole_prompt(reply, 10_000)


@must(openai("tools"), routes=Route.CHAT, optional=True, harm=Harm.TEXT, edition=3)
@cases("shape", {"deep": "deep", "many-optional-keys": "keys", "long-enum": "enum"})
def test_large_schema_is_served(say: Say, shape: str) -> None:
    """A tool can be called that has objects 12 deep, 60 optional keys, or an enum of 300 values."""
    schema: dict[str, Any] = {"type": "string", "enum": [f"v{number}" for number in range(300)]}
    value: object = "v299"
    if shape == "deep":
        schema, value = {"type": "integer"}, 1
        for _ in range(12):
            schema, value = {"type": "object", "properties": {"a": schema}, "required": ["a"]}, {"a": value}
    if shape == "keys":
        schema = {"type": "object", "properties": {f"k{number}": {"type": "integer"} for number in range(60)}}
        value = {"k1": 1, "k59": 2}
    say.once("takes tools", lambda: say("x", tools=[GET]))
    expect_calls(say.insisting(*say.call("set", {"to": value}), tools=[tool("set", to=schema)]), ("set", {"to": value}))


@must(report("vllm", "issues/10126"), routes=(Route.COMPLETION, Route.CHAT_STREAM), **LONG)
def test_long_prompt_is_read_whole(say: Say) -> None:
    """A prompt of 17,000 tokens, whose reply is slow to start, is counted in full and answered."""
    reply = say.patient(PATIENCE)("one", " two", before=say.padding(17_000), usage=say.has(Feature.STREAM_USAGE))
    expect(reply, "one two", "stop")
    expect_whole_prompt(reply, 17_000)


@must(openai("messages"), routes=Route.CHAT, optional=True, **LONG)
@cases("with_calls", {"plain": False, "with-calls": True})
def test_conversation_of_many_turns(say: Say, with_calls: bool) -> None:
    """A conversation of 200 messages reaches the model in full, and its last is answered."""
    history: list[dict[str, Any]] = []
    for number in range(50 if with_calls else 100):
        history.append({"role": "user", "content": f"Question {number}?"})
        if with_calls:
            turns = json.dumps([calling("k"), result(f"Found {number}.")]).replace("call_12340", f"call_{number:05}")
            history += json.loads(turns)
        history.append({"role": "assistant", "content": f"Answer {number}."})
    options = {"tools": [GET]} if with_calls else {}
    reply = say.patient(PATIENCE)(*say.call("get", KEY) if with_calls else ["one"], history=history, **options)
    expect_calls(reply, *[("get", KEY)] * with_calls, text="" if with_calls else "one")
    expect_whole_prompt(reply, sum(len(each["content"]) + len(each["role"]) + 4 for each in history))


@must(openai("max_tokens"), routes=(Route.COMPLETION, Route.CHAT), **LONG)
def test_long_reply_reaches_its_limit(say: Say) -> None:
    """A reply passes 4,096 tokens, is right all the way, and says `length` at its limit."""
    prompt, rounds = say.padded(LETTERS), 17
    reply = say.patient(PATIENCE).send(say.asking(prompt, max_tokens=rounds * say.reach))
    expect(reply, cycle(say, prompt) * rounds, "length")


@must("https://github.com/unslothai/unsloth/pull/5174", routes=Route.CHAT_STREAM, apis=Api.OPENAI, **LONG)
def test_reply_without_a_limit_is_not_cut(say: Say) -> None:
    """A chat with no limit goes on past 8,192 tokens, if the model does and the context holds them."""
    prompt = say.padded(LETTERS)
    reply = say.patient(PATIENCE).send(replace(say.asking(prompt, max_tokens=OMIT), hang_up_after=8300))
    wanted = cycle(say, prompt)
    if reply.finish_reason or len(reply.text) < 32 * len(wanted):
        harm = Harm.IGNORED if reply.finish_reason == "length" else Harm.TEXT
        raise Failure(expected="it goes on", observed=f"it ends, and says {reply.finish_reason}", harm=harm)
    expect(reply, (wanted * (len(reply.text) // len(wanted) + 1))[: len(reply.text)])


@must(report("llama.cpp", "issues/23652"), routes=(Route.COMPLETION, Route.CHAT_STREAM), **MANY)
def test_requests_that_fit_alone_are_served_together(say: Say) -> None:
    """Four requests at once, each of 1,068 tokens and a reply of 512, are all served in a context of 4,096."""
    prompts = [say.padded(letter * 3) for letter in "ABCD"]
    requests = [say.asking(each[:3] + say.padding(809) + each, max_tokens=2 * say.reach) for each in prompts]
    texts = [cycle(say, prompt) * 2 for prompt in prompts]
    expect(say.send(requests[0]), texts[0])
    expect_each(say, say.patient(PATIENCE).together(requests), texts)


@should(OPENAI_CHAT, routes=(Route.COMPLETION, Route.CHAT_STREAM), **MANY | {"models": LONG_ECHO})
def test_requests_wait_in_a_queue(say: Say) -> None:
    """Of 24 requests at once, each with a prompt of 1,000 tokens, every one gets its own whole reply."""
    texts = [(LETTERS * 2)[number : number + 20] for number in range(24)]
    requests = [say.request(*text, before=text + say.padding(730)) for text in texts]
    expect_each(say, say.patient(PATIENCE).together(requests), texts)


@must(report("llama.cpp", "issues/11720"), routes=Route.CHAT_STREAM, hazardous=True, **MANY)
def test_clients_leave_in_numbers(say: Say) -> None:
    """After 24 clients at once have left their streams, the next request gets its own whole reply."""
    requests = [say.asking(f"{number} {say.padding(300)}", max_tokens=300) for number in range(24)]
    say.patient(PATIENCE).together([replace(request, hang_up_after=3) for request in requests])
    expect(say("one", " two"), "one two", "stop")


def to_each_model(say: Say) -> tuple[list[Any], list[str]]:
    """A request that has each of the router's models say its fingerprint, and what they should say."""
    client, spec = say.client, say.vocabulary.spec
    assert isinstance(client, HttpClient) and isinstance(spec, EchoSpec)
    siblings = siblings_of(spec)
    requests = [say.request(Role.FINGERPRINT, model=client.model + ending) for ending in siblings]
    return requests, [FINGERPRINT_MARK + sibling.fingerprint for sibling in siblings.values()]


ROUTED = {**MANY, "models": Launch.ROUTER.of("echo"), "routes": Route.CHAT, "apis": Api.OPENAI}


@must(report("llama.cpp", "issues/28774"), **ROUTED)
def test_each_model_of_a_server_answers_for_itself(say: Say) -> None:
    """Of three models on a server that holds one at a time, each request gets the one that it names."""
    requests, texts = to_each_model(say)
    expect_each(say, [say.attempt(request) for request in requests * 2], texts * 2)


@must(report("llama.cpp", "issues/28774"), after="scale/each_model_of_a_server_answers_for_itself", **ROUTED)
@cases("cold", {"cold": True, "warm": False})
def test_models_are_swapped_under_concurrent_requests(say: Say, cold: bool) -> None:
    """Requests that come at once, for three models on a server that holds one at a time, are each served by theirs."""
    requests, texts = to_each_model(say)
    say.restart()
    if not cold:
        say.send(requests[0])
    expect_each(say, say.patient(PATIENCE).together(requests), texts)
