"""Samplers, seeds and structured output."""

import random
from dataclasses import replace

import numpy as np

from reference import generation, grammar, options, sampler, text
from reference.editing import ignores, refuses, without_keys
from reference.job import Refusal
from reference.planting import fault
from sayback import STREAMED, Route
from sayback.sources import report

PENALTIES = report("ollama", "issues/15783")
BIAS = report("llama.cpp", "pull/14946")
SAME_SEED = report("localai", "commit/ff77d3bc22754ebac0aa624ed2f32ab355e8a310")
DROPPED = report("llama.cpp", "issues/19051")
LIKE_WHOLE = "sampling/stream_is_sampled_like_a_whole_reply"
RULES = "structured/each_rule_of_a_schema_is_enforced"


@fault(options.read_options, PENALTIES, "sampling/temperature_zero_is_greedy")
def temperature_zero_taken_for_unset(correct, job, fields):
    return correct(job, {**fields, "temperature": fields.get("temperature") or None})


@fault(options.read_options, PENALTIES, "sampling/temperature_one_gives_the_models_odds")
def always_greedy(correct, job, fields):
    return replace(correct(job, fields), temperature=0)


@fault(options.read_options, PENALTIES, "sampling/low_temperature_sharpens_the_odds")
def temperature_read_as_an_integer(correct, job, fields):
    read = correct(job, fields)
    return replace(read, temperature=int(read.temperature))


@fault(options.read_options, PENALTIES, "sampling/high_temperature_is_not_capped")
def temperature_capped_at_one(correct, job, fields):
    read = correct(job, fields)
    return replace(read, temperature=min(read.temperature, 1))


@fault(sampler.survivors, PENALTIES, "sampling/top_p_keeps_the_smallest_set_that_reaches_it/0.7")
def top_p_drops_the_token_that_crosses(correct, job, odds):
    return max(correct(job, odds) - (job.options.top_p < 1), 1)


@fault(sampler.survivors, PENALTIES, "sampling/filter_keeps_the_two_likeliest/min-p")
def min_p_is_absolute(correct, job, odds):
    return min(correct(job, odds), max(int(np.sum(odds >= job.options.min_p)), 1))


ignores("seed-ignored", "seed", SAME_SEED, "sampling/same_seed_gives_the_same_samples")
ignores("top-k-ignored", "top_k", PENALTIES, "sampling/filter_keeps_the_two_likeliest/top-k")
ignores("top-p-ignored-in-streams", "top_p", PENALTIES, f"{LIKE_WHOLE}/temperature-and-top-p", on=STREAMED)
ignores("min-p-ignored-in-streams", "min_p", PENALTIES, f"{LIKE_WHOLE}/min-p", on=STREAMED)
ignores("presence-ignored-in-streams", "presence_penalty", PENALTIES, f"{LIKE_WHOLE}/penalties", on=STREAMED)
ignores("frequency-ignored-in-streams", "frequency_penalty", PENALTIES, f"{LIKE_WHOLE}/penalties", on=STREAMED)
ignores("top-k-ignored-in-streams", "top_k", PENALTIES, f"{LIKE_WHOLE}/top-k-and-repeat-penalty", on=STREAMED)
ignores("go-penalties-ignored", "frequency_penalty", PENALTIES, "sampling/penalty_lowers_what_was_said/frequency")
ignores("repeat-penalty-ignored", "repeat_penalty", PENALTIES, "sampling/repeat_penalty_divides_the_logit")
ignores("logit-bias-ignored", "logit_bias", BIAS, "sampling/logit_bias_bans_a_token")


@fault(options.read_options, PENALTIES, "sampling/penalty_lowers_what_was_said")
def penalties_swapped(correct, job, fields):
    read = correct(job, fields)
    return replace(read, presence_penalty=read.frequency_penalty, frequency_penalty=read.presence_penalty)


@fault(options.read_options, PENALTIES, "sampling/negative_penalty_raises_what_was_said/presence")
def negative_penalty_ignored(correct, job, fields):
    read = correct(job, fields)
    return replace(read, presence_penalty=max(read.presence_penalty, 0))


@fault(options.read_options, BIAS, "sampling/logit_bias_may_be_a_fraction")
def logit_bias_read_as_an_integer(correct, job, fields):
    read = correct(job, fields)
    return replace(read, logit_bias={token: int(bias) for token, bias in read.logit_bias.items()})


