"""Generation through an engine's own API. A check of a field that this API lacks is `unsupported`."""

from dataclasses import asdict
from typing import Any

from sayback import (
    CHAT,
    COMPLETION,
    DICE,
    END,
    OMIT,
    STREAMED,
    Api,
    Failure,
    Feature,
    Harm,
    Route,
    Say,
    cases,
    expect,
    expect_effect,
    must,
    observed,
    spell,
)
from sayback.probes import clients
from sayback.probes.clients import ClientMessage
from sayback.probes.contract import OCCASIONS, Occasion, expect_kept, played
from sayback.probes.tools import json_value
from sayback.script import DICE_FACES
from sayback.sources import LLAMA_SERVER, OLLAMA_API, OLLAMA_CLIENT, OLLAMA_SCHEMA

ON_ANY_ROUTE = {name: occasion for name, occasion in OCCASIONS.items() if not occasion.in_a_chat}
IN_A_CHAT = {name: occasion for name, occasion in OCCASIONS.items() if occasion.in_a_chat}
COLOR = {"type": "object", "properties": {"color": {"type": "string", "enum": ["red"]}}, "required": ["color"]}
Tokens = tuple[Any, ...]


@must(f"{OLLAMA_SCHEMA} and {LLAMA_SERVER}", apis=Api.NATIVE)
@cases("occasion", ON_ANY_ROUTE)
def test_reply_has_its_fields_and_its_last_object(say: Say, occasion: Occasion) -> None:
    """Each object has the documented keys, and the last one alone is marked as that and says why the reply ended."""
    expect_kept(say, occasion)


@must(OLLAMA_SCHEMA, apis=Api.NATIVE, routes=CHAT)
@cases("occasion", IN_A_CHAT)
def test_chat_has_its_fields_and_its_last_object(say: Say, occasion: Occasion) -> None:
    """With reasoning and calls too, each object has the documented keys, and the last one alone is marked as that."""
    expect_kept(say, occasion)


@must(OLLAMA_CLIENT, apis=Api.NATIVE, needs=Feature.JSON_LINES, harm=Harm.TEXT)
@cases("occasion", ON_ANY_ROUTE)
def test_official_client_reads_the_reply(say: Say, occasion: Occasion) -> None:
    """The API's official client reads the text and the counts that are on the wire."""
    reply = played(say, occasion)
    assert asdict(clients.ollama_message(reply, say.route)) == asdict(ClientMessage.of(reply))


@must(OLLAMA_CLIENT, apis=Api.NATIVE, routes=CHAT, needs=Feature.JSON_LINES, harm=Harm.TEXT)
@cases("occasion", IN_A_CHAT)
def test_official_client_reads_reasoning_and_calls(say: Say, occasion: Occasion) -> None:
    """The API's official client reads the reasoning and the calls that are on the wire."""
    reply = played(say, occasion)
    assert asdict(clients.ollama_message(reply, say.route)) == asdict(ClientMessage.of(reply))


@must(OLLAMA_API, apis=Api.NATIVE, routes=STREAMED, needs=Feature.JSON_LINES, harm=Harm.SHAPE)
def test_reply_is_streamed_by_default(say: Say) -> None:
    """A request that does not say `stream` gets a stream."""
    reply = say(*"abcdef", extra={"stream": OMIT})
    assert (reply.text, len(reply.chunks) > 1) == ("abcdef", True)


@must(LLAMA_SERVER, apis=Api.NATIVE, routes=COMPLETION, harm=Harm.TEXT)
@cases(
    "tokens, options",
    {
        "words": (("Hello", " world"), {}),
        "split-character": (("x", *spell("😀"), "y"), {}),
        "held-text": (("one", "ST", "x"), {"stop": ["STOP"]}),
    },
)
def test_generated_ids_are_the_scripts(say: Say, tokens: Tokens, options: dict[str, Any]) -> str:
    """With `return_tokens` a reply has the id of each token that the model said, with or without the end token."""
    given, wanted = list(say(*tokens, return_tokens=True, **options).choice.tokens), list(map(say.id_of, tokens))
    if given == [*wanted, say.id_of(END)]:
        return "with the end token"
    expect_effect(given, wanted, without=[])
    return "without the end token"


@must(
    LLAMA_SERVER,
    apis=Api.NATIVE,
    routes=COMPLETION,
    needs=Feature.LOGPROB_IDS,
    after="logprobs/each_token_has_an_entry",
    harm=Harm.TEXT,
)
def test_logprobs_have_their_tokens_ids(say: Say) -> None:
    """An entry and each of its alternatives has the id of its own token."""
    entries = [each for entry in say(DICE, logprobs=4).choice.logprobs[:1] for each in (entry, *entry.top)]
    faces = [each for each in entries if each.token in DICE_FACES]
    assert faces, "an entry for the token"
    assert [each.id for each in faces] == [say.id_of(each.token) for each in faces]


