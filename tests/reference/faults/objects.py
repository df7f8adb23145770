"""The fields of chunks and whole replies."""

import uuid
from itertools import chain

from reference import generation, replies
from reference.editing import edit_choices, finishes, without_role
from reference.planting import fault
from sayback import CHAT, WHOLE, Route
from sayback.sources import report

OBJECT = report("localai", "commit/b7585ca7382dc75aef34cc68a959b595f7d3d8ac")
IDS = report("LostRuins/koboldcpp", "issues/2481")
CREATED = report("EricLBuehler/mistral.rs", "commit/0f91a7f816b368f77c221f572b64dc62d30f1a2f")
OPENING = report("kyutai-labs/unmute", "issues/80")
OCCASION = "stream/shape_holds_on_every_occasion"
ONE_FINISH = "stream/exactly_one_finish_reason_and_nothing_after_it"


@fault(replies.chunks, OBJECT, "stream/object_names_the_kind_of_reply", on=Route.CHAT_STREAM)
def opening_chunk_has_no_object(correct, job, choices, rule):
    return (chunk if number else {**chunk, "object": ""} for number, chunk in enumerate(correct(job, choices, rule)))


@fault(replies.chunks, IDS, "stream/id_is_the_same_throughout")
def id_changes_after_64_chunks(correct, job, choices, rule):
    chunks = enumerate(correct(job, choices, rule))
    return (chunk if number < 64 else {**chunk, "id": chunk["id"] + "-2"} for number, chunk in chunks)


@fault(replies.envelope, IDS, "stream/ids_differ_between_replies")
def fixed_id(correct, job):
    return {**correct(job), "id": "chatcmpl-1"}


@fault(replies.chunks, IDS, "usage/usage_chunk_belongs_to_the_reply")
def usage_chunk_has_an_id_of_its_own(correct, job, choices, rule):
    return (chunk if chunk["choices"] else {**chunk, "id": uuid.uuid4().hex} for chunk in correct(job, choices, rule))


@fault(replies.chunks, OBJECT, "stream/model_is_named_throughout")
def finish_chunk_names_no_model(correct, job, choices, rule):
    return ({**chunk, "model": ""} if finishes(chunk) else chunk for chunk in correct(job, choices, rule))


@fault(replies.envelope, CREATED, "stream/created_is_unix_seconds")
def created_in_milliseconds(correct, job):
    envelope = correct(job)
    return {**envelope, "created": envelope["created"] * 1000}


@fault(replies.chunks, CREATED, "stream/created_does_not_run_ahead")
def created_counts_chunks(correct, job, choices, rule):
    return ({**chunk, "created": chunk["created"] + number} for number, chunk in enumerate(correct(job, choices, rule)))


@fault(replies.chunks, report("ollama", "issues/15457"), "stream/the_one_choice_has_index_zero")
def index_counts_chunks(correct, job, choices, rule):
    for number, chunk in enumerate(correct(job, choices, rule)):
        yield {**chunk, "choices": [{**choice, "index": number} for choice in chunk["choices"]]}


@fault(replies.chunks, OPENING, "stream/role_comes_first", on=CHAT)
def no_role_in_a_stream(correct, job, choices, rule):
    return without_role(correct(job, choices, rule))


@fault(replies.chunks, OPENING, "stream/empty_reply_has_a_role", on=CHAT)
def role_rides_on_the_first_text(correct, job, choices, rule):
    _, first, *rest = correct(job, choices, rule)
    if not finishes(first):
        first["choices"][0]["delta"]["role"] = "assistant"
    return [first, *rest]


@fault(replies.chunks, report("ollama", "issues/4357"), ONE_FINISH)
def empty_string_as_finish_reason(correct, job, choices, rule):
    return edit_choices(
        correct(job, choices, rule), lambda each: each.update(finish_reason=each["finish_reason"] or "")
    )


