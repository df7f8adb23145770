"""Token counts and limits."""

from dataclasses import replace
from itertools import count

from reference import generation, options, prompt, replies, text
from reference.editing import edit_choices, finishes, ignores, refuses, with_next
from reference.job import Refusal
from reference.planting import fault
from sayback import CHAT, COMPLETION, STREAMED, WHOLE, Route
from sayback.sources import report

ZERO = report("localai", "issues/1920")
WRONG = report("vllm", "issues/8625")
CACHED = report("ollama", "pull/16428")
ONE_FEWER = report("ollama", "commit/c61023f5548f61651b7fd04393e2a93430f89a71")
OWN_CHUNK = report("llama.cpp", "pull/15444")
SPELLING = report("llama-cpp-python", "issues/1907")
ZEROS = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), 0)


def recounted(usage, prompt=0, completion=0):
    """The usage with these differences, and a total that fits."""
    changes = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    return usage | {name: usage[name] + change for name, change in changes.items()}


def pieces(job, choices):
    return [generation.piece(job, token) for choice in choices for token in choice.sampled]


@fault(replies.usage, ZERO, "usage/counts_are_reported", on=STREAMED)
def streamed_usage_is_zero(correct, job, choices):
    return ZEROS


@fault(replies.usage, report("localai", "issues/9927"), "tools/usage_with_a_call", on=STREAMED)
def streamed_usage_is_zero_with_tools(correct, job, choices):
    return ZEROS if job.options.tools else correct(job, choices)


ignores(
    "include-usage-ignored", "stream_options", report("llama-cpp-python", "issues/1498"), "usage/counts_are_reported"
)


@fault(replies.usage, ZERO, "usage/prompt_tokens_are_exact")
def prompt_count_leaves_out_bos(correct, job, choices):
    return recounted(correct(job, choices), prompt=-1)


@fault(replies.usage, CACHED, "usage/prompt_tokens_are_exact/long")
def prompt_count_stops_at_the_batch_size(correct, job, choices):
    return recounted(correct(job, choices), prompt=min(512 - len(choices[0].prompt), 0))


@fault(replies.usage, ZERO, "usage/prompt_tokens_cover_every_message", on=CHAT)
def prompt_count_covers_the_last_message(correct, job, choices):
    last = prompt.prompt_ids(job, job.options.prompts[0][-1:])
    return recounted(correct(job, choices), prompt=len(last) - len(choices[0].prompt))


@fault(replies.usage, CACHED, "usage/cached_prompt_is_counted_in_full")
def cached_tokens_are_not_counted(correct, job, choices):
    return recounted(correct(job, choices), prompt=-choices[0].cached)


@fault(replies.usage, report("ollama", "issues/8008"), "usage/cached_prompt_is_counted_in_full")
def more_tokens_cached_than_sent(correct, job, choices):
    return correct(job, choices) | {"prompt_tokens_details": {"cached_tokens": choices[0].cached * 2}}


@fault(replies.usage, WRONG, "usage/prompt_tokens_do_not_depend_on_the_ending/budget")
def prompt_count_grows_at_the_budget(correct, job, choices):
    return recounted(correct(job, choices), prompt=choices[0].ending == "budget")


@fault(replies.usage, WRONG, "usage/completion_tokens_at_the_end_token/split-characters")
def chunks_counted_for_tokens(correct, job, choices):
    return recounted(correct(job, choices), completion=-sum(data[:1] >= b"\xc0" for data in pieces(job, choices)))


@fault(replies.usage, WRONG, "usage/completion_tokens_at_the_end_token/reasoning", on=CHAT)
def reasoning_is_not_counted(correct, job, choices):
    said = pieces(job, choices)
    return recounted(correct(job, choices), completion=-said.index(b"</think>") if b"</think>" in said else 0)


@fault(replies.usage, WRONG, "usage/completion_tokens_at_the_end_token/long")
def completion_count_is_a_signed_byte(correct, job, choices):
    return recounted(correct(job, choices), completion=-256 * (len(choices[0].sampled) > 127))


@fault(replies.usage, ONE_FEWER, "usage/completion_tokens_at_the_budget")
def end_token_subtracted_even_at_the_budget(correct, job, choices):
    return recounted(correct(job, choices), completion=-1)


@fault(replies.usage, WRONG, "usage/completion_tokens_at_a_stop_string")
def stop_string_counts_the_whole_budget(correct, job, choices):
    unused = (job.options.limit or 0) - len(choices[0].sampled)
    return recounted(correct(job, choices), completion=unused * (choices[0].ending == "stop string"))


