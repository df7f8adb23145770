"""OpenAI's Responses API: its objects, its events, its status and its errors."""

from dataclasses import asdict
from typing import Any

from sayback import CHAT, OMIT, Api, Harm, Route, Say, cases, must, should
from sayback.probes import clients
from sayback.probes.clients import ClientMessage
from sayback.probes.contract import Occasion, expect_always_kept, expect_kept, occasions, played
from sayback.probes.tools import json_value
from sayback.protocols.contracts import common, responses
from sayback.protocols.contracts.common import part, parts
from sayback.sources import HTTP_STATUS, OPENAI_CLIENT, RESPONSES, RESPONSES_OBJECT, RESPONSES_STREAM

IN_A_STREAM: dict[str, Any] = {"apis": Api.RESPONSES, "routes": Route.CHAT_STREAM}
each_occasion = cases("occasion", occasions(without=["stop-string"]))


@must(RESPONSES_OBJECT, apis=Api.RESPONSES)
@each_occasion
def test_response_has_its_fields(say: Say, occasion: Occasion) -> None:
    """A finished response has an id, its `object`, time, model and status, a list as output, and counts that add up."""
    expect_kept(say, occasion, responses.response_fields)


@must(RESPONSES_OBJECT, apis=Api.RESPONSES)
@each_occasion
def test_items_have_their_fields(say: Say, occasion: Occasion) -> None:
    """Each item and each of its parts has the keys that its type requires, and no finished item is in progress."""
    expect_kept(say, occasion, responses.item_fields)


@must(RESPONSES_OBJECT, apis=Api.RESPONSES)
def test_response_repeats_its_tool_settings(say: Say) -> None:
    """A finished response has `tools`, `tool_choice` and `parallel_tool_calls`, which its type requires."""
    expect_always_kept(say, responses.setting_fields)


@must(RESPONSES_OBJECT, apis=Api.RESPONSES)
def test_usage_has_its_details(say: Say) -> None:
    """The usage has `cached_tokens` and `reasoning_tokens`, in the details that its type requires."""
    expect_always_kept(say, responses.usage_details)


@must(RESPONSES_OBJECT, apis=Api.RESPONSES, edition=3)
def test_usage_counts_cache_writes(say: Say) -> None:
    """The details of the input's tokens have `cache_write_tokens`, which their type requires."""
    expect_always_kept(say, responses.cache_writes)


@must(RESPONSES_STREAM, **IN_A_STREAM, edition=3)
def test_text_events_have_a_list_of_logprobs(say: Say) -> None:
    """Each output_text.delta and output_text.done has `logprobs`, which its type requires, and which may be empty."""
    expect_always_kept(say, responses.text_logprobs)


@must(RESPONSES_STREAM, **IN_A_STREAM)
def test_first_event_holds_a_response(say: Say) -> None:
    """The response of response.created has an id, its `object`, time and model, and a list as output."""
    expect_always_kept(say, responses.first_response_fields)


@must(RESPONSES_STREAM, apis=Api.RESPONSES)
def test_events_are_named_by_their_type(say: Say) -> None:
    """A reply has its content type, and each event of a stream is closed and has its `type` as its name."""
    expect_always_kept(say, common.named_events)


@must(RESPONSES_STREAM, **IN_A_STREAM)
def test_events_are_numbered(say: Say) -> None:
    """Each event has a sequence_number, which is higher than the last."""
    expect_always_kept(say, responses.sequence_numbers)


@must(RESPONSES_STREAM, **IN_A_STREAM)
@each_occasion
def test_stream_opens_and_closes_once(say: Say, occasion: Occasion) -> None:
    """A stream opens with one response.created, and closes with one event that is named for that response's status."""
    expect_kept(say, occasion, responses.opening_and_closing)


@must(RESPONSES_STREAM, **IN_A_STREAM)
@each_occasion
def test_events_say_where_they_belong(say: Say, occasion: Occasion) -> None:
    """Each event of an item has an output_index, and within it an item_id and the index of its part."""
    expect_kept(say, occasion, responses.event_fields)


@must(RESPONSES_STREAM, **IN_A_STREAM)
@each_occasion
def test_items_are_numbered_from_zero(say: Say, occasion: Occasion) -> None:
    """Items and the parts of a message are numbered from 0, and each event has its own item's number and id."""
    expect_kept(say, occasion, responses.item_numbers)


