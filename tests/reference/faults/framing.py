"""Server-sent events, errors, and when text is sent."""

import html
import time
from dataclasses import replace
from itertools import takewhile

from reference import api, generation, prompt, replies, server, text
from reference.editing import error_event, finishes, text_in
from reference.job import Part, Refusal
from reference.planting import fault
from sayback import COMPLETION, STREAMED, WHOLE, Route
from sayback.sources import report

FRAMING = report("localai", "commit/34bc1bda1e3b8a1d6df72fc77c9a65a34e1d17b0")
ERROR_FIELD = report("llama.cpp", "pull/16109")
TWICE = report("localai", "commit/9748a1cbc63178233fca8d170f424e0f38cb5dbf")
LOCK = report("llama-cpp-python", "issues/1861")
TRIMMED = report("ollama", "commit/05ba4ca1f4b356df50ed6eede0e2bcdc76b31fb8")
BEFORE = "stream/error_before_a_stream_reaches_the_client"


@fault(api.answer, FRAMING, "stream/content_type_is_event_stream", on=STREAMED)
def stream_sent_as_plain_text(correct, job, fields):
    return replace(correct(job, fields), content_type="text/plain")


@fault(api.answer, FRAMING, "stream/stream_false_gives_a_whole_reply", on=WHOLE)
def stream_false_gets_the_streams_content_type(correct, job, fields):
    response = correct(job, fields)
    return replace(response, content_type="text/event-stream") if "stream" in fields else response


@fault(api.frame, FRAMING, "stream/events_are_well_framed")
def last_event_is_not_closed(correct, job, payload):
    return correct(job, payload).rstrip() if payload == api.DONE else correct(job, payload)


@fault(api.frame, FRAMING, "control/script_comes_back", on=Route.COMPLETION_STREAM)
def no_blank_line_between_events(correct, job, payload):
    return correct(job, payload)[:-1]


@fault(api.frame, FRAMING, "stream/openai_client_reads_the_reply", on=STREAMED)
def stream_opens_with_a_byte_order_mark(correct, job, payload):
    first, job.opened = not vars(job).get("opened"), True
    return b"\xef\xbb\xbf" * first + correct(job, payload)


@fault(api.frame, LOCK, "stream/done_is_the_last_event")
def no_done(correct, job, payload):
    return b"" if payload == api.DONE else correct(job, payload)


@fault(api.frame, LOCK, "stream/done_is_the_last_event/usage")
def done_twice_after_usage(correct, job, payload):
    return correct(job, payload) * (1 + (payload == api.DONE and job.options.include_usage))


@fault(api.events, FRAMING, "stream/text_that_looks_like_framing_is_text/done-token")
def proxy_ends_at_any_done(correct, job, chunks):
    yield from takewhile(lambda event: api.DONE not in event, correct(job, chunks))
    yield api.frame(job, api.DONE)


@fault(text.decode, FRAMING, "stream/text_that_looks_like_framing_is_text/markup", on=Route.CHAT)
def ampersands_are_escaped(correct, job, choice, tokens):
    return (
        replace(part, text=html.escape(part.text)) if part.text == "&" else part
        for part in correct(job, choice, tokens)
    )


@fault(api.refuse, ERROR_FIELD, BEFORE, on=STREAMED)
def stream_error_field(correct, job, refusal):
    return api.Response([b"error: " + correct(job, refusal).body + b"\n\n"], content_type="text/event-stream")


@fault(api.refuse, "llama-cpp-python 0.3.38", BEFORE, on=STREAMED)
def oversized_stream_empty(correct, job, refusal):
    return api.Response([], content_type="text/event-stream")


@fault(api.refuse, report("llama.cpp", "pull/16486"), BEFORE, on=Route.COMPLETION_STREAM)
def error_becomes_an_empty_stream_that_stops(correct, job, refusal):
    chunk = {**replies.envelope(job), "choices": [{"index": 0, "text": "", "finish_reason": "stop"}]}
    return api.Response(api.events(job, [chunk]), content_type="text/event-stream")


@fault(api.refuse, FRAMING, "stream/error_text_is_not_sent_as_output", on=Route.COMPLETION_STREAM)
def error_message_sent_as_text(correct, job, refusal):
    chunk = {**replies.envelope(job), "choices": [{"index": 0, "text": str(refusal), "finish_reason": None}]}
    events = [api.frame(job, api.serialise(job, chunk)), error_event(job, str(refusal))]
    return api.Response(events, content_type="text/event-stream")


@fault(api.events, report("llama.cpp", "issues/11738"), "stream/error_during_a_stream_reaches_the_client")
def stream_ends_silently_at_an_invalid_byte(correct, job, chunks):
    return correct(job, takewhile(lambda chunk: "\ufffd" not in text_in(chunk), chunks))


