"""What one request leaves behind, and requests that overlap."""

import select
from dataclasses import replace

from reference import api, generation, options, prompt, replies, slots, text
from reference.editing import error_event, refuses, swap, wait_for_another
from reference.job import Refusal
from reference.planting import fault
from sayback import CHAT, STREAMED, WHOLE
from sayback.script import DELAY
from sayback.sources import report

STICKY = report("ikawrakow/ik_llama.cpp", "issues/2451")
CROSSED = report("ml-explore/mlx-lm", "issues/965")
SHARED = report("llama-cpp-python", "commit/296304b60bb83689659883c9cc24f4c074dd88ff")
NEUTRAL = "state/neutral_parameters_change_nothing"
STICKS = "state/parameter_does_not_stick"


@fault(slots.load_prompt, report("llama.cpp", "issues/1585"), "state/prompt_is_a_prefix_of_the_cached_one")
def stale_logits_for_a_prefix(correct, job, slot, prompt):
    earlier = swap(job, "prompt", prompt) or []
    return correct(job, slot, earlier if earlier[: len(prompt)] == prompt else prompt)


@fault(slots.load_prompt, report("ngxson/wllama", "issues/114"), "state/prompt_repeats_or_extends_the_cached_one")
def last_token_read_twice_when_all_is_cached(correct, job, slot, prompt):
    repeated = swap(job, "prompt", prompt) == prompt
    return correct(job, slot, prompt + prompt[-1:] * repeated)


@fault(slots.load_prompt, report("llama-cpp-python", "pull/2108"), "state/prompt_is_an_edit_of_the_cached_one")
def one_edited_token_is_missed(correct, job, slot, prompt):
    cached = slot.tokens[: len(prompt)]
    edits = sum(old != new for old, new in zip(cached, prompt, strict=False))
    return correct(job, slot, cached if edits == 1 and len(cached) == len(prompt) else prompt)


@fault(slots.load_prompt, report("llama.cpp", "issues/17316"), "state/long_prompts_that_differ_late")
def cache_keyed_by_the_first_1024_tokens(correct, job, slot, prompt):
    return correct(job, slot, job.engine.memory.setdefault(("prompt", *prompt[:1024]), prompt))


def sticking(correct, job, fields, name):
    earlier = swap(job, name, fields.get(name))
    return correct(job, {name: earlier, **fields})


@fault(options.read_options, STICKY, f"{STICKS}/ignore-eos")
def ignore_eos_sticks(correct, job, fields):
    return sticking(correct, job, fields, "ignore_eos")


@fault(options.read_options, STICKY, f"{STICKS}/stop")
def stop_sticks(correct, job, fields):
    return sticking(correct, job, fields, "stop")


@fault(options.read_options, STICKY, f"{STICKS}/max-tokens")
def max_tokens_sticks(correct, job, fields):
    return sticking(correct, job, fields, "max_tokens")


@fault(options.read_options, STICKY, f"{STICKS}/json-mode")
def response_format_sticks(correct, job, fields):
    return sticking(correct, job, fields, "response_format")


@fault(text.cut, report("ollama", "pull/6767"), "state/unsent_text_does_not_reach_the_next_reply/held-text")
def held_text_reaches_the_next_reply(correct, job, choice, parts):
    said = job.engine.memory.pop("held", "")
    for number, part in enumerate(correct(job, choice, parts)):
        yield part if number else replace(part, text=said + part.text)
    if choice.ending == "end token":
        job.engine.memory["held"] = part.text


@fault(slots.load_prompt, CROSSED, "state/parallel_replies_do_not_mix")
def slots_share_a_prompt_buffer(correct, job, slot, prompt):
    swap(job, "prompt", prompt)
    wait_for_another(job)
    return correct(job, slot, job.engine.memory["prompt"])


