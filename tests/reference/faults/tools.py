"""Tool calls and reasoning."""

import json
import re
from dataclasses import replace
from itertools import takewhile

from reference import api, generation, markup, options, replies
from reference.editing import ignores, refuses, without_keys
from reference.job import Part, Refusal
from reference.planting import fault
from sayback import Route
from sayback.sources import report

UNPARSED = report("llama-cpp-python", "issues/1784")
INDEXES = report("ollama", "issues/15457")
TWICE = report("localai", "commit/e1a782b70fcec6e79681e9b6078dd9eeb75cda17")
OFFERED = report("localai", "commit/2c0b9c6349af3f5f441dced7cdf22864c1912f9c")
PARTIAL = report("llama.cpp", "issues/15713")
LESS_THAN = report("llama.cpp", "issues/14060")
ONE_CHUNK = report("ollama", "commit/97013a190c84a9385b8953e7fcfa4f5560d4c5f2")
UNCONSTRAINED = report("llama.cpp", "issues/19051")


@fault(markup.split_calls, UNPARSED, "tools/call_is_parsed")
def tool_calls_unparsed(correct, job, choice, parts):
    return parts


@fault(replies.whole, report("llama.cpp", "issues/20198"), "tools/call_is_parsed", on=Route.CHAT)
def arguments_as_an_object(correct, job, choices, rule):
    reply = correct(job, choices, rule)
    for call in reply["choices"][0]["message"].get("tool_calls", ()):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return reply


@fault(replies.finish_reason, OFFERED, "tools/call_is_labelled")
def call_ends_in_stop(correct, job, choice):
    return correct(job, choice).replace("tool_calls", "stop")


@fault(markup.call_parts, TWICE, "tools/call_is_labelled", on=Route.CHAT_STREAM)
def each_part_of_a_call_has_a_new_id(correct, job, index, name, arguments):
    parts = correct(job, index, name, arguments)
    return [replace(part, call={**part.call, "id": f"call_{number}"}) for number, part in enumerate(parts)]


@fault(markup.call_parts, TWICE, "tools/call_is_parsed", on=Route.CHAT_STREAM)
def call_streamed_twice(correct, job, index, name, arguments):
    return correct(job, 2 * index, name, arguments) + correct(job, 2 * index + 1, name, arguments)


@fault(markup.call_parts, INDEXES, "tools/several_calls", on=Route.CHAT_STREAM)
def every_call_has_index_zero(correct, job, index, name, arguments):
    return correct(job, 0, name, arguments)


@fault(options.read_options, "llama.cpp 8606", "tools/several_calls")
def second_tool_call_lost(correct, job, fields):
    return replace(correct(job, fields), parallel_tool_calls=False)


@fault(markup.call_parts, TWICE, "tools/calls_are_neither_merged_nor_sorted")
def equal_calls_are_merged(correct, job, index, name, arguments):
    seen = vars(job).setdefault("calls", {})
    return correct(job, index, name, arguments) if seen.setdefault((name, arguments), index) == index else []


ignores("parallel-tool-calls-ignored", "parallel_tool_calls", INDEXES, "tools/parallel_tool_calls_can_be_turned_off")


@fault(
    markup.hold_tag,
    report("llama.cpp", "pull/19503"),
    "tools/call_split_at_any_point",
    "reasoning/reasoning_and_answer_are_both_kept",
)
def tags_only_found_inside_a_token(correct, job, text, tag):
    return 0


@fault(markup.call_parts, PARTIAL, "tools/awkward_arguments_survive/escapes")
def arguments_unescaped_once_too_often(correct, job, index, name, arguments):
    return correct(job, index, name, arguments.replace("\\\\", "\\"))


@fault(markup.call_parts, PARTIAL, "tools/awkward_arguments_survive/large-integer")
def numbers_pass_through_a_double(correct, job, index, name, arguments):
    return correct(job, index, name, json.dumps(json.loads(arguments, parse_int=float)))


@fault(
    markup.read_call,
    report("ollama", "commit/6bda1d24798e40fc9ea1419c6ce22c6cdcc9dfe2"),
    "tools/call_with_no_arguments",
)
def call_without_arguments_unparsed(correct, job, text):
    call = correct(job, text)
    return None if call and call[1] == "{}" else call


