"""The loop that samples a choice's tokens."""

import numpy as np

from reference import grammar, model, sampler, slots
from reference.job import step
from sayback.script import Control

WELL_KNOWN_ENDS = ("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<EOT>")


@step
def end_tokens(job):
    ids = job.vocabulary.ids
    return {ids[Control(name)] for name in (*job.spec.end_tokens, *WELL_KNOWN_ENDS) if Control(name) in ids}


@step
def banned_tokens(job):
    return end_tokens(job) if job.options.ignore_eos else set()


@step
def piece(job, token):
    """A token's bytes. A control token has none."""
    entry = job.vocabulary.entries[token]
    return b"" if isinstance(entry, Control) else entry if isinstance(entry, bytes) else entry.text.encode()


@step
def spent(job, choice):
    """Why no further token may be sampled, if that is so."""
    if job.options.limit is not None and len(choice.sampled) >= job.options.limit:
        return "budget"
    return "context" if len(choice.prompt) + len(choice.sampled) >= job.spec.context else ""


@step
def constraint(job):
    """The grammar that the reply has to follow, if any."""
    options = job.options
    if options.tool_choice in ("auto", "none"):
        return None if options.schema is None else grammar.rule_of(options.schema)
    calls = [
        (
            f'<tool_call>\n{{"name": "{function["name"]}", "arguments": ',
            grammar.rule_of(function.get("parameters") or {"type": "object"}),
            "}\n</tool_call>",
        )
        for function in (tool["function"] for tool in options.tools)
        if options.tool_choice == "required" or function["name"] == options.tool_choice["function"]["name"]
    ]
    return grammar.repeated(grammar.either(*calls), 1, None if options.parallel_tool_calls else 1)


@step
def logprob_entry(job, logits, token):
    """From the model's own logits, before any sampler."""
    values = sampler.log_softmax(logits)

    def entry(token):
        data = piece(job, token)
        return {"token": data.decode(errors="replace"), "logprob": float(values[token]), "bytes": list(data)}

    likeliest = np.argsort(-values, kind="stable")[: job.options.alternatives]
    return {**entry(token), "top_logprobs": [entry(other) for other in likeliest]}


@step
def tokens(job, choice, rule):
    """The bytes of each token before the end token, with its logprobs."""
    ends, banned, dice = end_tokens(job), list(banned_tokens(job)), sampler.generator(job, choice)
    state = rule and grammar.start(rule)
    with slots.take_slot(job, choice.prompt) as slot:
        choice.cached = slots.load_prompt(job, slot, choice.prompt)
        while not (ending := spent(job, choice)):
            raw = model.logits(job, slot.tokens)
            logits = sampler.adjust(job, raw.copy(), choice.sampled)
            if banned:
                logits[banned] = -np.inf
            if rule:
                logits[_ungrammatical(job, state, ends)] = -np.inf
            token = sampler.draw(job, logits, dice)
            choice.sampled.append(token)
            if token in ends:
                ending = "end token"
                break
            slot.tokens.append(token)
            data = piece(job, token)
            state = state and grammar.advance(state, data)
            yield data, () if job.options.alternatives is None else (logprob_entry(job, raw, token),)
    choice.ending = ending


def _ungrammatical(job, state, ends):
    def allowed(token, entry):
        return () in state if token in ends else isinstance(entry, bytes) and grammar.advance(state, entry)

    return [token for token, entry in enumerate(job.vocabulary.entries) if not allowed(token, entry)]
