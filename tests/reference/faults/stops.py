"""End tokens and stop strings."""

import re
from dataclasses import replace

from reference import generation, model, options, replies, text
from reference.editing import ignores
from reference.job import Part
from reference.planting import fault
from sayback import CHAT, COMPLETION, STREAMED, WHOLE, Control, Route
from sayback.sources import report

ONE_END = report("llama.cpp", "pull/9609")
HELD = report("llama.cpp", "pull/15007")
ORDER = report("vllm", "pull/49391")
LEAK = report("vllm", "issues/3574")
INSIDE = report("vllm", "issues/3572")
REASON = report("LostRuins/koboldcpp", "issues/2481")
REPLACED = report("ollama", "issues/4524")
LLAMA_3 = report("llama-cpp-python", "commit/cc81afebf04d26ca1ac3cf72f23f18da6ab58588")


@fault(generation.end_tokens, LLAMA_3, "control/script_comes_back", on=CHAT)
def runs_past_the_end_token(correct, job):
    return set()


@fault(
    generation.end_tokens,
    ONE_END,
    "stop/well_known_end_token_ends_the_reply",
    "stop/last_id_with_a_well_known_name_ends_the_reply",
)
def only_the_declared_end_token_ends(correct, job):
    return {job.vocabulary.ids[job.vocabulary.end]}


@fault(generation.end_tokens, report("llama.cpp", "pull/8858"), "stop/well_known_end_token_ends_the_reply/eom-id")
def end_of_message_does_not_end(correct, job):
    return correct(job) - {job.vocabulary.ids.get(Control("<|eom_id|>"))}


@fault(generation.end_tokens, report("llama.cpp", "issues/6772"), "stop/last_id_declared_as_eos_ends_the_reply")
def eot_id_does_not_end(correct, job):
    return correct(job) - {job.vocabulary.ids.get(Control("<|eot_id|>"))}


@fault(generation.end_tokens, LLAMA_3, "stop/ordinary_last_id_runs_to_its_budget")
def last_id_is_taken_for_an_end_token(correct, job):
    return correct(job) | {len(job.vocabulary.entries) - 1}


@fault(generation.end_tokens, REPLACED, "stop/end_token_still_ends_with_stop_strings")
def stop_list_replaces_the_end_token(correct, job):
    return set() if job.options.stops else correct(job)


@fault(replies.parts_of, report("mozilla-ai/llamafile", "issues/465"), "stop/end_token_first")
def end_token_shown_in_an_empty_reply(correct, job, choice, rule):
    yield from correct(job, choice, rule)
    if choice.ending == "end token" and len(choice.sampled) == 1:
        yield Part(job.vocabulary.end.text)


@fault(
    replies.parts_of,
    report("mozilla-ai/llamafile", "issues/465"),
    "stop/end_token_as_the_last_allowed_token_is_not_shown",
)
def end_token_shown_at_the_budget(correct, job, choice, rule):
    yield from correct(job, choice, rule)
    if choice.ending == "end token" and len(choice.sampled) == job.options.limit:
        yield Part(job.vocabulary.end.text)


@fault(replies.finish_reason, REASON, "stop/end_token_mid_reply", on=Route.COMPLETION)
def end_token_reported_as_length(correct, job, choice):
    return "length" if choice.ending == "end token" else correct(job, choice)


@fault(
    replies.finish_reason,
    REASON,
    "stop/end_token_as_the_last_allowed_token_is_a_stop",
    "stop/stop_string_on_the_last_allowed_token_is_a_stop",
)
def finish_reason_guessed_from_the_count(correct, job, choice):
    return "length" if len(choice.sampled) == job.options.limit else correct(job, choice)


@fault(replies.finish_reason, REASON, "stop/end_token_just_past_the_budget")
def finish_reason_peeks_past_the_budget(correct, job, choice):
    upcoming = model.logits(job, choice.prompt + choice.sampled).argmax()
    return "stop" if upcoming in generation.end_tokens(job) else correct(job, choice)


@fault(replies.finish_reason, REASON, "stop/stop_string_ends_the_reply")
def stop_string_reported_as_length(correct, job, choice):
    return "length" if choice.ending == "stop string" else correct(job, choice)


@fault(replies.finish_reason, REASON, "stop/budget_still_applies_with_stop_strings")
def always_stop_when_stop_strings_are_given(correct, job, choice):
    return "stop" if job.options.stops else correct(job, choice)


ignores("ignore-eos-ignored", "ignore_eos", report("llama.cpp", "pull/14710"), "stop/ignore_eos_runs_to_the_budget")
ignores("stop-ignored-in-chat-streams", "stop", LEAK, "stop/stop_string_ends_the_reply", on=Route.CHAT_STREAM)


@fault(generation.banned_tokens, report("llama.cpp", "pull/14710"), "stop/ignore_eos_covers_every_end_token")
def ignore_eos_second_end_token(correct, job):
    return correct(job) & {job.vocabulary.ids[job.vocabulary.end]}


@fault(text.hold, HELD, "stop/stop_string_across_tokens", on=Route.CHAT_STREAM)
def chat_stream_leaks_stop_prefix(correct, job, held):
    return 0


@fault(text.hold, LEAK, "stop/stop_string_cut_at_any_point/very-long", on=STREAMED)
def holds_at_most_32_characters(correct, job, held):
    return min(correct(job, held), 32)


@fault(text.hold, LEAK, "stop/stop_string_cut_at_any_point/overlaps-itself")
def holds_the_shortest_prefix(correct, job, held):
    sizes = (size for stop in job.options.stops for size in range(1, len(stop)) if held.endswith(stop[:size]))
    return min(sizes, default=0)


