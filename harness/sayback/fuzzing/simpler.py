"""The checks of the other suites that judge one feature, or a few, and so report a departure with just those.

A departure is left to such a check only if that check does not pass on the same route. It is run to find that out.
"""

import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from sayback.checks.catalogue import Case, Function, Place, check_id
from sayback.checks.declaring import check_of
from sayback.errors import NotRun, Unsupported
from sayback.exchange import Api
from sayback.fuzzing.cause import features_in
from sayback.fuzzing.oracle import TEXTS, Symptom
from sayback.fuzzing.trial import Trial, place_of
from sayback.paths import SUITES
from sayback.probes.say import Say

_WORDS = (*TEXTS, Symptom.REASONING, Symptom.CALLS, Symptom.ERROR)
_ENDING = (*_WORDS, Symptom.FINISH)
_ANY = tuple(Symptom)
_COUNT, _LOGPROBS = (Symptom.COUNT,), (Symptom.LOGPROBS,)

# By the features that the smallest trial has, and by its symptom.
_CHECKS: tuple[tuple[str, tuple[Symptom, ...], str], ...] = (
    ("", _WORDS, "stream/text_that_looks_like_framing_is_text stream/inner_white_space_is_kept"),
    ("", _WORDS, "stream/completion_keeps_its_outer_white_space stream/joined_stream_equals_the_whole_reply"),
    ("", _WORDS, "utf8/whole_characters utf8/line_separators_are_text"),
    ("", _COUNT, "usage/completion_tokens_at_the_end_token"),
    ("usage", _ENDING, "usage/asking_for_usage_changes_nothing_else"),
    ("invalid", _ANY, "utf8/valid_text_survives_invalid_bytes"),
    ("split", _ENDING, "utf8/character_cut_by_the_end_token utf8/split_characters_arrive_whole"),
    ("split", _ENDING, "utf8/character_cut_across_tokens utf8/tokens_that_straddle_characters"),
    ("split", _COUNT, "usage/completion_tokens_at_the_end_token"),
    ("split", (Symptom.PROMPT_COUNT,), "messages/stream_opens_and_closes_once"),
    ("budget", (*_ENDING, *_COUNT), "usage/limit_is_exact_every_time usage/limit_of_one"),
    ("budget", _COUNT, "usage/completion_tokens_at_the_budget"),
    ("budget", (Symptom.PROMPT_COUNT,), "usage/prompt_tokens_do_not_depend_on_the_ending"),
    ("budget split", _ENDING, "utf8/character_cut_by_the_budget utf8/character_completed_by_the_last_allowed_token"),
    ("budget split", _ANY, "usage/limit_is_not_overrun_to_finish_a_character usage/completion_tokens_at_the_budget"),
    ("stop", _ENDING, "stop/stop_string_ends_the_reply stop/stop_string_across_tokens stop/earliest_stop_string_wins"),
    ("stop", _ENDING, "stop/stop_string_inside_a_token stop/stop_string_cut_at_any_point"),
    ("stop", _ENDING, "stop/held_prefix_is_released_when_it_stops_matching"),
    ("stop", _ENDING, "stop/held_prefix_is_released_at_the_end_token stop/prefixes_of_several_stop_strings_are_held"),
    ("stop", _COUNT, "usage/completion_tokens_at_a_stop_string"),
    ("stop", (Symptom.PROMPT_COUNT,), "usage/prompt_tokens_do_not_depend_on_the_ending"),
    ("budget stop", _ENDING, "stop/held_prefix_is_released_at_the_budget stop/budget_still_applies_with_stop_strings"),
    ("budget stop", _ENDING, "stop/stop_string_on_the_last_allowed_token_is_left_out"),
    ("split stop", _ANY, "stop/stop_string_meets_a_partial_character stop/stop_string_among_split_characters"),
    ("cached", (Symptom.PROMPT_COUNT, Symptom.CACHED_COUNT), "usage/cached_prompt_is_counted_in_full"),
    ("cached", _ENDING, "state/prompt_repeats_or_extends_the_cached_one"),
    ("n", (*_ENDING, Symptom.CHOICES), "usage/n_gives_that_many_choices usage/each_streamed_choice_finishes_once"),
    ("n", (Symptom.COUNT, Symptom.PROMPT_COUNT), "usage/n_counts_the_prompt_once_and_every_choice"),
    ("n stop", _ENDING, "usage/each_choice_ends_by_itself"),
    ("budget n", _ENDING, "usage/each_choice_ends_by_itself"),
    ("n split", _ENDING, "usage/each_choice_ends_by_itself"),
    ("logprobs", _ANY, "logprobs/each_token_has_an_entry logprobs/values_are_the_models"),
    ("logprobs", _LOGPROBS, "logprobs/bytes_belong_to_their_token"),
    ("logprobs split", _ANY, "logprobs/split_character_survives_logprobs logprobs/bytes_rebuild_the_text"),
    ("logprobs stop", _LOGPROBS, "logprobs/no_entry_is_lost"),
    ("budget logprobs", _LOGPROBS, "logprobs/no_entry_is_lost"),
    ("reasoning", _ENDING, "reasoning/reasoning_and_answer_are_both_kept reasoning/streamed_reasoning_equals_whole"),
    ("reasoning", (Symptom.REASONING_COUNT,), "reasoning/reasoning_tokens_are_counted"),
    ("reasoning split", (Symptom.REASONING,), "utf8/split_characters_arrive_whole"),
    ("budget reasoning split", (Symptom.REASONING,), "utf8/character_cut_by_the_budget"),
    ("budget reasoning", _ENDING, "reasoning/budget_ends_inside_reasoning"),
    ("tools", _ENDING, "tools/text_that_is_no_call_stays_text"),
    ("stop tools", _ENDING, "tools/stop_string_applies_with_tools"),
    ("call", _ANY, "tools/call_is_parsed"),
    ("call", _ENDING, "tools/call_is_labelled tools/text_before_a_call_is_kept tools/call_split_at_any_point"),
    ("call", (Symptom.CALLS,), "tools/awkward_arguments_survive"),
    ("call", _COUNT, "tools/usage_with_a_call"),
    ("call split", (Symptom.CALLS,), "utf8/split_characters_arrive_whole tools/awkward_arguments_survive"),
    ("call calls", _ENDING, "tools/several_calls"),
    ("budget call", _ENDING, "tools/call_cut_by_the_budget"),
    ("call reasoning", _ENDING, "tools/reasoning_before_a_call_is_kept"),
    ("call forced", _ENDING, "tools/tool_choice_lets_a_fitting_call_through"),
    ("call forbidden", _ENDING, "tools/tool_choice_none_gives_no_call"),
    ("schema", _ENDING, "structured/schema_is_enforced structured/conforming_output_is_left_alone"),
)


