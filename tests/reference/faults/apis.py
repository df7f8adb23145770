"""What the APIs beside OpenAI's share, and what has to agree between the APIs of one engine."""

from dataclasses import replace

from reference import api, options, prompt, replies
from reference.dialects import messages, responses
from reference.dialects.editing import EVERY
from reference.job import Refusal
from reference.planting import api_fault, fault
from sayback import STREAMED, Route
from sayback.sources import LLAMA_SERVER, MESSAGES, MESSAGES_ERRORS, RESPONSES

LLAMA = "llama.cpp 9222"
WITH_CHAT = "messages responses ollama"
COUNTED = "apis/counted_tokens_are_those_of_the_usage"
OWN_OUTPUT = "apis/own_output_is_taken_as_input"


@api_fault(EVERY, replies.finish_reason, LLAMA, "apis/cut_reply_says_so")
def cut_reply_completed(correct, job, choice):
    return correct(job, replace(choice, ending="end token"))


@api_fault("messages responses", replies.parts_of, RESPONSES, "apis/parts_come_in_the_order_they_were_said")
def calls_come_first(correct, job, choice, rule):
    return sorted(correct(job, choice, rule), key=lambda part: not part.call)


@api_fault("messages", messages.count, MESSAGES, f"{COUNTED}/plain")
def count_tokens_leaves_out_bos(correct, job):
    return {"input_tokens": correct(job)["input_tokens"] - 1}


@api_fault("responses", responses.count, RESPONSES, f"{COUNTED}/plain")
def input_tokens_is_an_estimate(correct, job):
    return correct(job) | {"input_tokens": len(job.body) // 4}


@api_fault(EVERY, api.refuse, LLAMA, "apis/refusal_has_the_form_of_its_api")
def refusal_in_a_frameworks_envelope(correct, job, refusal):
    return api.Response(api.serialise(job, {"detail": str(refusal)}), refusal.status)


@api_fault(EVERY, api.events, MESSAGES_ERRORS, "apis/error_within_a_stream_has_the_form_of_its_api", on=STREAMED)
def stream_error_in_a_frameworks_envelope(correct, job, chunks):
    for event in correct(job, chunks):
        if "\ufffd".encode() in event:
            value = api.serialise(job, {"detail": "Failed to parse input"})
            yield value + b"\n" if job.dialect.name == "ollama" else api.frame(job, value)
            return
        yield event


@fault(options.read_options, RESPONSES, f"{OWN_OUTPUT}/reasoning-then-call", on=Route.CHAT)
def reasoning_beside_a_call_is_refused(correct, job, fields):
    if any(each.get("reasoning_content") and each.get("tool_calls") for each in fields.get("messages") or ()):
        raise Refusal("a turn cannot hold both reasoning and calls")
    return correct(job, fields)


@api_fault(WITH_CHAT, prompt.to_json, LLAMA_SERVER, "apis/conversation_gives_the_same_prompt_through_each_api/calls")
def earlier_arguments_are_respelt_on_one_api(correct, job, value):
    return correct(job, value).replace('": ', '":')


@api_fault("responses", prompt.render, LLAMA_SERVER, "apis/conversation_gives_the_same_prompt_through_each_api/calls")
def responses_respell_earlier_arguments(correct, job, turns):
    return correct(job, turns).replace('"key": ', '"key":')


@api_fault(WITH_CHAT, options.read_options, LLAMA_SERVER, "apis/tools_give_the_same_prompt_through_each_api")
def one_api_adds_a_key_to_each_tool(correct, job, fields):
    for tool in fields.get("tools", ()):
        tool["function"]["version"] = 1
    return correct(job, fields)


@api_fault(WITH_CHAT, replies.usage, LLAMA_SERVER, "apis/script_gives_the_same_reply_through_each_api/text")
def one_api_counts_no_end_token(correct, job, choices):
    return correct(job, [replace(each, sampled=each.sampled[:-1]) for each in choices])
