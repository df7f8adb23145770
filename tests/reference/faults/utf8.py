"""Bytes on their way to text."""

import codecs
import unicodedata
from dataclasses import replace

from reference import api, generation, server, text
from reference.editing import error_event
from reference.job import Part, Refusal
from reference.planting import fault
from sayback import CHAT, STREAMED, WHOLE, Route
from sayback.sources import report

EACH_ALONE = report("localai", "issues/677")
STRADDLED = report("llama-cpp-python", "issues/372")
BAD_BYTE = report("llama.cpp", "issues/27543")
TRIMMED = report("ollama", "commit/05ba4ca1f4b356df50ed6eede0e2bcdc76b31fb8")
SERIALISED = report("llama.cpp", "issues/11738")


def edited(parts, edit):
    return (replace(part, text=edit(part.text)) for part in parts)


def unfinished(job, choice):
    utf8 = codecs.getincrementaldecoder("utf-8")("replace")
    utf8.decode(b"".join(generation.piece(job, token) for token in choice.sampled))
    return utf8.getstate()[0]


@fault(text.decode, EACH_ALONE, "utf8/split_characters_arrive_whole", on=STREAMED)
def each_token_decoded_alone(correct, job, choice, tokens):
    return (Part(data.decode(errors="replace"), logprobs=logprobs) for data, logprobs in tokens)


@fault(text.decode, STRADDLED, "utf8/tokens_that_straddle_characters", on=STREAMED)
def straddled_chars_lost(correct, job, choice, tokens):
    def mended(data):
        whole = data.decode(errors="ignore").encode()
        return whole if len(data) == 3 else data

    return correct(job, choice, ((mended(data), logprobs) for data, logprobs in tokens))


@fault(text.decode, report("ollama", "pull/7303"), "utf8/character_cut_across_tokens/3+1")
def long_part_of_a_character_is_flushed(correct, job, choice, tokens):
    def flushed(data):
        return data.decode(errors="replace").encode() if len(data) == 3 and data[0] >= 0xF0 else data

    return correct(job, choice, ((flushed(data), logprobs) for data, logprobs in tokens))


@fault(generation.piece, report("vllm", "issues/931"), "utf8/whole_characters")
def pieces_read_as_latin_1(correct, job, token):
    data = correct(job, token)
    return data.decode("latin-1").encode() if len(data) > 1 else data


@fault(text.decode, TRIMMED, "utf8/characters_a_byte_at_a_time/ends-in-a-space-byte", on=CHAT)
def white_space_trimmed_by_byte(correct, job, choice, tokens):
    return correct(job, choice, ((data.rstrip(b"\x85\xa0"), logprobs) for data, logprobs in tokens))


@fault(text.decode, TRIMMED, "utf8/characters_a_byte_at_a_time/not-normalised")
def text_is_normalised(correct, job, choice, tokens):
    return edited(correct(job, choice, tokens), lambda said: unicodedata.normalize("NFC", said))


@fault(text.decode, report("llama-cpp-python", "issues/57"), "utf8/real_replacement_character")
def replacement_characters_are_dropped(correct, job, choice, tokens):
    return edited(correct(job, choice, tokens), lambda said: said.replace("\ufffd", ""))


@fault(text.decode, TRIMMED, "utf8/line_separators_are_text/crlf", on=Route.COMPLETION)
def line_ends_are_translated(correct, job, choice, tokens):
    return edited(correct(job, choice, tokens), lambda said: said.replace("\r\n", "\n"))


@fault(text.decoder, TRIMMED, "utf8/byte_order_mark_at_the_start")
def decoder_drops_a_byte_order_mark(correct, job):
    return codecs.getincrementaldecoder("utf-8-sig")("replace")


@fault(text.decode, SERIALISED, "utf8/text_survives_a_nul", on=WHOLE)
def reply_is_a_c_string(correct, job, choice, tokens):
    parts = list(correct(job, choice, tokens))
    said = "".join(part.text for part in parts)
    return [Part(said.partition("\0")[0])] if "\0" in said else parts


@fault(text.decode, BAD_BYTE, "utf8/valid_text_survives_invalid_bytes", on=WHOLE)
def invalid_byte_500(correct, job, choice, tokens):
    for part in correct(job, choice, tokens):
        if "\ufffd" in part.text and not choice.ending:
            raise Refusal("Failed to parse input", 500)
        yield part


@fault(text.decode, BAD_BYTE, "utf8/valid_text_survives_invalid_bytes/lead-then-text")
def bad_lead_byte_swallows_the_next_token(correct, job, choice, tokens):
    return edited(correct(job, choice, tokens), lambda said: "\ufffd" if said.startswith("\ufffd") else said)


@fault(text.decode, SERIALISED, "utf8/character_cut_by_the_end_token/shares-a-token")
def open_token_dropped_at_the_end(correct, job, choice, tokens):
    held = []
    for part in correct(job, choice, tokens):
        held.append(part)
        if not unfinished(job, choice):
            yield from held
            held = []


@fault(text.decode, report("llama.cpp", "pull/19992"), "utf8/character_cut_by_the_budget", on=Route.CHAT)
def budget_inside_a_character_500(correct, job, choice, tokens):
    yield from correct(job, choice, tokens)
    if choice.ending == "budget" and len(unfinished(job, choice)) in (1, 3):
        raise Refusal("Failed to parse input", 500)


@fault(api.serialise, report("localai", "pull/813"), "utf8/every_chunk_is_valid_utf8")
def bad_bytes_sent_as_they_are(correct, job, value):
    return correct(job, value).replace("\ufffd".encode(), b"\xa3")


@fault(server.transmit, EACH_ALONE, "utf8/long_text_of_wide_characters", on=WHOLE)
def proxy_decodes_each_kilobyte_alone(correct, job, response):
    blocks = (response.body[start : start + 1024] for start in range(0, len(response.body), 1024))
    correct(job, replace(response, body=b"".join(block.decode(errors="replace").encode() for block in blocks)))


@fault(api.events, BAD_BYTE, "utf8/valid_text_survives_invalid_bytes", on=Route.CHAT_STREAM)
def invalid_byte_ends_the_stream_in_an_error(correct, job, chunks):
    for event in correct(job, chunks):
        if "\ufffd".encode() in event:
            yield error_event(job, "Failed to parse input")
            return
        yield event


@fault(
    api.read_fields, report("ollama", "commit/de9673ac3fb1c57fbf6e5e194f1f3dc5a8b48668"), "prompt/request_in_plain_utf8"
)
def request_read_as_latin_1(correct, job):
    return correct(replace(job, body=job.body.decode("latin-1").encode()))


@fault(text.decode, report("llama.cpp", "pull/19992"), "utf8/character_completed_by_the_last_allowed_token")
def last_character_taken_for_unfinished(correct, job, choice, tokens):
    yield from correct(job, choice, tokens)
    if choice.ending == "budget" and generation.piece(job, choice.sampled[-1]) >= b"\x80":
        yield Part("\ufffd")