@fault(replies.usage, ZERO, "usage/total_is_the_sum", on=Route.COMPLETION)
def total_leaves_out_the_completion(correct, job, choices):
    usage = correct(job, choices)
    return usage | {"total_tokens": usage["prompt_tokens"]}


@fault(replies.usage, WRONG, "usage/streamed_counts_equal_whole", on=STREAMED)
def only_streams_leave_out_the_end_token(correct, job, choices):
    return recounted(correct(job, choices), completion=-(choices[0].ending == "end token"))


@fault(replies.chunks, OWN_CHUNK, "usage/usage_comes_in_a_last_chunk_of_its_own", on=CHAT)
def chat_usage_on_finish_chunk(correct, job, choices, rule):
    for chunk, following in with_next(correct(job, choices, rule)):
        if chunk["choices"]:
            yield {**chunk, "usage": following["usage"]} if following and following.get("usage") else chunk


@fault(replies.chunks, OWN_CHUNK, "usage/asking_for_usage_changes_nothing_else")
def usage_chunk_replaces_the_finish_chunk(correct, job, choices, rule):
    return (chunk for chunk in correct(job, choices, rule) if not (job.options.include_usage and finishes(chunk)))


ignores("n2-completions-ignored", "n", "llama.cpp 7126", "usage/n_gives_that_many_choices", on=COMPLETION)


@fault(replies.chunks, report("ollama", "issues/15457"), "usage/n_gives_that_many_choices")
def every_streamed_choice_has_index_zero(correct, job, choices, rule):
    return edit_choices(correct(job, choices, rule), lambda choice: choice.update(index=0))


@fault(replies.usage, WRONG, "usage/n_counts_the_prompt_once_and_every_choice")
def prompt_counted_for_each_choice(correct, job, choices):
    return recounted(correct(job, choices), prompt=len(choices[0].prompt) * (job.options.n - 1))


@fault(text.cut, report("vllm", "issues/3572"), "usage/each_choice_ends_by_itself/stop-string")
def only_the_first_choice_has_stop_strings(correct, job, choice, parts):
    return parts if choice.index else correct(job, choice, parts)


@fault(generation.tokens, ONE_FEWER, "usage/limit_is_exact_every_time")
def go_last_token_race(correct, job, choice, rule):
    unlucky = next(job.engine.memory.setdefault("race", count())) % 13 == 12
    return (token for token in correct(job, choice, rule) if not (unlucky and len(choice.sampled) == job.options.limit))


@fault(options.read_options, ONE_FEWER, "usage/limit_of_one")
def limit_is_at_least_two(correct, job, fields):
    read = correct(job, fields)
    return replace(read, limit=read.limit and max(read.limit, 2))


@fault(generation.spent, "llama-cpp-python 0.3.38", "usage/limit_is_not_overrun_to_finish_a_character")
def max_tokens_overrun(correct, job, choice):
    unfinished = b"".join(pieces(job, [choice])[-4:]).decode(errors="replace").endswith("\ufffd")
    return "" if unfinished else correct(job, choice)


@fault(options.read_options, SPELLING, "usage/generous_limit_changes_nothing", on=WHOLE)
def large_limit_500(correct, job, fields):
    read = correct(job, fields)
    if (read.limit or 0) > 2048:
        raise Refusal("failed to find a memory slot", 500)
    return read


ignores("max-completion-tokens-ignored", "max_completion_tokens", SPELLING, "usage/max_completion_tokens_is_a_limit")


@fault(options.read_options, SPELLING, "usage/chat_has_no_limit_by_default")
def chat_defaults_to_128_tokens(correct, job, fields):
    return correct(job, {"max_tokens": 128, **fields})


@fault(replies.chunks, OWN_CHUNK, "usage/each_streamed_choice_finishes_once")
def every_choice_finishes_again_at_the_end(correct, job, choices, rule):
    chunks = list(correct(job, choices, rule))
    return chunks + [chunk for chunk in chunks if finishes(chunk)][:-1]


@fault(replies.usage, CACHED, "usage/new_prompt_is_not_counted_as_cached")
def cached_tokens_are_what_the_cache_holds_afterwards(correct, job, choices):
    return correct(job, choices) | {"prompt_tokens_details": {"cached_tokens": len(choices[0].prompt)}}


@fault(replies.usage, "llama.cpp 9222", "usage/list_of_prompts_counts_them_all")
def only_the_first_prompt_is_counted(correct, job, choices):
    return correct(job, choices[: job.options.n])


refuses(
    "stop-strings-are-refused-with-n",
    lambda fields: fields.get("stop") and fields.get("n") == 2,
    report("vllm", "issues/3572"),
    "usage/each_choice_ends_by_itself/stop-string",
)