@fault(
    markup.call_parts,
    report("ollama", "commit/bdd9d22dfd9798cad0b17e812e251f9af4c30f12"),
    "tools/call_with_no_arguments",
)
def tool_matched_by_its_prefix(correct, job, index, name, arguments):
    names = (tool["function"]["name"] for tool in job.options.tools)
    return correct(job, index, next(each for each in names if name.startswith(each)), arguments)


@fault(markup.split_calls, UNPARSED, "tools/text_before_a_call_is_kept", on=Route.CHAT)
def text_before_a_call_is_dropped(correct, job, choice, parts):
    parsed = list(correct(job, choice, parts))
    return [replace(part, text="") for part in parsed] if choice.calls else parsed


@fault(markup.unparsed, "llama.cpp 9222", "tools/text_that_is_no_call_stays_text/tag-prefix-at-the-end")
def tool_tag_prefix_lost(correct, job, held):
    return ""


@fault(replies.finish_reason, OFFERED, "tools/text_that_is_no_call_stays_text/plain", "tools/call_cut_by_the_budget")
def tool_calls_whenever_tools_are_offered(correct, job, choice):
    return "tool_calls" if job.options.tools else correct(job, choice)


@fault(markup.parse, OFFERED, "tools/no_call_without_tools")
def calls_parsed_without_tools(correct, job, choice, parts):
    job.options = replace(job.options, tools=job.options.tools or [{"function": {"name": "get"}}])
    return correct(job, choice, parts)


@fault(markup.unparsed, report("llama.cpp", "issues/16710"), "tools/call_of_an_unknown_tool_does_no_harm")
def unknown_tool_drops_the_connection(correct, job, held):
    if markup.CALLED in held:
        raise ConnectionAbortedError
    return held


@fault(markup.parse, UNPARSED, "tools/tool_choice_lets_a_fitting_call_through/named")
def named_tool_choice_turns_parsing_off(correct, job, choice, parts):
    return parts if job.options.tool_choice == "named" else correct(job, choice, parts)


ignores("tool-choice-ignored", "tool_choice", "Ollama 0.24.0", "tools/tool_choice_none_gives_no_call")


@fault(
    generation.constraint,
    UNCONSTRAINED,
    "tools/tool_choice_required_forbids_a_plain_answer",
    "tools/named_tool_choice_forbids_other_tools",
)
def tool_choice_sets_no_grammar(correct, job):
    return None if job.options.tools else correct(job)


@fault(markup.split_calls, LESS_THAN, "tools/reasoning_before_a_call_is_kept")
def call_parser_drops_reasoning(correct, job, choice, parts):
    return (replace(part, reasoning="") for part in correct(job, choice, parts))


@fault(markup.split_reasoning, LESS_THAN, "reasoning/reasoning_and_answer_are_both_kept/less-than")
def less_than_lost_in_reasoning(correct, job, parts):
    return (replace(part, reasoning=part.reasoning.replace("<", "")) for part in correct(job, parts))


@fault(markup.split_reasoning, ONE_CHUNK, "reasoning/streamed_reasoning_equals_whole", on=Route.CHAT_STREAM)
def reasoning_only_split_off_in_whole_replies(correct, job, parts):
    return parts


@fault(
    replies.parts_of,
    report("localai", "commit/28d7397743abe986b4778c5ebaf2a0eb2e1c1bde"),
    "reasoning/budget_ends_inside_reasoning",
    on=Route.CHAT,
)
def unclosed_reasoning_is_dropped(correct, job, choice, rule):
    parts = list(correct(job, choice, rule))
    return [replace(part, reasoning="") for part in parts] if choice.ending == "budget" else parts


@fault(
    markup.split_reasoning,
    report("ollama", "commit/2cb0a580f34377c8b014ce20d8fdb370cfc2a12e"),
    "reasoning/text_that_starts_like_the_tag_stays_text",
)
def start_of_a_think_tag_is_repeated(correct, job, parts):
    for part in correct(job, parts):
        yield from [Part("<th")] * part.text.startswith("<th")
        yield part


