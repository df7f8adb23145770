"""Log-probabilities."""

import math
from dataclasses import replace
from itertools import pairwise

from reference import generation, options, replies, text
from reference.editing import ignores, refuses
from reference.job import Part, Refusal
from reference.planting import fault
from sayback import CHAT, COMPLETION, Route
from sayback.sources import report

MISSING = report("llama.cpp", "issues/11346")
SPLIT = report("llama.cpp", "pull/18454")
LOST = report("localai", "commit/232e324a68c328c16af6f620e5da31d4bdfdf41a")

ignores("logprobs-ignored", "logprobs", MISSING, "logprobs/each_token_has_an_entry", on=Route.CHAT_STREAM)


@fault(generation.logprob_entry, LOST, "logprobs/values_are_the_models")
def logprobs_to_base_two(correct, job, logits, token):
    entry = correct(job, logits, token)
    return {**entry, "logprob": entry["logprob"] / math.log(2)}


@fault(generation.logprob_entry, LOST, "logprobs/values_are_the_models")
def logprob_is_the_best_tokens(correct, job, logits, token):
    return {**correct(job, logits, token), "logprob": correct(job, logits, int(logits.argmax()))["logprob"]}


@fault(generation.logprob_entry, report("vllm", "pull/34875"), "logprobs/alternatives_are_the_likeliest_tokens")
def alternatives_leave_out_the_best(correct, job, logits, token):
    entry = correct(job, logits, token)
    return {**entry, "top_logprobs": entry["top_logprobs"][1:]}


ignores("top-logprobs-ignored", "top_logprobs", MISSING, "logprobs/alternatives_are_the_likeliest_tokens", on=CHAT)


@fault(options.read_options, SPLIT, "logprobs/no_more_alternatives_than_were_asked_for")
def always_four_alternatives(correct, job, fields):
    read = correct(job, fields)
    return replace(read, alternatives=read.alternatives and 4)


@fault(
    options.read_options,
    MISSING,
    "logprobs/logprobs_need_no_alternatives/chat",
    "logprobs/logprobs_need_no_alternatives/completion",
)
def no_alternatives_taken_for_no_logprobs(correct, job, fields):
    read = correct(job, fields)
    return replace(read, alternatives=read.alternatives or None)


@fault(text.cut, LOST, "logprobs/no_entry_is_lost/held-text")
def held_text_loses_its_logprobs(correct, job, choice, parts):
    return (part for part in correct(job, choice, parts) if part.text)


@fault(text.decode, SPLIT, "logprobs/split_character_survives_logprobs")
def text_taken_from_the_logprobs(correct, job, choice, tokens):
    for part in correct(job, choice, tokens):
        yield Part(part.logprobs[0]["token"], logprobs=part.logprobs) if part.logprobs else part


@fault(generation.logprob_entry, report("ollama", "issues/13497"), "logprobs/bytes_rebuild_the_text")
def logprob_bytes_fffd(correct, job, logits, token):
    entry = correct(job, logits, token)
    return {**entry, "bytes": list(entry["token"].encode())}


@fault(replies.logprobs_object, "llama.cpp 9222", "logprobs/completions_use_their_own_layout", on=COMPLETION)
def completions_use_the_chat_layout(correct, job, entries, offset):
    return {"content": list(entries)}


@fault(generation.logprob_entry, SPLIT, "logprobs/alternatives_come_likeliest_first")
def alternatives_in_rising_order(correct, job, logits, token):
    entry = correct(job, logits, token)
    return {**entry, "top_logprobs": entry["top_logprobs"][::-1]}


@fault(generation.logprob_entry, SPLIT, "logprobs/bytes_belong_to_their_token")
def alternatives_have_the_picked_tokens_bytes(correct, job, logits, token):
    entry = correct(job, logits, token)
    return {**entry, "top_logprobs": [{**other, "bytes": entry["bytes"]} for other in entry["top_logprobs"]]}


refuses(
    "logprobs-alone-are-refused",
    lambda fields: fields.get("logprobs") is True and "top_logprobs" not in fields,
    MISSING,
    "logprobs/logprobs_need_no_alternatives",
)


@fault(generation.logprob_entry, SPLIT, "logprobs/split_character_survives_logprobs", on=Route.CHAT)
def part_of_a_character_is_a_bad_request(correct, job, logits, token):
    entry = correct(job, logits, token)
    if entry["token"] == "\ufffd":
        raise Refusal("cannot decode the token")
    return entry


@fault(replies.logprobs_object, "llama.cpp 9222", "logprobs/completions_use_their_own_layout", on=COMPLETION)
def completions_lists_are_null(correct, job, entries, offset):
    return {"content": list(entries), **dict.fromkeys(correct(job, entries, offset))}


@fault(generation.prompt_logprobs, LOST, "logprobs/echo_gives_the_prompts_own_values")
def prompt_has_no_logprobs(correct, job, ids):
    return ()


@fault(generation.prompt_logprobs, LOST, "logprobs/echo_gives_the_prompts_own_values")
def prompts_values_are_one_place_late(correct, job, ids):
    entries = correct(job, ids)
    return (entries[0], *({**entry, "logprob": before["logprob"]} for before, entry in pairwise(entries)))
