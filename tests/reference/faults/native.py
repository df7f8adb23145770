"""The own APIs of llama-server and of Ollama."""

from reference import embeddings, prompt
from reference.dialects import llama_server, ollama
from reference.dialects.editing import drops, edits_objects, edits_request, edits_stream, overlooks
from reference.job import Refusal
from reference.planting import api_fault
from sayback import STREAMED
from sayback.sources import LLAMA_SERVER, OLLAMA_API

LLAMA, OLLAMA, BOTH = "llama-server", "ollama", "llama-server ollama"
FIELDS = "native/reply_has_its_fields_and_its_last_object"

drops(
    "native-reply-without-its-model",
    BOTH,
    "model",
    OLLAMA_API,
    FIELDS,
    "native/chat_has_its_fields_and_its_last_object",
)
drops("stopping-word-not-named", LLAMA, "stopping_word", LLAMA_SERVER, "apis/reply_names_its_stop_string")
drops("logprobs-without-ids", LLAMA, "id", LLAMA_SERVER, "native/logprobs_have_their_tokens_ids")
overlooks("return-tokens-ignored", LLAMA, "return_tokens", LLAMA_SERVER, "native/generated_ids_are_the_scripts")
overlooks("json-schema-ignored", LLAMA, "json_schema", LLAMA_SERVER, "native/schema_is_enforced_on_a_raw_prompt")
overlooks("format-ignored", OLLAMA, "format", OLLAMA_API, "native/schema_is_enforced_on_a_raw_prompt")
overlooks("think-ignored", OLLAMA, "think", OLLAMA_API, "native/think_says_whether_reasoning_is_split_off/on")
overlooks("system-ignored", OLLAMA, "system", OLLAMA_API, "native/prompt_that_is_not_raw_is_a_chat/with-system")
overlooks("norm-ignored", LLAMA, "embd_normalize", LLAMA_SERVER, "native/vector_has_the_norm_that_was_asked_for/none")
overlooks("add-special-ignored", LLAMA, "add_special", LLAMA_SERVER, "native/bos_is_added_only_on_request")
overlooks(
    "parse-special-ignored", LLAMA, "parse_special", LLAMA_SERVER, "native/special_token_text_can_be_kept_as_text"
)
overlooks("with-pieces-ignored", LLAMA, "with_pieces", LLAMA_SERVER, "native/pieces_spell_the_text")
overlooks("template-without-tools", LLAMA, "tools", LLAMA_SERVER, "native/rendered_prompt_has_the_tools")


@edits_stream(OLLAMA, "Ollama 0.24.0", f"{FIELDS}/repeats")
def repeat_abort_unmarked(lines):
    return lines[:31] if len(lines) > 40 and "." in str(lines[5].get("response", lines[5].get("message"))) else lines


@edits_objects(
    OLLAMA,
    OLLAMA_API,
    "native/official_client_reads_the_reply",
    "native/official_client_reads_reasoning_and_calls",
)
def time_is_a_number(value):
    if "created_at" in value:
        value["created_at"] = 1_700_000_000


@edits_request(OLLAMA, OLLAMA_API, "native/reply_is_streamed_by_default")
def whole_by_default(value):
    if "model" in value:
        value.setdefault("stream", False)


@edits_objects(BOTH, LLAMA_SERVER, "native/timings_fit_the_reply", on=STREAMED)
def durations_in_another_unit(value):
    for key in value.keys() & {"predicted_ms", "eval_duration"}:
        value[key] *= 1_000_000


@edits_request(OLLAMA, "Ollama 0.24.0", "native/schema_is_enforced_when_reasoning_is_allowed")
def format_skipped_without_thinking(value):
    if value.get("think") is not False:
        value.pop("format", None)


@api_fault(BOTH, prompt.with_suffix, LLAMA_SERVER, "native/filling_in_marks_prefix_and_suffix")
def suffix_without_its_token(correct, job, text):
    return correct(job, text).replace("<|fim_suffix|>", "")


@api_fault(OLLAMA, ollama.embed_one, OLLAMA_API, "native/older_endpoint_gives_the_golden_vector")
def legacy_embeddings_reversed(correct, job):
    return {"embedding": correct(job)["embedding"][::-1]}


@api_fault(OLLAMA, embeddings.pooled, "Ollama 0.13.5", "native/older_endpoint_keeps_the_models_scale")
def legacy_embeddings_rescaled(correct, job, batch):
    return [embeddings.scaled(job, vector) for vector in correct(job, batch)]


@api_fault(OLLAMA, embeddings.fit_input, OLLAMA_API, "native/oversized_input_is_not_cut_if_that_is_forbidden")
def truncate_ignored(correct, job, ids):
    return ids if len(ids) <= job.spec.context else [*ids[: job.spec.context - 1], ids[-1]]


@api_fault(OLLAMA, ollama.embed, OLLAMA_API, "native/official_client_reads_embeddings")
def embedding_names_its_model_by_a_number(correct, job):
    return correct(job) | {"model": 1}


@api_fault(LLAMA, llama_server.detokenize, LLAMA_SERVER, "native/ids_give_their_text/outer-white-space")
def detokenized_text_is_stripped(correct, job):
    return {"content": correct(job)["content"].strip()}


@api_fault(LLAMA, llama_server.detokenize, LLAMA_SERVER, "native/ids_of_half_a_character_lose_no_other_text")
def half_a_character_500(correct, job):
    if "\ufffd" in (value := correct(job))["content"]:
        raise Refusal("invalid UTF-8", 500)
    return value


@api_fault(
    LLAMA,
    llama_server.apply_template,
    LLAMA_SERVER,
    "native/rendered_prompt_is_the_templates",
    "apis/rendered_prompt_gives_the_chats_reply",
)
def template_without_the_generation_prompt(correct, job):
    return {"prompt": correct(job)["prompt"].removesuffix("<|im_start|>assistant\n")}


@api_fault(LLAMA, llama_server.tokenize, LLAMA_SERVER, "tokenize/plain_text_gives_its_ids")
def tokenize_drops_the_last_id(correct, job):
    return {"tokens": correct(job)["tokens"][:-1]}


@edits_request(LLAMA, LLAMA_SERVER, "tokenize/awkward_text_gives_its_ids/white-space")
def tokenize_strips_its_text(value):
    if "content" in value:
        value["content"] = value["content"].strip()


@edits_request(LLAMA, LLAMA_SERVER, "tokenize/special_token_text_gives_its_id")
def special_tokens_are_text_by_default(value):
    value.setdefault("parse_special", False)
