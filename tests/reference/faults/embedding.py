"""Embeddings."""

import base64
import copy
from dataclasses import replace

import numpy as np

from reference import api, embeddings
from reference.editing import swap, wait_for_another
from reference.job import Refusal
from reference.planting import fault
from sayback import Route
from sayback.models.encoder import PAD, SEP, UNK
from sayback.sources import report

DRIFT = report("ollama", "issues/3777")
BATCH = report("llama-cpp-python", "issues/2051")
BASE64 = report("ollama", "commit/e0ead1adee0a36f8aecf0df9747996354ee1ed8c")
DIMENSIONS = report("ollama", "commit/feb18cd710dec1e4754ea56124238a11eb3cb90a")
NORMS = report("ollama", "issues/8094")
WRONG_FIELD = report("localai", "commit/6410c99bf2b14da4c55b0721d01c681a7a128b1b")
NO_USAGE = report("localai", "issues/1920")


def without(fields, name):
    return {key: value for key, value in fields.items() if key != name}


def is_batch(fields):
    return isinstance(fields.get("input"), list)


@fault(embeddings.pooled, report("llama.cpp", "pull/14645"), "control/vector_comes_back/encoder-cls")
def pooling_is_always_mean(correct, job, batch):
    encoder = copy.copy(job.spec.encoder)
    encoder.spec = replace(job.spec, pooling="mean")
    return [encoder.embed(ids) for ids in batch]


@fault(embeddings.scaled, NORMS, "control/vector_comes_back")
def vectors_scaled_by_a_hundredth(correct, job, vector):
    return correct(job, vector) * 1.01


@fault(embeddings.scaled, DRIFT, "embeddings/values_are_not_rounded")
def vectors_in_half_precision(correct, job, vector):
    return correct(job, vector).astype(np.float16).astype(float)


@fault(embeddings.encode, DRIFT, "embeddings/golden_vector/cjk-short")
def cjk_is_unknown(correct, job, item):
    return correct(job, "".join(char if char.isascii() else "ж" for char in item) if isinstance(item, str) else item)


@fault(embeddings.fit_input, report("ollama", "issues/14121"), "embeddings/long_text_with_every_pooling")
def input_cut_at_256_tokens(correct, job, ids):
    return ids[:256]


@fault(embeddings.encode, report("ollama", "issues/13942"), "embeddings/text_is_normalised/upper-case/encoder-nomic")
def embed_upper_case(correct, job, item):
    ids = correct(job, item)
    unfolded = job.spec.architecture == "nomic-bert" and isinstance(item, str) and item != item.lower()
    return [ids[0], UNK, ids[-1]] if unfolded else ids


@fault(
    embeddings.listing,
    report("localai", "commit/f0d0bff2320c7a7b0a93623949c4f00fc6c61613"),
    "embeddings/any_string_is_one_text",
)
def text_split_at_blank_lines(correct, job, fields):
    text = fields.get("input")
    return correct(job, {**fields, "input": text.split("\n\n")} if isinstance(text, str) else fields)


@fault(embeddings.encode, report("llama.cpp", "issues/26282"), "embeddings/vector_does_not_depend_on_earlier_requests")
def cache_keyed_by_the_first_100_characters(correct, job, item):
    return job.engine.memory.setdefault(("embedded", str(item)[:100]), correct(job, item))


@fault(embeddings.pooled, report("llama.cpp", "issues/5655"), "embeddings/parallel_requests_get_their_own_vectors")
def parallel_requests_share_a_buffer(correct, job, batch):
    swap(job, "batch", batch)
    wait_for_another(job)
    return correct(job, job.engine.memory["batch"])


@fault(embeddings.pooled, BATCH, "embeddings/list_gives_a_vector_for_each_text", "embeddings/token_ids_as_input")
def embed_batch_500(correct, job, batch):
    if len(batch) > 1:
        raise Refusal("llama_decode returned -1", 500)
    return correct(job, batch)


@fault(embeddings.pooled, BATCH, "embeddings/batch_equals_single/three")
def batch_sorted_by_length(correct, job, batch):
    return correct(job, sorted(batch, key=len))


@fault(embeddings.pooled, BATCH, "embeddings/batch_equals_single/three")
def padding_is_pooled(correct, job, batch):
    return correct(job, [ids + [PAD] * (max(map(len, batch)) - len(ids)) for ids in batch])


@fault(embeddings.pooled, BATCH, "embeddings/batch_equals_single/repeats")
def repeated_texts_are_dropped(correct, job, batch):
    return correct(job, [list(ids) for ids in dict.fromkeys(map(tuple, batch))])


@fault(embeddings.pooled, report("ollama", "issues/13054"), "embeddings/batch_larger_than_the_engines_own/many-texts")
def batch_cut_at_256_texts(correct, job, batch):
    return correct(job, batch[:256])


@fault(embeddings.listing, report("ollama", "issues/15457"), "embeddings/list_and_items_are_labelled")
def index_restarts_with_each_64_texts(correct, job, fields):
    listing = correct(job, fields)
    return {**listing, "data": [{**item, "index": item["index"] % 64} for item in listing["data"]]}


@fault(embeddings.listing, NORMS, "embeddings/scale_is_the_same_in_a_batch")
def batches_are_not_normalised(correct, job, fields):
    listing = correct(job, fields)
    for item, text in zip(listing["data"], fields["input"], strict=True) if is_batch(fields) else ():
        item["embedding"] = job.spec.encoder.embed(text).tolist()
    return listing


@fault(embeddings.encode, report("langchain-ai/langchain", "issues/27448"), "embeddings/token_ids_as_input")
def token_ids_embedded_as_digits(correct, job, item):
    return correct(job, str(item))


