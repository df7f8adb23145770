"""Faults for the checks that every API shares, where those modelled on OpenAI's routes do not show through another."""

from dataclasses import replace

from reference import api, embeddings, generation, markup, prompt, replies, server, slots, text
from reference.dialects.common import Said, written
from reference.dialects.editing import EVERY, edits_stream
from reference.editing import swap
from reference.faults.framing import proxy_buffers_the_stream
from reference.planting import api_fault
from sayback import STREAMED, WHOLE
from sayback.sources import LLAMA_SERVER, MESSAGES_STREAM, OLLAMA_API, RESPONSES, SSE

NATIVE, WITH_CHAT = "llama-server ollama", "messages responses ollama"


def is_ending(event):
    return event.get("type") in ("message_delta", "response.completed") or event.get("stop") or event.get("done")


@api_fault(NATIVE, embeddings.listing, OLLAMA_API, "embeddings/scale_is_always_the_same/long")
def long_text_is_not_normalised(correct, job, fields):
    listing = correct(job, fields)
    if len(fields["input"]) > 50:
        listing["data"][0]["embedding"] = job.spec.encoder.embed(fields["input"]).tolist()
    return listing


@api_fault(NATIVE, embeddings.encode, OLLAMA_API, "embeddings/text_is_normalised/accents")
def letters_with_accents_are_dropped(correct, job, item):
    return correct(job, item.encode("ascii", "ignore").decode())


@api_fault("responses", generation.tokens, RESPONSES, "logprobs/no_entry_is_lost/budget")
def last_allowed_token_has_no_entry(correct, job, choice, rule):
    for data, entries in correct(job, choice, rule):
        yield data, () if len(choice.sampled) == job.options.limit else entries


@api_fault("llama-server", prompt.tokenize, LLAMA_SERVER, "prompt/prompt_is_what_was_sent")
def prompt_gains_a_space(correct, job, said):
    return correct(job, f" {said}")


@api_fault("messages responses", slots.load_prompt, LLAMA_SERVER, "state/prompt_is_a_prefix_of_the_cached_one")
def cache_is_matched_by_a_prompts_start(correct, job, slot, ids):
    earlier = swap(job, "prompt", ids) or []
    return correct(job, slot, earlier if earlier[:100] == ids[:100] and len(earlier) == len(ids) + 1 else ids)


@api_fault("responses", text.decode, OLLAMA_API, "state/unsent_text_does_not_reach_the_next_reply/part-of-a-character")
def half_a_character_reaches_the_next_reply(correct, job, choice, tokens):
    *parts, last = correct(job, choice, tokens)
    return [replace(last, text=swap(job, "half", last.text) or ""), *parts]


@api_fault(EVERY, api.events, SSE, "stream/error_during_a_stream_reaches_the_client")
def any_stream_ends_silently_at_an_invalid_byte(correct, job, chunks):
    for event in correct(job, chunks):
        if "\ufffd".encode() in event:
            return
        yield event


@api_fault("messages responses", api.refuse, SSE, "stream/error_text_is_not_sent_as_output", on=STREAMED)
def error_message_is_a_text_delta(correct, job, refusal):
    if job.dialect.name == "messages":
        event = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": str(refusal)}}
    else:
        event = {"type": "response.output_text.delta", "delta": str(refusal)}
    return api.Response(api.events(job, [event]), content_type=job.dialect.content_type)


@api_fault("messages responses llama-server", api.events, SSE, "stream/events_are_well_framed")
def a_last_ping_is_not_closed(correct, job, chunks):
    return [*correct(job, chunks), b'data: {"type": "ping"}']


@edits_stream(EVERY, MESSAGES_STREAM, "stream/exactly_one_finish_reason_and_nothing_after_it")
def ending_is_sent_twice(events):
    return [each for event in events for each in [event] * (2 if is_ending(event) else 1)]


@api_fault(EVERY, written, MESSAGES_STREAM, "stream/shape_holds_on_every_occasion/empty", on=STREAMED)
def empty_reply_has_no_ending(correct, job):
    is_empty = not any(part.text for _, part in Said(job))
    return (event for event in correct(job) if not (is_empty and is_ending(event)))


@api_fault(WITH_CHAT, written, MESSAGES_STREAM, "stream/shape_holds_in_every_kind_of_chat/tools", on=STREAMED)
def chat_with_tools_has_no_ending(correct, job):
    return (event for event in correct(job) if not (job.options.tools and is_ending(event)))


@api_fault("responses", markup.call_parts, RESPONSES, "tools/call_is_labelled")
def call_without_an_id(correct, job, index, name, arguments):
    head, *rest = correct(job, index, name, arguments)
    return [replace(head, call=head.call | {"id": ""}), *rest]


@api_fault("ollama", replies.finish_reason, OLLAMA_API, "tools/call_is_labelled")
def call_ends_in_length(correct, job, choice):
    return correct(job, choice).replace("tool_calls", "length")


@edits_stream("llama-server", LLAMA_SERVER, "usage/each_streamed_choice_finishes_once")
def second_choice_of_two_words_ends_twice(events):
    is_hit = any(event["content"] == " two" for event in events)
    return events + [event for event in events if is_hit and event["index"] and event["stop"]]


@api_fault("messages responses", server.transmit, SSE, "stream/first_text_arrives_before_the_last_is_made", on=STREAMED)
def proxy_buffers_named_events(correct, job, response):
    return proxy_buffers_the_stream(correct, job, response)


@api_fault("llama-server", server.transmit, LLAMA_SERVER, "utf8/long_text_of_wide_characters", on=WHOLE)
def proxy_decodes_all_but_its_first_block_as_latin_1(correct, job, response):
    start, rest = response.body[:512].decode(errors="replace"), response.body[512:].decode("latin-1")
    correct(job, replace(response, body=(start + rest).encode()))
