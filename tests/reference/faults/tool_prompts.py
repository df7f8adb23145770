"""Tools, earlier calls and their results, on their way into the prompt."""

import json
from dataclasses import replace

from reference import prompt
from reference.editing import refuses, without_keys
from reference.planting import fault
from sayback.sources import report

DROPPED = report("llama-cpp-python", "issues/1784")
DEFINED = "tools/tool_definitions_reach_the_model"
SCHEMA = "tools/whole_schema_of_a_tool_reaches_the_model"
CALLED = "tools/earlier_call_reaches_the_model"
ANSWERED = "tools/result_of_a_call_reaches_the_model"
IN_ORDER = "tools/turns_with_calls_are_rendered_in_order"


@fault(prompt.to_json, DROPPED, DEFINED)
def tool_descriptions_are_dropped(correct, job, value):
    return correct(job, without_keys(value, "description"))


@fault(prompt.to_json, report("ollama", "issues/14601"), DEFINED)
def tools_printed_as_a_struct(correct, job, value):
    """Every description is there, and so the prompt grows just as it should."""
    if isinstance(value, dict):
        return "{" + " ".join(prompt.to_json(job, item) for item in value.values()) + "}"
    return str(value)


@fault(prompt.to_json, "Ollama 0.13.5", f"{SCHEMA}/ref", f"{SCHEMA}/bounds-and-default")
def unknown_schema_keywords_are_dropped(correct, job, value):
    return correct(job, without_keys(value, "$ref", "minimum", "maximum", "default"))


@fault(prompt.to_json, "Ollama 0.13.0", f"{SCHEMA}/nested-properties", f"{SCHEMA}/nested-required")
def nested_keys_are_dropped(correct, job, value):
    value = json.loads(json.dumps(value))
    for schema in value.get("function", {}).get("parameters", {}).get("properties", {}).values():
        schema.pop("properties", None)
        schema.pop("required", None)
    return correct(job, value)


@fault(prompt.render, DROPPED, CALLED)
def earlier_calls_are_dropped(correct, job, messages):
    return correct(job, without_keys(messages, "tool_calls"))


@fault(prompt.render, report("llama.cpp", "issues/20198"), CALLED)
def earlier_arguments_are_quoted(correct, job, messages):
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return correct(job, messages)


@fault(prompt.render, DROPPED, ANSWERED)
def tool_messages_are_dropped(correct, job, messages):
    return correct(job, [message for message in messages if message["role"] != "tool"])


@fault(prompt.render, DROPPED, ANSWERED)
def result_becomes_a_quoted_user_message(correct, job, messages):
    def as_users(message):
        return {"role": "user", "content": json.dumps(message["content"])}

    return correct(job, [as_users(message) if message["role"] == "tool" else message for message in messages])


@fault(prompt.render, DROPPED, f"{IN_ORDER}/text-and-two-calls")
def text_beside_earlier_calls_is_dropped(correct, job, messages):
    return correct(job, [{**message, "content": ""} if message.get("tool_calls") else message for message in messages])


refuses(
    "null-content-is-refused",
    lambda fields: any(message.get("content") is None for message in fields.get("messages", ())),
    DROPPED,
    f"{IN_ORDER}/null-content-and-empty-result",
)


@fault(prompt.render, DROPPED, "tools/result_as_a_text_part_is_the_same_as_a_string")
def parts_of_a_result_are_printed(correct, job, messages):
    printed = [{**each, "content": str(each["content"])} if each["role"] == "tool" else each for each in messages]
    return correct(job, printed)


@fault(prompt.render, report("llama.cpp", "pull/15086"), "tools/conversation_may_end_in_a_result")
def no_generation_prompt_after_a_result(correct, job, messages):
    text = correct(job, messages)
    return text.removesuffix("<|im_start|>assistant\n") if messages[-1]["role"] == "tool" else text


@fault(prompt.render, DROPPED, DEFINED)
def tools_are_not_rendered(correct, job, messages):
    return correct(replace(job, options=replace(job.options, tools=[])), messages)


refuses(
    "large-bounds-are-refused",
    lambda fields: "2001" in json.dumps(fields.get("tools")),
    report("llama.cpp", "issues/27859"),
    "tools/large_bounds_in_a_schema_do_no_harm/max-length",
)