@fault(embeddings.listing, BASE64, "embeddings/encoding_format/base64")
def base64_ignored(correct, job, fields):
    return correct(job, without(fields, "encoding_format"))


@fault(
    embeddings.packed,
    report("localai", "commit/00fcf6936c338467f36bf68ddbe4c5c736371cb5"),
    "embeddings/encoding_format/base64",
    "stream/openai_client_reads_embeddings",
)
def base64_of_doubles(correct, job, vector):
    return base64.b64encode(vector.astype("<f8").tobytes()).decode()


@fault(embeddings.listing, DIMENSIONS, "embeddings/dimensions_shortens_the_vector")
def dimensions_ignored(correct, job, fields):
    return correct(job, without(fields, "dimensions"))


@fault(embeddings.listing, DIMENSIONS, "embeddings/dimensions_shortens_the_vector")
def shortened_vector_is_not_rescaled(correct, job, fields):
    listing = correct(job, without(fields, "dimensions"))
    return {
        **listing,
        "data": [{**item, "embedding": item["embedding"][: fields.get("dimensions")]} for item in listing["data"]],
    }


@fault(embeddings.listing, BASE64, "embeddings/options_apply_to_every_vector/base64")
def base64_ignored_in_a_batch(correct, job, fields):
    return correct(job, without(fields, "encoding_format") if is_batch(fields) else fields)


@fault(embeddings.listing, NO_USAGE, "embeddings/usage_counts_the_input")
def embedding_usage_is_zero(correct, job, fields):
    return {**correct(job, fields), "usage": {"prompt_tokens": 0, "total_tokens": 0}}


@fault(embeddings.listing, NO_USAGE, "embeddings/usage_counts_every_text/many")
def usage_counts_the_last_32_texts(correct, job, fields):
    last = {**fields, "input": fields["input"][-32:]} if is_batch(fields) else fields
    return {**correct(job, fields), "usage": correct(job, last)["usage"]}


@fault(embeddings.listing, WRONG_FIELD, "embeddings/missing_input_is_refused")
def missing_input_is_empty_text(correct, job, fields):
    return correct(job, {"input": "", **fields})


@fault(embeddings.listing, WRONG_FIELD, "embeddings/empty_text_keeps_its_place")
def empty_texts_are_skipped(correct, job, fields):
    return correct(job, {**fields, "input": [text for text in fields["input"] if text]} if is_batch(fields) else fields)


@fault(api.refuse, "Ollama 0.7.1", "embeddings/oversized_input_is_refused_or_cut", on=Route.EMBEDDINGS)
def embed_oversized_500(correct, job, refusal):
    return correct(job, Refusal("EOF", 500) if "exceeds" in str(refusal) else refusal)


@fault(embeddings.listing, NORMS, "embeddings/scale_is_always_the_same/base64")
def base64_is_not_normalised(correct, job, fields):
    listing = correct(job, fields)
    if fields.get("encoding_format") == "base64":
        listing["data"][0]["embedding"] = embeddings.packed(job, job.spec.encoder.embed(fields["input"]))
    return listing


@fault(embeddings.listing, NO_USAGE, "embeddings/usage_counts_cjk_text")
def usage_counts_words(correct, job, fields):
    count = len(str(fields["input"]).split())
    return {**correct(job, fields), "usage": {"prompt_tokens": count, "total_tokens": count}}


@fault(
    embeddings.encode,
    report("ollama", "commit/440a3823a66330650b6bfac8378babdb88b4d036"),
    "embeddings/empty_input_is_refused_or_embedded/string",
)
def empty_input_gets_no_special_tokens(correct, job, item):
    return correct(job, item) if item else [PAD]


@fault(embeddings.listing, DIMENSIONS, "embeddings/dimensions_applies_to_base64")
def dimensions_ignored_with_base64(correct, job, fields):
    return correct(job, without(fields, "dimensions") if fields.get("encoding_format") == "base64" else fields)


@fault(embeddings.fit_input, "Ollama 0.13.5", "embeddings/oversized_input_fares_alike_whatever_it_holds/unknown-words")
def oversized_input_is_cut_unless_a_word_is_unknown(correct, job, ids):
    if len(ids) > job.spec.context and UNK not in ids:
        return [*ids[: job.spec.context - 1], SEP]
    return correct(job, ids)


@fault(embeddings.fit_input, report("ollama", "issues/13054"), "embeddings/oversized_input_of_any_kind/one-token-over")
def limit_leaves_out_the_special_tokens(correct, job, ids):
    if job.spec.context < len(ids) <= job.spec.context + 2:
        raise Refusal("EOF", 500)
    return correct(job, ids)


@fault(embeddings.listing, report("ollama", "issues/13054"), "embeddings/oversized_input_in_a_list")
def oversized_texts_are_skipped(correct, job, fields):
    if not is_batch(fields):
        return correct(job, fields)
    return correct(job, {**fields, "input": [text for text in fields["input"] if len(text) < 1000]})


@fault(embeddings.listing, DIMENSIONS, "embeddings/options_apply_to_every_vector/dimensions")
def dimensions_refused_in_a_batch(correct, job, fields):
    if is_batch(fields) and "dimensions" in fields:
        raise Refusal("the request is invalid")
    return correct(job, fields)


@fault(embeddings.listing, BASE64, "embeddings/dimensions_applies_to_base64")
def base64_ignored_with_dimensions(correct, job, fields):
    return correct(job, without(fields, "encoding_format") if "dimensions" in fields else fields)


@fault(
    embeddings.encode,
    WRONG_FIELD,
    "embeddings/empty_input_is_no_server_error/string",
)
def empty_input_is_an_internal_error(correct, job, item):
    if not item:
        raise Refusal("llama_decode returned -1", 500)
    return correct(job, item)