@fault(api.frame, report("llama-cpp-python", "issues/1861"), "tools/stream_with_a_call_is_like_any_other")
def no_done_with_tools(correct, job, payload):
    return b"" if payload == api.DONE and job.options.tools else correct(job, payload)


@fault(
    markup.call_parts,
    "llama.cpp 6441",
    "tools/every_spelling_gives_the_same_arguments/surrogate-pair",
    on=Route.CHAT_STREAM,
)
def stray_quote_before_a_surrogate_pair(correct, job, index, name, arguments):
    return correct(job, index, name, arguments.replace("\\ud83d", '\\"\\ud83d'))


@fault(markup.read_call, PARTIAL, "tools/every_spelling_gives_the_same_arguments/white-space")
def call_must_be_on_one_line(correct, job, text):
    call = correct(job, text)
    return None if call and "\n" in call[1] else call


@fault(markup.call_parts, PARTIAL, "tools/every_spelling_gives_the_same_arguments/escaped-slash")
def escaped_slash_keeps_its_backslash(correct, job, index, name, arguments):
    return correct(job, index, name, re.sub(r"\\/", r"\\\\/", arguments))


refuses(
    "tool-without-a-description-is-refused",
    lambda fields: any("description" not in tool["function"] for tool in fields.get("tools", ())),
    "llama.cpp 7423",
    "tools/a_tool_needs_only_a_name",
)


@fault(markup.unparsed, "llama.cpp 9222", "tools/text_that_is_no_call_stays_text/tag-prefix-at-the-end", on=Route.CHAT)
def unfinished_tag_is_a_bad_request(correct, job, held):
    if held:
        raise Refusal("failed to parse the output")
    return held


@fault(markup.call_parts, TWICE, "tools/calls_are_neither_merged_nor_sorted", on=Route.CHAT)
def third_call_is_a_bad_request(correct, job, index, name, arguments):
    if index == 2:
        raise Refusal("too many calls")
    return correct(job, index, name, arguments)


@fault(generation.constraint, "llama.cpp 9222", "tools/required_call_holds_with_any_template")
def no_grammar_where_the_template_has_no_tools(correct, job):
    return correct(job) if "tools" in job.spec.template else None


@fault(
    options.read_options,
    "llama.cpp 9222",
    "tools/only_allowed_tools_are_called/auto",
    "tools/only_allowed_tools_are_called/required",
)
def allowed_tools_ignored(correct, job, fields):
    read = correct(job, fields)
    if read.tool_choice == "named":
        return read
    return replace(read, allowed_tools=[tool["function"]["name"] for tool in read.tools])


@fault(
    options.read_options,
    "Ollama 0.24.0",
    "tools/strict_tool_gets_arguments_that_fit/value",
    "tools/strict_tool_gets_arguments_that_fit/extra-key",
)
def strict_ignored(correct, job, fields):
    read = correct(job, fields)
    return replace(read, tools=without_keys(read.tools, "strict"))


@fault(markup.parse, "Ollama 0.13.5", "reasoning/effort_leaves_the_answer_whole")
def effort_makes_the_answer_reasoning(correct, job, choice, parts):
    if job.options.reasoning_effort:
        return (Part(reasoning=part.text) for part in parts)
    return correct(job, choice, parts)


@fault(replies.usage, report("vllm", "issues/8625"), "reasoning/reasoning_tokens_are_counted")
def every_token_counts_as_reasoning(correct, job, choices):
    usage = correct(job, choices)
    return usage | {"completion_tokens_details": {"reasoning_tokens": usage["completion_tokens"]}}


@fault(
    markup.unparsed, report("llama.cpp", "issues/16710"), "tools/call_of_an_unknown_tool_does_no_harm", on=Route.CHAT
)
def unknown_tool_is_an_internal_error(correct, job, held):
    if markup.CALLED in held:
        raise Refusal("failed to parse the output", 500)
    return held


@fault(markup.split_calls, "mistral.rs 0.9.5", "tools/text_that_is_no_call_stays_text/brackets", on=Route.CHAT_STREAM)
def bracket_opens_a_list_of_calls(correct, job, choice, parts):
    return takewhile(lambda part: part.text != "[", correct(job, choice, parts))
