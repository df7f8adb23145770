"""The loop that samples a choice's tokens."""

import numpy as np

from reference import grammar, markup, model, sampler, slots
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
    if options.grammar is not None:
        return grammar.from_gbnf(options.grammar)
    if options.tool_choice in ("required", "named"):
        return _calls(options)
    is_strict = any(tool["function"].get("strict") for tool in options.tools)
    if options.tool_choice == "auto" and (is_strict or len(options.allowed_tools) < len(options.tools)):
        return grammar.either(_calls(options), grammar.not_starting_with("<tool_call>"))
    return None if options.schema is None else grammar.rule_of(options.schema)


def _calls(options):
    calls = [
        (
            f'<tool_call>\n{{"name": "{function["name"]}", "arguments": ',
            grammar.rule_of(function.get("parameters") or {"type": "object"}),
            "}\n</tool_call>",
        )
        for function in (tool["function"] for tool in options.tools)
        if function["name"] in options.allowed_tools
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
def prompt_logprobs(job, ids):
    """Nothing comes before the first token, so it has no value."""
    first, *rest = (
        logprob_entry(job, model.logits(job, ids[: max(place, 1)]), ids[place]) for place in range(len(ids))
    )
    return ({**first, "logprob": None, "top_logprobs": []}, *rest)


@step
def tokens(job, choice, rule):
    """The bytes of each token before the end token, with its logprobs."""
    ends, banned, dice = end_tokens(job), list(banned_tokens(job)), sampler.generator(job, choice)
    state, is_free = rule and grammar.start(rule), False
    with slots.take_slot(job, choice.prompt) as slot:
        choice.cached = slots.load_prompt(job, slot, choice.prompt)
        while not (ending := spent(job, choice)):
            raw = model.logits(job, slot.tokens)
            logits = sampler.adjust(job, raw.copy(), choice.sampled)
            if banned:
                logits[banned] = -np.inf
            is_free = is_free or (not choice.sampled and _starts_to_reason(job, logits))
            if rule and not is_free:
                logits[_ungrammatical(job, state, ends)] = -np.inf
            token = sampler.draw(job, logits, dice)
            choice.sampled.append(token)
            if token in ends:
                ending = "end token"
                break
            slot.tokens.append(token)
            data = piece(job, token)
            state = state if is_free else state and grammar.advance(state, data)
            is_free = is_free and data != markup.THOUGHT.encode()
            yield data, () if job.options.alternatives is None else (logprob_entry(job, raw, token),)
    choice.ending = ending


def _starts_to_reason(job, logits):
    """A schema or a forced call holds only for what follows the reasoning."""
    return job.route.chat and job.options.grammar is None and piece(job, int(logits.argmax())) == markup.THINK.encode()


def _ungrammatical(job, state, ends):
    def allowed(token, entry):
        return () in state if token in ends else isinstance(entry, bytes) and grammar.advance(state, entry)

    return [token for token, entry in enumerate(job.vocabulary.entries) if not allowed(token, entry)]