@fault(options.read_options, report("llama.cpp", "issues/19699"), "sampling/every_logit_bias_applies")
def only_the_first_logit_bias(correct, job, fields):
    read = correct(job, fields)
    return replace(read, logit_bias=dict(list(read.logit_bias.items())[:1]))


@fault(options.read_options, SAME_SEED, "sampling/same_seed_gives_the_same_samples/zero")
def seed_zero_taken_for_unset(correct, job, fields):
    return correct(job, {**fields, "seed": fields.get("seed") or None})


@fault(sampler.generator, SAME_SEED, "sampling/no_seed_gives_fresh_samples")
def seed_not_drawn_for_each_request(correct, job, choice):
    return random.Random(0) if job.options.seed is None else correct(job, choice)


@fault(
    sampler.generator, report("llama-cpp-python", "issues/1809"), "sampling/no_seed_gives_fresh_samples_after_a_restart"
)
def same_samples_after_restart(correct, job, choice):
    return job.engine.memory.setdefault("dice", random.Random(0)) if job.options.seed is None else correct(job, choice)


@fault(sampler.generator, SAME_SEED, "sampling/choices_are_drawn_separately")
def choices_share_a_seed(correct, job, choice):
    return random.Random(id(job)) if job.options.n > 1 else correct(job, choice)


@fault(options.read_options, report("llama-cpp-python", "issues/827"), "state/neutral_parameters_change_nothing/null")
def null_seed_500(correct, job, fields):
    if fields.get("seed", 0) is None:
        raise Refusal("type must be number, but is null", 500)
    return correct(job, fields)


@fault(generation.constraint, "llama.cpp 9222", "structured/json_mode_gives_an_object")
def json_object_ignored(correct, job):
    return None if job.options.schema == {"type": "object"} else correct(job)


ignores(
    "schema-ignored-in-streams",
    "response_format",
    report("llama.cpp", "pull/24377"),
    "structured/schema_is_enforced",
    on=Route.CHAT_STREAM,
)


@fault(generation.constraint, "llama.cpp 9222", f"{RULES}/pattern-escape")
def grammar_that_does_not_parse_is_dropped(correct, job):
    return None if "\\\\d" in str(job.options.schema) else correct(job)


@fault(
    generation.constraint,
    DROPPED,
    *(f"{RULES}/{row}" for row in ("pattern", "pattern-class", "ref", "any-of", "bounds", "max-items")),
)
def unknown_keywords_are_not_enforced(correct, job):
    keywords = ("pattern", "$ref", "anyOf", "minimum", "maximum", "maxItems")
    return job.options.schema and grammar.rule_of(without_keys(job.options.schema, *keywords))


@fault(
    generation.constraint,
    report("localai", "commit/639ecb59b32e5128939793ac3bf98543ba8e4784"),
    f"{RULES}/list-of-types",
)
def list_of_types_allows_anything(correct, job):
    return None if "'type': [" in str(job.options.schema) else correct(job)


@fault(generation.constraint, report("llama.cpp", "pull/28697"), f"{RULES}/missing-key")
def required_is_not_enforced(correct, job):
    return job.options.schema and grammar.rule_of({**job.options.schema, "required": []})


@fault(
    generation.constraint,
    report("llama-cpp-python", "commit/d1822fed6b706f38bd1ff0de4dec5baaa3cf84fa"),
    "structured/keys_keep_the_schemas_order",
)
def schema_keys_are_sorted(correct, job):
    schema = job.options.schema
    return schema and grammar.rule_of({**schema, "properties": dict(sorted(schema.get("properties", {}).items()))})


@fault(
    text.decode,
    report("llama-cpp-python", "commit/3226b3c5ef93998f5c412fb926ff136b50816bd7"),
    "structured/conforming_output_is_left_alone/schema",
)
def grammar_drops_non_ascii(correct, job, choice, tokens):
    return (part for part in correct(job, choice, tokens) if part.text.isascii() or not job.options.schema)


@fault(options.read_options, BIAS, "sampling/logit_bias_is_added_to_the_logit/enough")
def positive_logit_bias_ignored(correct, job, fields):
    read = correct(job, fields)
    return replace(read, logit_bias={token: min(bias, 0) for token, bias in read.logit_bias.items()})


refuses(
    "seed-zero-refused",
    lambda fields: fields.get("seed") == 0,
    SAME_SEED,
    "sampling/same_seed_gives_the_same_samples/zero",
)
refuses(
    "negative-penalty-refused",
    lambda fields: (fields.get("presence_penalty") or 0) < 0,
    PENALTIES,
    "sampling/negative_penalty_raises_what_was_said/presence",
)