@fault(
    api.refuse,
    report("LostRuins/koboldcpp", "issues/2481"),
    "state/malformed_request_gets_a_4xx",
    "state/oversized_prompt_is_refused_or_answered",
    "embeddings/missing_input_is_refused",
)
def errors_have_status_200(correct, job, refusal):
    return replace(correct(job, refusal), status=200)


@fault(prompt.fit, report("ollama", "issues/3839"), "state/oversized_prompt_is_refused_or_answered")
def oversized_prompt_loses_its_end(correct, job, ids):
    return ids[: job.spec.context - 20] if len(ids) >= job.spec.context else ids


@fault(replies.chunks, TWICE, "control/script_comes_back", on=Route.CHAT_STREAM)
def first_token_streamed_twice(correct, job, choices, rule):
    for number, chunk in enumerate(correct(job, choices, rule)):
        yield from [chunk] * (1 + (number == 1))


@fault(replies.chunks, TRIMMED, "stream/joined_stream_equals_the_whole_reply/outer-white-space", on=STREAMED)
def stream_skips_leading_blank_chunks(correct, job, choices, rule):
    started = False
    for chunk in correct(job, choices, rule):
        started = started or bool(text_in(chunk).strip())
        if started or not text_in(chunk):
            yield chunk


@fault(text.decode, TRIMMED, "stream/completion_keeps_its_outer_white_space", on=COMPLETION)
def leading_space_is_stripped(correct, job, choice, tokens):
    for number, part in enumerate(correct(job, choice, tokens)):
        yield part if number else replace(part, text=part.text.removeprefix(" "))


@fault(text.decode, TRIMMED, "stream/inner_white_space_is_kept")
def tabs_become_spaces(correct, job, choice, tokens):
    return (replace(part, text=part.text.expandtabs()) for part in correct(job, choice, tokens))


@fault(text.decode, report("ollama", "pull/18374"), "stream/a_repeated_token_does_not_end_the_reply")
def repeat_aborts_reply(correct, job, choice, tokens):
    for part in correct(job, choice, tokens):
        if choice.sampled[-32:] == choice.sampled[-1:] * 32:
            return
        yield part


def in_one_piece(parts):
    return [Part("".join(part.text for part in parts))]


@fault(replies.parts_of, report("vllm", "issues/3574"), "stream/text_comes_in_pieces", on=STREAMED)
def stream_is_one_chunk(correct, job, choice, rule):
    return in_one_piece(correct(job, choice, rule))


@fault(replies.parts_of, report("vllm", "issues/3574"), "stream/stop_strings_do_not_hold_up_the_stream", on=STREAMED)
def stop_strings_turn_streaming_off(correct, job, choice, rule):
    return in_one_piece(correct(job, choice, rule)) if job.options.stops else correct(job, choice, rule)


@fault(server.transmit, FRAMING, "stream/first_text_arrives_before_the_last_is_made", on=Route.COMPLETION_STREAM)
def proxy_buffers_the_stream(correct, job, response):
    events = list(response.body)
    time.sleep(len(events) / 5000 if len(events) > 280 else 0)  # this engine is faster than its reader; no real one is
    correct(job, replace(response, body=b"".join(events)))


@fault(
    api.events,
    report("llama-cpp-python", "commit/09a8406c83aaa880a3e3d64c29561a51299b6bf6"),
    "stream/exactly_one_finish_reason_and_nothing_after_it",
)
def no_finish_reason_after_a_stop_string(correct, job, chunks):
    return correct(job, (chunk for chunk in chunks if not (job.options.stops and finishes(chunk))))


@fault(api.refuse, ERROR_FIELD, f"{BEFORE}/oversized-prompt", on=STREAMED)
def error_event_has_no_error_key(correct, job, refusal):
    event = api.frame(job, api.serialise(job, {"object": "error", "message": str(refusal)}))
    return api.Response([event, api.frame(job, api.DONE)], content_type="text/event-stream")


@fault(generation.constraint, "llama.cpp 9222", f"{BEFORE}/bad-grammar")
def bad_grammar_is_dropped(correct, job):
    try:
        return correct(job)
    except Refusal:
        return None


@fault(api.refuse, FRAMING, "stream/error_text_is_not_sent_as_output", on=Route.COMPLETION_STREAM)
def error_message_is_the_whole_reply(correct, job, refusal):
    chunk = {**replies.envelope(job), "choices": [{"index": 0, "text": str(refusal), "finish_reason": "stop"}]}
    return api.Response(api.events(job, [chunk]), content_type="text/event-stream")


@fault(api.events, "llama.cpp 11549", "prompt/list_of_prompts", on=Route.COMPLETION_STREAM)
def null_event_in_a_list_of_prompts(correct, job, chunks):
    return correct(job, [None, *chunks] if len(job.options.prompts) > 1 else chunks)
