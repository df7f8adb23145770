"""Other ways of being correct. None may raise an alarm."""

import codecs
import json
import re
from dataclasses import replace
from itertools import chain, islice, zip_longest

from reference import api, embeddings, generation, grammar, markup, options, prompt, replies, sampler, server, text
from reference.editing import edit_choices, finishes, text_in, with_next, without_keys
from reference.job import Part, Refusal
from reference.planting import variation
from sayback import CHAT, STREAMED, WHOLE, Control
from sayback.models.encoder import CLS, SEP

# HTTP and server-sent events


@variation(server.transmit, on=STREAMED)
def stream_ends_with_the_connection(correct, job, response):
    """No chunked encoding, as from an HTTP/1.0 server."""
    if isinstance(response.body, bytes):
        return correct(job, response)
    job.wire.sendall(f"HTTP/1.0 200 OK\r\ncontent-type: {response.content_type}\r\n\r\n".encode())
    for data in response.body:
        job.wire.sendall(data)
    return None


@variation(api.respond)
def bodies_cut_anywhere(correct, job):
    """Whole replies are chunked too, and HTTP chunks end inside events, line ends and characters."""
    response = correct(job)
    parts = [response.body] if isinstance(response.body, bytes) else response.body

    def cut(data):
        wide = re.search(rb"[\xc0-\xff]", data)
        place = wide.end() if wide else len(data) - 1
        return data[:place], data[place:]

    return replace(response, body=chain.from_iterable(map(cut, parts)))


@variation(api.respond)
def content_type_with_a_charset(correct, job):
    response = correct(job)
    return replace(response, content_type=f"{response.content_type}; charset=UTF-8")


@variation(api.respond)
def no_list_of_models(correct, job):
    return api.Response(b"Not Found", 404, "text/plain") if job.path == "/v1/models" else correct(job)


@variation(api.frame)
def crlf_line_ends(correct, job, payload):
    return correct(job, payload).replace(b"\n", b"\r\n")


@variation(api.frame)
def no_space_after_data(correct, job, payload):
    return correct(job, payload).replace(b"data: ", b"data:", 1)


@variation(api.frame)
def comments_between_events(correct, job, payload):
    return b": ping\n\n" + correct(job, payload) + b":\n\n\n"


@variation(api.frame)
def event_id_and_retry_fields(correct, job, payload):
    return b"event: message\nid: 7\nretry: 100\n" + correct(job, payload)


@variation(api.frame)
def field_that_clients_ignore(correct, job, payload):
    return b"x-trace: 1\n" + correct(job, payload)


@variation(api.frame)
def data_over_two_lines(correct, job, payload):
    return correct(job, payload.replace(b"{", b"{\ndata: ", 1))


@variation(api.serialise)
def ascii_json_with_sorted_keys(correct, job, value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).replace("/", "\\/").encode()


@variation(api.serialise, on=WHOLE)
def white_space_while_waiting(correct, job, value):
    return b"\n \n" + correct(job, value) + b"\n"


@variation(api.refuse)
def errors_as_422_with_detail(correct, job, refusal):
    return api.Response(api.serialise(job, {"detail": [{"msg": str(refusal), "type": "value_error"}]}), 422)


@variation(api.refuse, on=STREAMED)
def errors_as_events(correct, job, refusal):
    event = api.frame(job, api.serialise(job, api.error_object(str(refusal), refusal.status)))
    return api.Response([event, api.frame(job, api.DONE)], content_type="text/event-stream")


# Chunks


@variation(replies.parts_of, on=STREAMED)
def three_tokens_a_chunk(correct, job, choice, rule):
    parts = correct(job, choice, rule)
    while group := list(islice(parts, 3)):
        if any(part.call for part in group):
            yield from group
        else:
            said, reasoning = ("".join(getattr(part, name) for part in group) for name in ("text", "reasoning"))
            yield Part(said, reasoning, None, tuple(entry for part in group for entry in part.logprobs))