@fault(text.hold, LEAK, "stop/prefixes_of_several_stop_strings_are_held")
def holds_for_the_first_stop_string_only(correct, job, held):
    return text.overlap(held, job.options.stops[:1])


@fault(text.release, HELD, "stop/held_prefix_is_released_at_the_end_token", on=Route.COMPLETION_STREAM)
def text_stream_loses_prefix_at_end(correct, job, choice, held):
    return "" if choice.ending == "end token" else held


@fault(text.release, "llama.cpp 7327", "stop/held_prefix_is_released_at_the_budget", on=Route.CHAT_STREAM)
def chat_stream_loses_prefix_at_limit(correct, job, choice, held):
    return "" if choice.ending == "budget" else held


@fault(text.cut, report("ollama", "pull/6767"), "stop/held_prefix_is_released_when_it_stops_matching")
def near_miss_is_dropped(correct, job, choice, parts):
    for part in correct(job, choice, parts):
        missed = text.overlap(part.text[:-1], job.options.stops)
        yield replace(part, text=part.text[-1:]) if missed else part


@fault(text.cut, report("llama.cpp", "pull/9867"), "stop/stop_string_inside_a_token", on=STREAMED)
def text_sharing_a_token_with_the_stop_is_lost(correct, job, choice, parts):
    return (part for part in correct(job, choice, parts) if choice.ending != "stop string")


@fault(text.cut, report("ollama", "issues/7256"), "stop/stop_string_across_tokens", on=Route.CHAT)
def white_space_before_the_stop_is_trimmed(correct, job, choice, parts):
    said = list(correct(job, choice, parts))
    return [Part("".join(part.text for part in said).rstrip())] if choice.ending == "stop string" else said


@fault(text.cut, INSIDE, "stop/stop_string_on_the_last_allowed_token_is_left_out")
def last_allowed_token_is_not_searched(correct, job, choice, parts):
    yield from correct(job, choice, parts)
    if choice.ending == "stop string" and len(choice.sampled) == job.options.limit:
        yield Part(job.options.stops[0])


@fault(text.cut, INSIDE, "stop/stop_string_is_a_token/late")
def only_the_first_128_tokens_are_searched(correct, job, choice, parts):
    for part in correct(job, choice, parts):
        if len(choice.sampled) == 128:
            job.options = replace(job.options, stops=[])
        yield part


@fault(text.find_stop, INSIDE, "stop/stop_string_inside_a_token/middle")
def stop_string_only_found_at_the_end(correct, job, held):
    return correct(job, held) if held.endswith(tuple(job.options.stops)) else None


@fault(text.find_stop, ORDER, "stop/earliest_stop_string_wins")
def stop_list_order(correct, job, held):
    return next((held.find(stop) for stop in job.options.stops if stop in held), None)


@fault(text.cut, INSIDE, "stop/stop_string_is_a_token/first")
def stop_at_offset_zero_is_missed(correct, job, choice, parts):
    yield next(parts)
    yield from correct(job, choice, parts)


@fault(text.find_stop, INSIDE, "stop/only_the_exact_text_of_the_reply_stops_it/other-case")
def stop_ignores_case(correct, job, held):
    return correct(job, held.lower()) if correct(job, held) is None else correct(job, held)


@fault(text.find_stop, INSIDE, "stop/stop_string_cut_at_any_point/punctuation")
def stop_is_a_regular_expression(correct, job, held):
    try:
        return min((found.start() for stop in job.options.stops if (found := re.search(stop, held))), default=None)
    except re.error:
        return None


@fault(text.find_stop, report("ollama", "pull/7303"), "stop/stop_string_among_split_characters")
def stop_offset_counted_in_bytes(correct, job, held):
    place = correct(job, held)
    return place if place is None or held.isascii() else place + 1


@fault(text.decode, report("llama-cpp-python", "issues/372"), "stop/stop_string_meets_a_partial_character")
def no_search_while_a_character_is_open(correct, job, choice, tokens):
    stops = job.options.stops
    for part in correct(job, choice, tokens):
        said = b"".join(generation.piece(job, token) for token in choice.sampled).decode(errors="replace")
        job.options = replace(job.options, stops=[] if said.endswith("\ufffd") else stops)
        yield part


@fault(options.read_options, REPLACED, "stop/every_form_of_the_parameter/string", on=COMPLETION)
def stop_string_taken_for_a_list_of_letters(correct, job, fields):
    stop = fields.get("stop")
    return correct(job, {**fields, "stop": list(stop) if isinstance(stop, str) else stop})


@fault(options.read_options, ORDER, "stop/every_form_of_the_parameter/four", on=WHOLE)
def only_three_stop_strings(correct, job, fields):
    read = correct(job, fields)
    return replace(read, stops=read.stops[:3])


@fault(options.read_options, report("ollama", "issues/7256"), "stop/stop_string_is_a_token/newline")
def stop_strings_are_trimmed(correct, job, fields):
    read = correct(job, fields)
    return replace(read, stops=[stop.strip() for stop in read.stops if stop.strip()])


@fault(options.read_options, REPLACED, "tools/stop_string_applies_with_tools")
def tools_replace_the_stop_list(correct, job, fields):
    read = correct(job, fields)
    return replace(read, stops=[]) if read.tools else read


@fault(generation.tokens, report("llama.cpp", "issues/6772"), "stop/nothing_is_sampled_after_a_last_id_that_is_eos")
def runs_on_unseen_after_an_end_token_that_comes_first(correct, job, choice, rule):
    yield from correct(job, choice, rule)
    if choice.ending == "end token" and len(choice.sampled) == 1:
        choice.sampled *= job.options.limit