@must(RESPONSES_STREAM, **IN_A_STREAM)
@each_occasion
def test_events_are_nested(say: Say, occasion: Occasion) -> None:
    """Each item and each part of a message is added before its deltas, and done once after them."""
    expect_kept(say, occasion, responses.nesting)


@must(RESPONSES_STREAM, **IN_A_STREAM)
@each_occasion
def test_deltas_end_in_their_done_event(say: Say, occasion: Occasion) -> None:
    """The deltas of a text, of reasoning and of a call's arguments are each followed by their own `done` event."""
    expect_kept(say, occasion, responses.finished_texts)


@must(RESPONSES_STREAM, **IN_A_STREAM, harm=Harm.TEXT)
@each_occasion
def test_deltas_items_and_output_agree(say: Say, occasion: Occasion) -> None:
    """The deltas join to what the `done` events hold, and the last response's output is the items that were done."""
    expect_kept(say, occasion, responses.agreement)


@must(OPENAI_CLIENT, apis=Api.RESPONSES, harm=Harm.TEXT)
@each_occasion
def test_openai_client_accumulates_the_reply(say: Say, occasion: Occasion) -> None:
    """The openai client makes of a reply the text, the reasoning, the calls and the counts that are on the wire."""
    reply = played(say, occasion)
    assert asdict(clients.openai_response(reply, say.route)) == asdict(ClientMessage.of(reply))


@must(RESPONSES_OBJECT, apis=Api.RESPONSES, after="apis/cut_reply_says_so", harm=Harm.SHAPE)
@cases("occasion", occasions("budget", "cut-call"))
def test_cut_response_says_what_was_cut(say: Say, occasion: Occasion) -> None:
    """A cut response gives the reason `max_output_tokens`, and a call with half its arguments is not `completed`."""
    response = responses.final_response(played(say, occasion), say.session.log.last.request)
    calls = [item for item in parts(response, "output") if item.get("type") == "function_call"]
    halves = [call for call in calls if not isinstance(json_value(str(call.get("arguments"))), dict)]
    found = {
        "reason": part(response, "incomplete_details").get("reason"),
        "completed halves": sum(call.get("status") == "completed" for call in halves),
    }
    assert found == {"reason": "max_output_tokens", "completed halves": 0}


@must(RESPONSES, apis=Api.RESPONSES, routes=CHAT, optional=True, harm=Harm.TEXT)
def test_what_agents_always_send_changes_nothing(say: Say) -> None:
    """`store: false`, a summary of reasoning, its encrypted form, a cache key and metadata leave the answer whole."""
    extra = {
        "store": False,
        "reasoning": {"summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "k",
        "metadata": {"a": "b"},
    }
    tokens = (*say.thinking("one"), "Hello")
    assert say(*tokens, extra=extra).text in ("Hello", say.text(*tokens))


@should(HTTP_STATUS, apis=Api.RESPONSES, routes=Route.CHAT, harm=Harm.SHAPE)
def test_request_without_input_gets_a_4xx(say: Say) -> None:
    """A request with no input, and no prompt or conversation in its place, gets a 4xx."""
    problem = say.tries("one", extra={"input": OMIT}).problem
    assert (f"{(problem.status or 0) // 100}xx" if problem else "accepted") == "4xx"


@should(HTTP_STATUS, apis=Api.RESPONSES, routes=Route.CHAT)
@cases(
    "extra",
    {
        "no-item": {"input": []},
        "unknown-role": {"input": [{"role": "narrator", "content": "Hi."}]},
        "unknown-item": {"input": [{"type": "smell"}]},
        "part-without-text": {"input": [{"role": "user", "content": [{"type": "input_text"}]}]},
        "output-of-no-call": {"input": [{"type": "function_call_output", "call_id": "x", "output": "42"}]},
        "tool-without-a-name": {"tools": [{"type": "function"}]},
    },
)
def test_invalid_request_is_no_server_error(say: Say, extra: dict[str, Any]) -> object:
    """A request that the reference forbids is served or gets a 4xx, and no 5xx."""
    return say.refusal(say.tries("one", extra=extra)) or "served"
