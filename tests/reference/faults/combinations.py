"""Faults that need two or three features at once, and that no check of one of those shows."""

from dataclasses import replace

from reference import generation, markup, options, replies, text
from reference.editing import edit_choices, without_role
from reference.job import Part, Refusal
from reference.planting import fault
from sayback import CHAT, STREAMED, Route
from sayback.sources import OPENAI_CHAT

ANY, IN_A_CHAT = "combinations/features_hold_together", "combinations/features_of_a_chat_hold_together"


def has_logprobs(job):
    return job.options.alternatives is not None


def has_reasoned(job, choice):
    return generation.piece(job, choice.sampled[0]) == markup.THINK.encode()


@fault(generation.tokens, OPENAI_CHAT, ANY)
def second_choice_has_no_logprobs(correct, job, choice, rule):
    for data, entries in correct(job, choice, rule):
        yield data, () if choice.index else entries


@fault(replies.parts_of, "llama.cpp 9222", ANY, on=(Route.COMPLETION, Route.CHAT))
def stop_string_takes_an_entry_for_each_of_its_bytes(correct, job, choice, rule):
    parts = list(correct(job, choice, rule))
    entries = [entry for part in parts for entry in part.logprobs]
    kept = entries[: -len(choice.stop)] if choice.stop else entries
    return [*(replace(part, logprobs=()) for part in parts), Part(logprobs=tuple(kept))]


@fault(replies.usage, OPENAI_CHAT, ANY)
def cached_prompt_with_logprobs_is_counted_short(correct, job, choices):
    is_hit = has_logprobs(job) and choices[0].cached > 200
    return correct(job, [replace(each, prompt=each.prompt[each.cached :]) for each in choices] if is_hit else choices)


@fault(replies.usage, OPENAI_CHAT, ANY)
def cached_prompt_with_a_stop_string_is_counted_twice(correct, job, choices):
    is_hit = job.options.stops and choices[0].cached > 200
    return correct(job, [replace(each, prompt=each.prompt * 2) for each in choices] if is_hit else choices)


@fault(replies.usage, OPENAI_CHAT, ANY, on=STREAMED)
def streamed_choices_at_the_budget_count_as_one(correct, job, choices):
    return correct(job, choices[:1] if choices[0].ending == "budget" else choices)


@fault(text.hold, OPENAI_CHAT, ANY, on=STREAMED)
def nothing_is_held_back_with_logprobs(correct, job, said):
    return 0 if has_logprobs(job) else correct(job, said)


@fault(markup.parse, OPENAI_CHAT, IN_A_CHAT)
def second_choices_call_is_not_parsed(correct, job, choice, parts):
    return markup.split_reasoning(job, iter(parts)) if choice.index else correct(job, choice, parts)


@fault(markup.split_reasoning, OPENAI_CHAT, IN_A_CHAT)
def reasoning_is_left_in_the_text_with_logprobs(correct, job, parts):
    return parts if has_logprobs(job) else correct(job, parts)


@fault(markup.split_reasoning, OPENAI_CHAT, IN_A_CHAT, on=Route.CHAT_STREAM)
def split_character_is_lost_from_reasoning(correct, job, parts):
    return (replace(part, reasoning=part.reasoning.replace("é", "")) for part in correct(job, parts))


@fault(replies.finish_reason, OPENAI_CHAT, IN_A_CHAT)
def call_after_reasoning_ends_in_stop(correct, job, choice):
    reason = correct(job, choice)
    return "stop" if reason == "tool_calls" and has_reasoned(job, choice) else reason


@fault(replies.chunks, OPENAI_CHAT, IN_A_CHAT, on=Route.CHAT_STREAM)
def no_role_with_tools_and_two_choices(correct, job, choices, rule):
    chunks = correct(job, choices, rule)
    return without_role(chunks) if job.options.tools and job.options.n > 1 else chunks


@fault(replies.chunks, OPENAI_CHAT, IN_A_CHAT, on=Route.CHAT_STREAM)
def held_text_is_lost_from_arguments(correct, job, choices, rule):
    def lose(choice):
        for call in choice["delta"].get("tool_calls", ()) if job.options.stops else ():
            call["function"]["arguments"] = call["function"]["arguments"].replace("S", "")

    return edit_choices(correct(job, choices, rule), lose)


@fault(generation.constraint, OPENAI_CHAT, IN_A_CHAT)
def schema_is_ignored_with_two_choices(correct, job):
    return None if job.options.schema and job.options.n > 1 else correct(job)


@fault(options.read_options, OPENAI_CHAT, IN_A_CHAT, on=CHAT)
def schema_with_a_stop_string_500(correct, job, fields):
    if fields.get("response_format") and fields.get("stop"):
        raise Refusal("the sampler failed", 500)
    return correct(job, fields)


@fault(replies.usage, OPENAI_CHAT, IN_A_CHAT, on=CHAT)
def reasoning_that_is_cut_is_not_counted(correct, job, choices):
    usage = correct(job, choices)
    return usage | {"completion_tokens_details": None} if choices[0].ending == "budget" else usage