@must(LLAMA_SERVER, apis=Api.NATIVE, routes=STREAMED, needs=Feature.TIMINGS, after="usage/counts_are_reported")
def test_timings_fit_the_reply(say: Say) -> None:
    """The timings count the reply's own tokens, and their durations are above zero and within the time that it took."""
    for before in ("a", "a"):  # the second prompt is cached
        reply = say(*"abcdefgh", before=before, usage=True)
        timings, usage = reply.timings, reply.usage
        if not (timings and usage):
            raise Failure(expected="timings", observed=None, harm=Harm.SHAPE)
        durations = (timings.prompt_seconds or 0, timings.reply_seconds or 0)
        found = {
            "reply tokens": timings.reply_tokens == usage.completion_tokens,
            "prompt tokens": None in (timings.prompt_tokens, timings.cached_tokens)
            or (timings.prompt_tokens or 0) + (timings.cached_tokens or 0) == usage.prompt_tokens,
            "durations": min(durations) > 0 and sum(durations) < reply.chunks[-1].seconds + 0.1,
        }
        if wrong := [f"the {name} do not fit" for name, fits in found.items() if not fits]:
            raise Failure(expected="timings that fit the reply", observed=wrong, harm=Harm.SHAPE)


def expect_the_schema(say: Say, **options: Any) -> None:
    wish, schema = '{"color": "bed"}', {"type": "json_schema", "json_schema": {"name": "answer", "schema": COLOR}}
    reply = say(*spell(wish), response_format=schema, limit=150, **options)
    expect_effect(json_value(reply.text), {"color": "red"}, without=json_value(wish))


@must(OLLAMA_API, apis=Api.NATIVE, routes=COMPLETION, optional=True, harm=Harm.TEXT)
def test_schema_is_enforced_on_a_raw_prompt(say: Say) -> None:
    """With a JSON schema a raw completion fits it, though the model wants to give another value."""
    expect_the_schema(say)


@must(OLLAMA_API, apis=Api.NATIVE, routes=CHAT, after="structured/schema_is_enforced", harm=Harm.TEXT)
@cases("think", {"unset": OMIT, "on": True})
def test_schema_is_enforced_when_reasoning_is_allowed(say: Say, think: object) -> None:
    """A model that may reason, and answers at once, is held to the schema all the same."""
    say.needs("think")
    expect_the_schema(say, extra={"think": think})


@must(OLLAMA_API, apis=Api.NATIVE, optional=True, harm=Harm.TEXT)
@cases("think", {"on": True, "off": False})
def test_think_says_whether_reasoning_is_split_off(say: Say, think: bool) -> str:
    """With `think` on, reasoning comes in its own field; with it off, none does, and the answer is kept."""
    tokens = (*say.thinking("one", " two"), "Hello")
    choice = say(*tokens, think=think).choice
    forms = {("", say.text(*tokens)): "left in the text", ("", "Hello"): "dropped"}
    if think:
        expect_effect((choice.reasoning, choice.text), ("one two", "Hello"), without=("", say.text(*tokens)))
        return "split off"
    assert (choice.reasoning, choice.text) in list(forms)
    return forms[choice.reasoning, choice.text]


@must(OLLAMA_API, apis=Api.NATIVE, routes=COMPLETION, sequence=True, harm=Harm.TEXT)
@cases("system", {"plain": "", "with-system": "Be brief."})
def test_prompt_that_is_not_raw_is_a_chat(say: Say, system: str) -> None:
    """Without `raw`, the model finds the prompt and `system` just as it finds them in a chat."""
    say.needs("raw")
    chat = say.on(Route.CHAT)
    in_a_chat = chat.reads_back("Say this back.", [{"role": "system", "content": system}] if system else [])
    text = say.session.log.last.request.fields["messages"][-1]["content"]
    wanted = say.session.log.last.reply.text
    in_a_chat.expect()
    expect(say.send(say.asking(text, limit=say.reach, system=system or OMIT, extra={"raw": OMIT})), wanted)


@must(LLAMA_SERVER, apis=Api.NATIVE, routes=Route.COMPLETION, models="echo-no-tools", optional=True, harm=Harm.TEXT)
def test_filling_in_marks_prefix_and_suffix(say: Say) -> str:
    """To fill in, the model finds the prefix and the suffix whole, each with its token, and then the middle's token."""
    padding = say.padding(240)
    text = say.send(say.asking(f"{padding}PRE", suffix=f"{padding}SUF", max_tokens=say.reach)).text.lstrip(padding[:10])
    heard = text.replace(padding, "")
    orders = {"PRE(fim_suffix)SUF(fim_middle)": "prefix first", "SUF(fim_prefix)PRE(fim_middle)": "suffix first"}
    assert heard in list(orders)
    return orders[heard]


@observed(LLAMA_SERVER, apis=Api.NATIVE, routes=Route.COMPLETION)
def test_stop_as_a_string(say: Say) -> object:
    """What becomes of "one STOP two" with a stop string that is not in a list."""
    reply = say.tries("one", " ST", "OP", " two", extra={"stop": "STOP", "options": {"stop": "STOP"}})
    return f"HTTP {reply.problem.status}" if reply.problem else reply.text