@fault(replies.chunks, report("localai", "commit/9748a1cbc63178233fca8d170f424e0f38cb5dbf"), ONE_FINISH)
def finish_chunk_sent_twice(correct, job, choices, rule):
    return (same for chunk in correct(job, choices, rule) for same in [chunk] * (1 + finishes(chunk)))


@fault(replies.chunks, report("localai", "issues/1744"), "stream/finish_reason_key_is_always_there")
def null_finish_reason_is_left_out(correct, job, choices, rule):
    return edit_choices(correct(job, choices, rule), lambda each: each["finish_reason"] or each.pop("finish_reason"))


@fault(replies.chunks, report("llama.cpp", "issues/16048"), "stream/no_unrequested_chunk_with_empty_choices", on=CHAT)
def unrequested_usage_chunk(correct, job, choices, rule):
    for chunk in correct(job, choices, rule):
        yield chunk
    if not job.options.include_usage:
        yield {**chunk, "choices": [], "usage": replies.usage(job, choices)}


@fault(replies.chunks, OPENING, "stream/openai_client_reads_the_reply", on=CHAT)
def finish_chunk_has_no_delta(correct, job, choices, rule):
    return edit_choices(correct(job, choices, rule), lambda each: each["finish_reason"] and each.pop("delta"))


@fault(replies.envelope, OBJECT, "stream/object_names_the_kind_of_reply", on=WHOLE)
def whole_reply_calls_itself_a_chunk(correct, job):
    return {**correct(job), "object": "chat.completion.chunk"}


@fault(replies.chunks, report("llama.cpp", "pull/15007"), ONE_FINISH)
def held_text_sent_after_the_finish_reason(correct, job, choices, rule):
    chunks = list(correct(job, choices, rule))
    held = choices[0].ending == "end token" and job.options.stops
    return [*chunks[:-2], chunks[-1], chunks[-2]] if held else chunks


@fault(replies.chunks, OPENING, f"{OCCASION}/usage", on=CHAT)
def no_role_with_include_usage(correct, job, choices, rule):
    chunks = correct(job, choices, rule)
    return without_role(chunks) if job.options.include_usage else chunks


@fault(replies.chunks, "llama.cpp 9222", f"{OCCASION}/split-first-token", on=CHAT)
def no_role_after_a_split_first_token(correct, job, choices, rule):
    rest = iter(correct(job, choices, rule))
    chunks = chain([next(rest), next(rest)], rest)  # by the second chunk a token has been sampled
    first = b"".join(generation.piece(job, token) for token in choices[0].sampled[:1])
    return without_role(chunks) if first.decode(errors="ignore").encode() != first else chunks


@fault(replies.chunks, OPENING, f"{OCCASION}/n", on=CHAT)
def only_the_first_choice_has_a_role(correct, job, choices, rule):
    return edit_choices(correct(job, choices, rule), lambda each: each["index"] and each["delta"].pop("role", None))


@fault(replies.envelope, OBJECT, f"{OCCASION}/logprobs")
def no_model_with_logprobs(correct, job):
    return correct(job) if job.options.alternatives is None else {**correct(job), "model": ""}


@fault(replies.chunks, OBJECT, f"{OCCASION}/plain", on=Route.COMPLETION_STREAM)
def finish_chunk_has_no_text(correct, job, choices, rule):
    return edit_choices(correct(job, choices, rule), lambda each: each["finish_reason"] and each.pop("text"))


@fault(replies.chunks, IDS, "stream/shape_holds_in_every_kind_of_chat/reasoning", on=CHAT)
def reasoning_has_an_id_of_its_own(correct, job, choices, rule):
    for chunk in correct(job, choices, rule):
        reasons = any("reasoning_content" in choice["delta"] for choice in chunk["choices"])
        yield {**chunk, "id": "reasoning"} if reasons else chunk


@fault(replies.chunks, OPENING, "sampling/logit_bias_bans_a_token", on=CHAT)
def no_role_with_a_logit_bias(correct, job, choices, rule):
    """No occasion has a bias, so the check that sends one reports it."""
    chunks = correct(job, choices, rule)
    return without_role(chunks) if job.options.logit_bias else chunks