@dataclass(frozen=True)
class Simpler:
    """A case of a shipped check, which is to report a departure."""

    case: Case
    row: Mapping[str, Any]  # its arguments beside `say`
    fails: bool = True  # or else the target does not offer what it needs

    def run(self, say: Say) -> None:
        own = replace(say, optional=self.case.check.optional)
        own.needs(*self.case.check.needs)
        self.case.function(own, **self.row)


def simpler_check(say: Say, trial: Trial, symptom: Symptom) -> Simpler | None:
    """The check that reports this symptom of a trial that has been made as small as it can be, if one does."""
    for name in checks_for(trial, symptom):
        if found := say.once(("simpler", name), partial(_first_not_passing, say, name)):
            return found
    return None


def checks_for(trial: Trial, symptom: Symptom) -> list[str]:
    features = features_in(trial, symptom)
    fitting = (names for listed, symptoms, names in _CHECKS if features == set(listed.split()) and symptom in symptoms)
    return [name for names in fitting for name in names.split()]


def named_checks() -> set[str]:
    return {name for _, _, names in _CHECKS for name in names.split()}


def _first_not_passing(say: Say, name: str) -> Simpler | None:
    cases, declined = list(cases_of(place_of(say), name)), []
    for each in cases:
        try:
            each.run(say)
        except AssertionError:
            return each
        except (Unsupported, NotRun):
            declined.append(replace(each, fails=False))
    return declined[0] if declined and len(declined) == len(cases) else None


def cases_of(place: Place, name: str) -> Iterator[Simpler]:
    """Those of a shipped check on this route."""
    function = shipped_check(name)
    check = check_of(function)
    if place.route in (check.routes or [place.route]) and place.api in (check.apis or Api):
        yield from (Simpler(Case(function, place, key), row) for key, row in _rows(function))


def _rows(function: Function) -> Iterator[tuple[str, dict[str, Any]]]:
    marks = getattr(function, "pytestmark", ())
    if not marks:
        yield "", {}
    for mark in marks:
        names = [name.strip() for name in mark.args[0].split(",")]
        for key, values in zip(mark.kwargs["ids"], mark.args[1], strict=True):
            yield key, dict(zip(names, values if len(names) > 1 else [values], strict=True))


@cache
def shipped_check(name: str) -> Function:
    """It is read from its file, because a run need not have collected that."""
    suite, _, function = name.partition("/")
    for file in sorted(SUITES.glob(f"test_{suite}*.py")):
        if f"def test_{function}(".encode() in file.read_bytes():
            found: Function = _module(file.stem)[f"test_{function}"]
            if check_id(found) == name:
                return found
    raise LookupError(name)


@cache
def _module(name: str) -> dict[str, Any]:
    spec = importlib.util.spec_from_file_location(f"{__name__}.{name}", SUITES / f"{name}.py")
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)