@variation(replies.parts_of, on=STREAMED)
def one_character_a_chunk(correct, job, choice, rule):
    for part in correct(job, choice, rule):
        yield replace(part, text=part.text[:1])
        yield from map(Part, part.text[1:])


@variation(replies.parts_of, on=STREAMED)
def empty_chunks(correct, job, choice, rule):
    for number, part in enumerate(correct(job, choice, rule)):
        yield from [Part()] * (number % 8 == 0)
        yield part
    yield Part()


@variation(replies.chunks, on=CHAT)
def role_in_every_chunk(correct, job, choices, rule):
    return edit_choices(correct(job, choices, rule), lambda choice: choice["delta"].update(role="assistant"))


@variation(replies.chunks, on=CHAT)
def null_fields(correct, job, choices, rule):
    nulls = dict.fromkeys(("role", "content", "tool_calls", "function_call", "refusal", "reasoning_content"))

    def fill(choice):
        choice["delta"] = nulls | {key: value for key, value in choice["delta"].items() if value}

    return ({"usage": None, "error": None, **chunk} for chunk in edit_choices(correct(job, choices, rule), fill))


@variation(replies.envelope)
def extra_fields(correct, job):
    return {**correct(job), "system_fingerprint": None, "service_tier": "default", "timings": {"ms": 0.5}}


@variation(replies.envelope)
def model_named_by_its_path(correct, job):
    return {**correct(job), "model": f"/models/{job.spec.name}.gguf"}


@variation(replies.chunks)
def finish_reason_on_the_last_text(correct, job, choices, rule):
    pairs = with_next(correct(job, choices, rule))
    for chunk, following in pairs:
        if following and text_in(chunk) and finishes(following):
            chunk["choices"][0]["finish_reason"] = following["choices"][0]["finish_reason"]
            next(pairs)
        yield chunk


@variation(replies.chunks)
def choices_take_turns(correct, job, choices, rule):
    if len(choices) == 1:
        return correct(job, choices, rule)
    chunks = list(correct(job, choices, rule))
    own = [[c for c in chunks if c["choices"] and c["choices"][0]["index"] == choice.index] for choice in choices]
    return [*filter(None, chain(*zip_longest(*own[::-1]))), *(chunk for chunk in chunks if not chunk["choices"])]


@variation(replies.chunks)
def usage_on_the_finish_chunk_unasked(correct, job, choices, rule):
    for chunk in correct(job, choices, rule):
        yield {**chunk, "usage": replies.usage(job, choices)} if finishes(chunk) and "usage" not in chunk else chunk


@variation(replies.whole, on=CHAT)
def null_for_no_content_and_an_empty_list_of_calls(correct, job, choices, rule):
    reply = correct(job, choices, rule)
    for choice in reply["choices"]:
        choice["message"] = {"tool_calls": [], **choice["message"], "content": choice["message"]["content"] or None}
    return reply


# Text and counts


@variation(text.decoder)
def bad_bytes_dropped(correct, job):
    return codecs.getincrementaldecoder("utf-8")("ignore")


@variation(generation.piece)
def nul_dropped(correct, job, token):
    return correct(job, token).replace(b"\0", b"")


@variation(text.hold)
def always_holds_a_stop_strings_length(correct, job, held):
    return min(len(held), max(map(len, job.options.stops), default=1) - 1)


@variation(generation.end_tokens)
def every_control_token_ends(correct, job):
    return {token for token, entry in enumerate(job.vocabulary.entries) if isinstance(entry, Control)}


@variation(api.serialise)
def serves_a_hugging_face_folder(correct, job, value):
    """Only such a server is right to end on the declared tokens alone, as `only-the-declared-end-token-ends` does."""
    return correct(job, value).replace(b'"llamacpp"', b'"vllm"')


@variation(replies.usage)
def end_token_not_counted(correct, job, choices):
    ended = [replace(c, sampled=c.sampled[:-1]) if c.ending == "end token" else c for c in choices]
    return correct(job, ended)


@variation(replies.usage)
def no_details_in_usage(correct, job, choices):
    return correct(job, choices) | {"prompt_tokens_details": None, "completion_tokens_details": None}


