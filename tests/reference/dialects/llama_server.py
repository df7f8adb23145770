"""llama-server's own API."""

import time

import numpy as np

from reference import api, embeddings, generation, options, prompt
from reference.dialects.common import Dialect, as_json, generate, renamed, schema_format
from reference.job import Refusal, step
from reference.options import field, required
from sayback import Route

_KEPT = (
    "model", "prompt", "temperature", "top_p", "top_k", "min_p", "seed", "stop", "stream", "grammar", "ignore_eos",
    "presence_penalty", "frequency_penalty", "repeat_penalty",
)  # fmt: skip


@step
def translate(job, body):
    fields = renamed(body, *_KEPT, max_tokens="n_predict", n="n_cmpl", logprobs="n_probs")
    if job.path == "/infill":
        fields |= renamed(body, prompt="input_prefix", suffix="input_suffix")
    if "logit_bias" in body:
        fields["logit_bias"] = {str(token): bias for token, bias in field(body, "logit_bias", list, [])}
    if schema := field(body, "json_schema", dict):
        fields["response_format"] = schema_format(schema)
    return fields


def _with_ids(job, entry):
    def own(each):
        return {**each, "id": job.vocabulary.ids.get(bytes(each.get("bytes") or ()))}

    return {**own(entry), "top_logprobs": list(map(own, entry["top_logprobs"]))}


def _event(job, index, parts):
    entries = [_with_ids(job, entry) for part in parts for entry in part.logprobs]
    event = {"index": index, "content": "".join(part.text for part in parts), "tokens": [], "stop": False}
    return event | ({"completion_probabilities": entries} if entries else {})


def _ending(job, said, index, seconds):
    choice, finish = said.choices[index], said.finishes[index]
    read, cached = said.count("prompt_tokens"), said.count("cached_tokens", "prompt_tokens_details")
    made = said.count("completion_tokens")
    if len(said.choices) > 1:  # each choice has its own counts
        read, cached, made = len(choice.prompt), choice.cached, len(choice.sampled)
    timings = {"prompt_n": read - cached, "cache_n": cached, "predicted_n": made}
    return {
        "stop": True,
        "stop_type": "limit" if finish == "length" else "word" if choice.stop else "eos",
        "stopping_word": choice.stop or "",
        "tokens": choice.sampled if api.read_fields(job).get("return_tokens") else [],
        "tokens_evaluated": read,
        "tokens_predicted": made,
        "tokens_cached": read + made,
        "truncated": False,
        "model": job.spec.name,
        "prompt": "",
        "generation_settings": {},
        "timings": {**timings, "prompt_ms": 0.001, "predicted_ms": seconds * 1000},
    }


def _stream(job, said):
    start = time.monotonic()
    for index, part in said:
        yield _event(job, index, [part])
    for index in said.finishes:
        yield _event(job, index, []) | _ending(job, said, index, time.monotonic() - start)


def _write(job, said):
    if job.route.streamed:
        return _stream(job, said)
    start, parts = time.monotonic(), list(said)
    replies = [
        _event(job, index, [part for own, part in parts if own == index])
        | _ending(job, said, index, time.monotonic() - start)
        for index in said.finishes
    ]
    return replies[0] if len(replies) == 1 else replies


def _complete(job):
    body = api.read_fields(job)
    job.route = Route.COMPLETION_STREAM if field(body, "stream", bool) else Route.COMPLETION
    return generate(job, translate(job, body))


def _request(job, route):
    job.route, body = route, api.read_fields(job)
    job.spec = api.find_model(job, required(body, "model", str))
    return body


@step
def embed(job):
    body = _request(job, Route.EMBEDDINGS)
    if (norm := field(body, "embd_normalize", int)) is None:
        listing = embeddings.listing(job, renamed(body, input="content"))
        return [{"index": item["index"], "embedding": [item["embedding"]]} for item in listing["data"]]
    (vector,) = embeddings.pooled(job, [embeddings.encode(job, required(body, "content", str))])
    return [{"index": 0, "embedding": [(vector if norm < 0 else vector / np.linalg.norm(vector, norm)).tolist()]}]


@step
def tokenize(job):
    body = _request(job, Route.TOKENIZE)
    text = required(body, "content", str)
    if field(body, "parse_special", bool, True):
        ids = prompt.tokenize(job, text)[1:]
    else:
        ids = [job.vocabulary.ids[bytes([byte])] for byte in text.encode()]
    if body.get("add_special"):
        ids.insert(0, job.vocabulary.ids[job.vocabulary.bos])
    if body.get("with_pieces"):
        return {"tokens": [{"id": token, "piece": list(generation.piece(job, token))} for token in ids]}
    return {"tokens": ids}


@step
def detokenize(job):
    ids = required(_request(job, Route.DETOKENIZE), "tokens", list)
    if not all(type(token) is int and 0 <= token < len(job.vocabulary.entries) for token in ids):
        raise Refusal("tokens must hold token ids")
    return {"content": b"".join(generation.piece(job, token) for token in ids).decode(errors="replace")}


@step
def apply_template(job):
    job.options = options.read_options(job, _request(job, Route.CHAT))
    return {"prompt": prompt.render(job, job.options.prompts[0])}


@step
def props(job):
    return {"default_generation_settings": {"n_ctx": 4096}, "total_slots": 4}


def _error(message, status):
    return {"error": {"code": status, **api.error_object(message, status)["error"]}}


_VALUES = {
    "/embedding": embed,
    "/tokenize": tokenize,
    "/detokenize": detokenize,
    "/apply-template": apply_template,
    "/props": props,
    "/models": api.model_list,
}
DIALECT = Dialect(
    "llama-server",
    {"/completion": _complete, "/infill": _complete} | {path: as_json(each) for path, each in _VALUES.items()},
    _write,
    _error,
    lambda job, event: api.frame(job, api.serialise(job, event)),
)
