"""OpenAI's Responses API."""

from reference import api
from reference.dialects import responses
from reference.dialects.editing import drops, edits_objects, edits_request, edits_stream, overlooks, without
from reference.job import Refusal
from reference.planting import api_fault
from sayback.sources import RESPONSES, RESPONSES_OBJECT, RESPONSES_STREAM

LLAMA, OLLAMA = "llama.cpp 9222", "Ollama 0.24.0"
API = "responses"

drops("response-without-its-time", API, "created_at", RESPONSES_OBJECT, "responses/response_has_its_fields")
drops("text-without-annotations", API, "annotations", RESPONSES_OBJECT, "responses/items_have_their_fields")
drops("response-without-its-tools", API, "tools", LLAMA, "responses/response_repeats_its_tool_settings")
drops("usage-without-output-details", API, "output_tokens_details", LLAMA, "responses/usage_has_its_details")
drops("usage-without-cache-writes", API, "cache_write_tokens", LLAMA, "responses/usage_counts_cache_writes")
drops("text-events-without-logprobs", API, "logprobs", LLAMA, "responses/text_events_have_a_list_of_logprobs")
drops("events-without-numbers", API, "sequence_number", LLAMA, "responses/events_are_numbered")
drops(
    "events-lack-indexes",
    API,
    "output_index",
    LLAMA,
    "responses/events_say_where_they_belong",
)
drops("cut-for-no-reason", API, "incomplete_details", RESPONSES_OBJECT, "responses/cut_response_says_what_was_cut")
overlooks("instructions-ignored", API, "instructions", RESPONSES, "responses/instructions_come_first")
overlooks(
    "previous-response-ignored",
    API,
    "previous_response_id",
    OLLAMA,
    "responses/previous_response_is_continued_or_refused",
)


@edits_objects(API, LLAMA, "responses/first_event_holds_a_response")
def first_response_is_only_an_id(value):
    if value.get("type") == "response.created":
        value["response"] = {key: value["response"][key] for key in ("id", "object", "status")}


@edits_objects(API, "vLLM 0.32.0", "responses/stream_opens_and_closes_once/budget")
def incomplete_sent_as_completed(value):
    if value.get("type") == "response.incomplete":
        value["type"] = "response.completed"


@edits_objects(API, OLLAMA, "responses/items_are_numbered_from_zero/two-calls")
def output_index_reused(value):
    if "output_index" in value:
        value["output_index"] = 0


@edits_stream(
    API, RESPONSES_STREAM, "responses/events_are_nested", "responses/openai_client_accumulates_the_reply/text"
)
def parts_are_never_added(events):
    return without(events, "response.content_part.added")


@edits_stream(API, LLAMA, "responses/deltas_end_in_their_done_event/call")
def arguments_are_never_done(events):
    return without(events, "response.function_call_arguments.done")


@edits_objects(API, OLLAMA, "responses/deltas_items_and_output_agree/text-then-call")
def text_before_a_call_is_lost_from_the_output(value):
    if len(value.get("output", ())) > 1:
        value["output"] = [item for item in value["output"] if item["type"] != "message"]


@api_fault(API, api.answer, RESPONSES, "responses/what_agents_always_send_changes_nothing")
def encrypted_reasoning_500(correct, job, fields):
    if "reasoning.encrypted_content" in api.read_fields(job).get("include", ()):
        raise Refusal("there is no key", 500)
    return correct(job, fields)


@edits_request(API, RESPONSES, "responses/input_may_be_a_string")
def string_input_is_a_system_message(value):
    if isinstance(value.get("input"), str):
        value["input"] = [{"role": "system", "content": value["input"]}]


@edits_request(API, RESPONSES, "responses/instructions_replace_no_system_message")
def instructions_replace_the_system_message(value):
    if "instructions" in value:
        value["input"] = [item for item in value["input"] if item.get("role") != "system"]


@api_fault(API, responses.add_item, LLAMA, "responses/earlier_answer_may_be_a_plain_message/without-a-type")
def plain_assistant_turn_refused(correct, job, messages, item):
    if item.get("role") == "assistant" and "type" not in item:
        raise Refusal("Cannot determine type of 'item'")
    correct(job, messages, item)


@api_fault(API, responses.add_item, RESPONSES, "responses/message_may_have_a_type_and_a_status")
def item_with_a_status_is_taken_for_output(correct, job, messages, item):
    correct(job, messages, {**item, "role": "assistant"} if "status" in item else item)


@api_fault(API, responses.add_item, RESPONSES, "responses/calls_and_their_outputs_may_take_turns")
def every_call_joins_the_first_turn_with_calls(correct, job, messages, item):
    earlier = [message for message in messages if "tool_calls" in message]
    correct(job, earlier[:1] if earlier and item.get("type") == "function_call" else messages, item)


@api_fault(API, responses.add_item, RESPONSES, "responses/reasoning_of_another_server_does_no_harm")
def reasoning_without_content_500(correct, job, messages, item):
    if item.get("type") == "reasoning" and "content" not in item:
        raise Refusal("key 'content' not found", 500)
    correct(job, messages, item)