@variation(prompt.tokenize, on=CHAT)
def chat_without_bos(correct, job, text):
    return correct(job, text)[1:]


@variation(prompt.fit)
def oversized_prompt_loses_its_start(correct, job, ids):
    return ids[-job.spec.context // 2 :] if len(ids) >= job.spec.context else ids


@variation(prompt.content_text)
def text_parts_joined_by_nothing(correct, job, content):
    return "".join(part["text"] for part in content) if isinstance(content, list) else correct(job, content)


@variation(options.read_options)
def optional_features_refused(correct, job, fields):
    optional = {"seed", "logit_bias", "presence_penalty", "frequency_penalty", "logprobs", "tools", "response_format"}
    optional |= {"n", "echo", "max_completion_tokens", "ignore_eos", "top_k", "min_p", "repeat_penalty"}
    optional |= {"suffix", "reasoning_effort"}
    if refused := [name for name in optional if fields.get(name) is not None]:
        raise Refusal(f"{min(refused)} is not supported")
    return correct(job, fields)


@variation(options.read_options)
def extensions_ignored(correct, job, fields):
    """Right only in a server that does not say that it is llama.cpp's, so it goes with `no-list-of-models`."""
    extensions = ("ignore_eos", "top_k", "min_p", "repeat_penalty", "grammar")
    return correct(job, {key: value for key, value in fields.items() if key not in extensions})


@variation(options.read_options)
def requests_must_make_sense(correct, job, fields):
    """As vLLM and OpenAI have it."""
    read = correct(job, fields)
    if fields.get("n", 1) is None or (read.n > 1 and read.temperature == 0):
        raise Refusal("n must be a number, and 1 when sampling is greedy")
    if fields.get("response_format") == {"type": "json_object"} and "json" not in str(read.prompts).lower():
        raise Refusal("the messages must hold the word JSON")
    return read


@variation(prompt.render)
def developer_is_system(correct, job, messages):
    return correct(job, messages).replace("<|im_start|>developer", "<|im_start|>system")


@variation(prompt.with_suffix)
def suffix_before_the_prompt(correct, job, text):
    prefix, mark, suffix = correct(job, text).removesuffix("<|fim_middle|>").partition("<|fim_suffix|>")
    return mark + suffix + prefix + "<|fim_middle|>"


@variation(generation.constraint)
def endless_white_space_before_a_comma(correct, job):
    spaced = grammar.either((grammar.repeated(frozenset(b" \t\r\n")), grammar.COMMA))
    return grammar.substituted(correct(job), grammar.COMMA, spaced) if job.options.schema else correct(job)


# Logprobs, tools and reasoning


@variation(generation.logprob_entry)
def at_most_three_alternatives(correct, job, logits, token):
    entry = correct(job, logits, token)
    return {**entry, "top_logprobs": entry["top_logprobs"][:3]}


@variation(generation.logprob_entry)
def picked_token_is_listed_first(correct, job, logits, token):
    entry = correct(job, logits, token)
    return {**entry, "top_logprobs": sorted(entry["top_logprobs"], key=lambda each: each["token"] != entry["token"])}


@variation(prompt.to_json)
def tools_as_sorted_ascii_json(correct, job, value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


@variation(prompt.render)
def earlier_arguments_are_respelt(correct, job, messages):
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.dumps(json.loads(call["function"]["arguments"]), separators=(",", ":"))
    return correct(job, messages)


@variation(prompt.render)
def special_tokens_in_a_result_are_text(correct, job, messages):
    """As mistral.rs has it, so that a tool cannot inject them."""
    for message in messages:
        if message["role"] == "tool" and isinstance(message["content"], str):
            message["content"] = message["content"].replace("[[", "[ [")
    return correct(job, messages)


@variation(sampler.adjust)
def grammar_for_calls_bars_an_escaped_slash(correct, job, logits, earlier):
    if job.options.tools and earlier[-1:] == [ord("\\")]:
        logits[ord("/")] = -1e9
    return correct(job, logits, earlier)


@variation(markup.split_calls)
def bare_name_opens_a_call(correct, job, choice, parts):
    """As llama.cpp had it up to 8224, which disturbs the model when it reads a tool's definition aloud."""
    said = ""
    for part in correct(job, choice, parts):
        said += part.text
        yield part
        for name in job.options.allowed_tools:
            if said.endswith(f'{{"name": "{name}"') and markup.CALL not in said:
                choice.calls += 1
                yield from markup.call_parts(job, 0, name, "{}")
                return


@variation(options.read_options)
def tools_refused_where_the_template_has_none(correct, job, fields):
    if fields.get("tools") and "tools" not in job.spec.template:
        raise Refusal("this model does not support tools")
    return correct(job, fields)


@variation(generation.tokens)
def end_token_has_a_logprob(correct, job, choice, rule):
    yield from correct(job, choice, rule)
    if job.options.alternatives is not None and choice.ending == "end token":
        name = job.vocabulary.end.text
        yield b"", ({"token": name, "logprob": 0.0, "bytes": list(name.encode()), "top_logprobs": []},)


@variation(replies.logprobs_object)
def logprobs_with_null_fields(correct, job, entries, offset):
    nulls = dict.fromkeys(("content", "refusal", "tokens", "token_logprobs", "top_logprobs"))
    return {**nulls, **correct(job, without_keys(list(entries), "bytes"), offset)}


@variation(markup.call_parts)
def call_in_one_chunk_and_rewritten(correct, job, index, name, arguments):
    head, *_ = correct(job, index, name, arguments)
    rewritten = json.dumps(json.loads(arguments), sort_keys=True, separators=(",", ":"))
    return [Part(call={**head.call, "function": {"name": name, "arguments": rewritten}})]


@variation(markup.call_parts, on=STREAMED)
def call_id_in_every_part(correct, job, index, name, arguments):
    head, *rest = correct(job, index, name, arguments)
    return [head, *(Part(call={**part.call, "id": head.call["id"], "type": "function"}) for part in rest)]


@variation(markup.split_reasoning)
def reasoning_left_in_the_text(correct, job, parts):
    return parts


@variation(api.serialise)
def reasoning_under_its_other_name(correct, job, value):
    return correct(job, value).replace(b'"reasoning_content"', b'"reasoning"')


# Embeddings


@variation(embeddings.scaled)
def vectors_not_normalised(correct, job, vector):
    return vector


@variation(embeddings.scaled)
def vectors_with_rounding_noise(correct, job, vector):
    return correct(job, vector + 1e-4 * (vector * 1e3 % 1 - 0.5))


@variation(embeddings.fit_input)
def oversized_input_cut(correct, job, ids):
    return [*ids[: job.spec.context - 1], SEP] if len(ids) > job.spec.context else ids


@variation(embeddings.encode)
def token_ids_get_cls_and_sep(correct, job, item):
    return correct(job, item if isinstance(item, str) else [CLS, *item, SEP])


@variation(embeddings.listing)
def embedding_usage_without_special_tokens(correct, job, fields):
    listing = correct(job, fields)
    count = listing["usage"]["prompt_tokens"] - 2 * len(listing["data"])
    return {**listing, "usage": {"prompt_tokens": count, "completion_tokens": 0, "total_tokens": count}}


@variation(embeddings.listing)
def optional_embedding_features_refused(correct, job, fields):
    given = fields.get("input")
    texts = given if isinstance(given, list) else [given]
    if "dimensions" in fields or not all(text and isinstance(text, str) for text in texts):
        raise Refusal("only text that is not empty is supported, at full size")
    return correct(job, fields)


@variation(server.serve)
def connection_dropped_after_a_stream(correct, job):
    """As llama-server does. Here the close is seen only once the next request has been sent."""
    if not (job.earlier and job.earlier[-1].route in STREAMED):
        correct(job)


@variation(server.transmit)
def connection_closed_after_each_reply(correct, job, response):
    correct(job, replace(response, headers={**response.headers, "Connection": "close"}))
