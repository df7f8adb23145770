"""All that an API lets a client send: `null` for an optional field, and a picture wherever one may stand."""

from typing import Any

from sayback import (
    Api,
    Failure,
    Feature,
    Harm,
    Launch,
    Logits,
    Request,
    Route,
    Say,
    Unsupported,
    Verbatim,
    cases,
    expect,
    must,
)
from sayback.models.miniatures import projector
from sayback.sources import LLAMA_SERVER, OLLAMA_API, OPENAI_CHAT

OPT_IN, SUITE = True, "scale"
NULLS: dict[str, Any] = {"needs": Feature.HTTP, "optional": True, "harm": Harm.TEXT, "edition": 3}
COMMON = "stop tools tool_choice metadata user service_tier parallel_tool_calls top_logprobs top_p"
OPENAI = f"""{COMMON} response_format max_completion_tokens reasoning_effort store modalities prediction audio functions
    function_call suffix echo best_of"""
OF_A_MESSAGE = "name tool_calls tool_call_id function_call refusal audio reasoning_content"
MESSAGES = "system stop_sequences tools tool_choice metadata thinking top_k top_p service_tier"
RESPONSES = f"{COMMON} instructions previous_response_id reasoning text include truncation store"
NATIVE = """stop grammar json_schema logit_bias samplers lora n_probs seed top_k cache_prompt id_slot images format
    tools think system template context suffix keep_alive options.stop options.seed options.top_k"""


def rows(fields: str) -> dict[str, str]:
    return {field: field for field in fields.split()}


def expect_no_effect(say: Say, field: str) -> None:
    outer, _, inner = field.partition(".")
    say.once("serves", lambda: say("one"))
    expect(say("one", " two", extra={outer: {inner: None} if inner else None}), "one two")


@must(OPENAI_CHAT, apis=Api.OPENAI, routes=(Route.COMPLETION, Route.CHAT), **NULLS)
@cases("field", rows(OPENAI))
def test_null_field_of_openai(say: Say, field: str) -> None:
    """An optional field that is null changes nothing, or is refused with a 4xx."""
    expect_no_effect(say, field)


@must(OPENAI_CHAT, apis=Api.OPENAI, routes=Route.CHAT, **NULLS)
@cases("field", rows(OF_A_MESSAGE))
def test_null_field_of_a_message(say: Say, field: str) -> None:
    """An optional field of an earlier reply that is null, as clients send it back, changes nothing or gets a 4xx."""
    history = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello.", field: None}]
    expect(say("one", " two", history=history), "one two")


@must(LLAMA_SERVER, apis=Api.MESSAGES, routes=Route.CHAT, **NULLS)
@cases("field", rows(MESSAGES))
def test_null_field_of_messages(say: Say, field: str) -> None:
    """An optional field of the Messages API that is null changes nothing, or is refused with a 4xx."""
    expect_no_effect(say, field)


@must(LLAMA_SERVER, apis=Api.RESPONSES, routes=Route.CHAT, **NULLS)
@cases("field", rows(RESPONSES))
def test_null_field_of_responses(say: Say, field: str) -> None:
    """An optional field of the Responses API that is null changes nothing, or is refused with a 4xx."""
    expect_no_effect(say, field)


@must(f"{OLLAMA_API} and {LLAMA_SERVER}", apis=Api.NATIVE, routes=(Route.COMPLETION, Route.CHAT), **NULLS)
@cases("field", rows(NATIVE))
def test_null_field_of_the_native_api(say: Say, field: str) -> None:
    """An optional field of an engine's own API that is null changes nothing, or is refused with a 4xx."""
    expect_no_effect(say, field)


def content(api: Api, url: str) -> list[dict[str, Any]]:
    """A text, and the picture if there is a URL, in this API's own words."""
    source = {"type": "base64", "media_type": "image/bmp", "data": url.partition(",")[2]}
    pictures: dict[Api, dict[str, Any]] = {
        Api.OPENAI: {"type": "image_url", "image_url": {"url": url}},
        Api.MESSAGES: {"type": "image", "source": source},
        Api.RESPONSES: {"type": "input_image", "image_url": url},
    }
    return [
        {"type": "input_text" if api is Api.RESPONSES else "text", "text": "See"},
        *([pictures[api]] if url else []),
    ]


def conversation(api: Api, place: str, url: str) -> list[dict[str, Any]]:
    asking, answer = {"role": "user", "content": "Look."}, {"role": "assistant", "content": "Yes."}
    if api is Api.NATIVE:
        showing = Verbatim(role="tool" if place == "result" else "user", content="See")
        showing |= {"images": [url.partition(",")[2]]} if url else {}
    elif place != "result":
        showing = Verbatim(role="user", content=content(api, url))
    elif api is Api.MESSAGES:
        block = {"type": "tool_result", "tool_use_id": "call_1", "content": content(api, url)}
        showing = Verbatim(role="user", content=[block])
    elif api is Api.RESPONSES:
        showing = Verbatim(type="function_call_output", call_id="call_1", output=content(api, url))
    else:
        showing = Verbatim(role="tool", tool_call_id="call_1", content=content(api, url))
    call = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    conversations: dict[str, list[Any]] = {
        "last": [showing],
        "earlier": [showing, answer, asking],
        "result": [asking, {**answer, "tool_calls": [call]}, showing],
    }
    return conversations[place]


@must(LLAMA_SERVER, models=Launch.PROJECTOR.of("mini-gemma3"), optional=True, harm=Harm.TEXT, edition=3)
@cases("api, place", {f"{api.value}-{place}": (api, place) for api in Api for place in ("last", "earlier", "result")})
def test_picture_reaches_the_model_wherever_it_stands(logits: Logits, api: Api, place: str) -> None:
    """A picture in the last message, an earlier one or a tool's result adds its tokens to the prompt, or gets a 4xx."""
    chat, counts = logits.plain.through(api, Route.CHAT), []
    for url in ("", projector.data_url(projector.picture(place))):
        fields = {"messages": conversation(api, place, url), "max_tokens": max(chat.offer.least_limit, 1)}
        usage = chat.send(Request(Route.CHAT, fields)).usage
        if not (usage and usage.prompt_tokens):
            raise Unsupported("the reply does not count its prompt")
        counts.append(usage.prompt_tokens)
    if counts[1] - counts[0] < projector.TOKENS:
        raise Failure(expected=f"at least {projector.TOKENS} tokens more", observed="the picture is dropped")