@fault(generation.tokens, report("llama-cpp-python", "issues/867"), "state/parallel_replies_are_all_whole", on=STREAMED)
def parallel_streams_cut(correct, job, choice, rule):
    swap(job, "newest", job)
    wait_for_another(job)
    for token in correct(job, choice, rule):
        if job.engine.memory["newest"] is not job:
            return
        yield token


@fault(replies.usage, SHARED, "state/parallel_requests_keep_their_own_state")
def parallel_requests_share_their_counts(correct, job, choices):
    swap(job, "usage", correct(job, choices))
    wait_for_another(job)
    return job.engine.memory["usage"]


@fault(api.events, report("llama.cpp", "issues/11720"), "state/next_request_is_served_after_a_client_leaves")
def slot_leaks_when_a_client_leaves(correct, job, chunks):
    taken = job.engine.memory.setdefault("taken", [])
    if len(taken) >= slots.SLOTS:
        yield error_event(job, "no slot is available")
        return
    taken.append(job)
    for number, event in enumerate(correct(job, chunks)):
        if number == 50:  # a client that means to leave gets the time to do so
            select.select([job.wire], [], [], 0.25)
        if api.DONE in event:
            taken.remove(job)
        yield event


@fault(
    generation.tokens,
    report("ollama", "commit/e638f2acb6af7ef3d4a86567a43196bd895463bd"),
    "state/reply_longer_than_the_models_delay",
)
def own_output_is_not_cached(correct, job, choice, rule):
    for data, logprobs in correct(job, choice, rule):
        yield data if len(choice.sampled) <= DELAY else b"?", logprobs


@fault(
    replies.finish_reason,
    report("ollama", "commit/66b253923891d41a31d28531e9db5efccf53e1d0"),
    "state/reply_that_fills_the_context",
)
def full_context_reported_as_stop(correct, job, choice):
    return "stop" if choice.ending == "context" else correct(job, choice)


@fault(api.refuse, report("llama.cpp", "issues/12295"), "state/malformed_request_gets_a_4xx/not-json")
def bad_json_500(correct, job, refusal):
    return correct(job, Refusal(str(refusal), 500) if "JSON" in str(refusal) else refusal)


NULL = report("llama-cpp-python", "issues/827")
refuses(
    "null-temperature-refused", lambda fields: fields.get("temperature", 0) is None, NULL, f"{NEUTRAL}/null-temperature"
)
refuses("null-top-p-refused", lambda fields: fields.get("top_p", 0) is None, NULL, f"{NEUTRAL}/null")
refuses("empty-logit-bias-refused", lambda fields: fields.get("logit_bias") == {}, NULL, f"{NEUTRAL}/default")


@fault(
    prompt.prompt_ids, report("ollama", "issues/3839"), "state/oversized_conversation_is_refused_or_answered", on=CHAT
)
def oversized_conversation_keeps_its_first_turns(correct, job, messages):
    while len(messages) > 2 and len(prompt.render(job, messages)) >= job.spec.context:
        messages = messages[:-1]
    return correct(job, messages)


@fault(generation.tokens, report("llama-cpp-python", "issues/867"), "state/parallel_replies_are_all_whole", on=WHOLE)
def busy_server_turns_requests_away(correct, job, choice, rule):
    swap(job, "newest", job)
    wait_for_another(job)
    if job.engine.memory["newest"] is not job:
        raise Refusal("the slot is busy", 500)
    return correct(job, choice, rule)


@fault(replies.choices_of, SHARED, "state/parallel_requests_keep_their_own_state")
def parallel_stop_strings_all_fail(correct, job):
    if len(job.options.stops) == 1 and job.options.stops[0] in "abcdef":
        raise Refusal("the list of stop strings changed while it was read", 500)
    return correct(job)


@fault(
    api.refuse,
    "Ollama 0.7.1",
    "state/oversized_prompt_is_refused_or_answered",
    on=WHOLE,
)
def oversized_prompt_is_an_internal_error(correct, job, refusal):
    return correct(job, Refusal("EOF", 500) if "exceeds" in str(refusal) else refusal)
