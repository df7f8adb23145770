"""Anthropic's Messages API."""

from dataclasses import replace

from reference import api, prompt
from reference.dialects import messages
from reference.dialects.editing import drops, edits_objects, edits_request, edits_stream, without
from reference.job import Refusal
from reference.planting import api_fault
from sayback import STREAMED
from sayback.sources import ANTHROPIC_CLIENT, MESSAGES, MESSAGES_STREAM

LLAMA = "llama.cpp 9222"
API = "messages"

drops("message-without-usage-counts", API, "output_tokens", MESSAGES, "messages/message_has_its_fields")
drops("tool-use-start-without-input", API, "input", LLAMA, "messages/blocks_have_their_fields/call", on=STREAMED)
drops("matched-stop-sequence-not-named", API, "stop_sequence", "Ollama 0.24.0", "apis/reply_names_its_stop_string")


@api_fault("messages responses", api.respond, MESSAGES_STREAM, *(
    f"{suite}/events_are_named_by_their_type" for suite in ("messages", "responses")
))  # fmt: skip
def events_have_no_names(correct, job):
    response = correct(job)
    if isinstance(response.body, bytes):
        return response
    return replace(response, body=(event.partition(b"\n")[2] for event in response.body))


@edits_stream(
    API,
    LLAMA,
    "messages/stream_opens_and_closes_once/split-first-token",
    "messages/anthropic_client_accumulates_the_reply/split-first-token",
)
def message_start_lost_inside_a_character(events):
    texts = [event["delta"].get("text") for event in events if event["type"] == "content_block_delta"]
    return without(events, "message_start") if texts[:1] == ["é"] else events


@edits_objects(API, MESSAGES_STREAM, "messages/blocks_are_numbered_from_zero")
def blocks_numbered_from_one(value):
    if "index" in value:
        value["index"] += 1


@edits_stream(API, LLAMA, "messages/blocks_come_one_at_a_time/text-then-call")
def blocks_overlap(events):
    stops = [event for event in events if event["type"] == "content_block_stop"]
    *earlier, delta, stop = without(events, "content_block_stop")
    return [*earlier, *stops, delta, stop]


@edits_objects(API, LLAMA, "messages/stop_sequence_is_the_reason")
def stop_reason_not_stop_sequence(value):
    if value.get("stop_reason") == "stop_sequence":
        value["stop_reason"] = "end_turn"


@api_fault(API, api.answer, MESSAGES, "messages/thinking_setting_loses_no_answer/enabled")
def thinking_budget_is_taken_from_the_answer(correct, job, fields):
    return correct(job, fields | ({"max_tokens": 4} if "thinking" in api.read_fields(job) else {}))


@api_fault(
    "messages responses",
    api.refuse,
    LLAMA,
    "messages/request_without_messages_gets_a_4xx",
    "messages/invalid_request_is_no_server_error",
    "responses/request_without_input_gets_a_4xx",
    "responses/invalid_request_is_no_server_error",
)
def invalid_request_500(correct, job, refusal):
    return correct(job, Refusal(str(refusal), 500))


@api_fault(API, api.respond, MESSAGES, "messages/key_is_taken_in_its_own_header")
def only_a_bearer_key_is_taken(correct, job):
    return correct(job) if job.headers["Authorization"] else api.refuse(job, Refusal("a key is needed", 401))


@api_fault(API, api.respond, ANTHROPIC_CLIENT, "messages/key_is_taken_as_a_bearer_token")
def only_its_own_key_header_is_taken(correct, job):
    return correct(job) if job.headers["x-api-key"] else api.refuse(job, Refusal("a key is needed", 401))


@api_fault(API, messages.translate, ANTHROPIC_CLIENT, "messages/newer_version_is_served")
def newer_version_is_refused(correct, job, body):
    if job.headers["anthropic-version"] == messages.NEWER:
        raise Refusal("unknown anthropic-version")
    return correct(job, body)


@api_fault(API, messages.turn_of, ANTHROPIC_CLIENT, "messages/system_turn_reaches_the_model")
def system_turns_are_dropped(correct, job, turn):
    return [message for message in correct(job, turn) if message["role"] != "system"]


@edits_request(API, MESSAGES, "messages/every_system_block_reaches_the_model")
def only_the_first_system_block(value):
    if isinstance(value.get("system"), list):
        del value["system"][1:]


@edits_request(
    API,
    MESSAGES,
    "messages/marks_for_a_cache_change_nothing",
    "messages/every_form_of_a_result_reaches_the_model/cached",
)
def blocks_marked_for_a_cache_are_emptied(value):
    if "cache_control" in value:
        value.update(text="", content="")


@edits_request(API, MESSAGES, "messages/turns_of_one_role_in_a_row_all_reach_the_model")
def later_turn_of_a_role_replaces_the_earlier(value):
    turns = value.get("messages", [])
    for turn, following in zip(list(turns), turns[1:], strict=False):
        if turn["role"] == following["role"]:
            turns.remove(turn)


@api_fault(API, messages.turn_of, LLAMA, "messages/results_come_before_the_text_of_their_turn")
def text_before_tool_result(correct, job, turn):
    return sorted(correct(job, turn), key=lambda message: message["role"] == "tool")


@edits_request(API, MESSAGES, "messages/redacted_thinking_is_passed_over")
def redacted_thinking_becomes_text(value):
    if value.get("type") == "redacted_thinking":
        value.update(type="text", text=value["data"])


@api_fault(API, prompt.render, LLAMA, "messages/reply_continues_a_prefill")
def prefill_is_refused_with_a_500(correct, job, turns):
    if turns[-1]["role"] == "assistant":
        raise Refusal("the last turn is the assistant's", 500)
    return correct(job, turns)
