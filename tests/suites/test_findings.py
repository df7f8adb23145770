"""What a fault or a variation is reported as: once, with its harm, and never as a reason to give no verdict."""

import random
from dataclasses import replace

import pytest

from command import sayback
from judging import cases_under, judged, judging
from reference import Change, sampler, serving
from sayback import Harm, Route, Settings, must, run
from sayback.checks.catalogue import Case, Place
from sayback.models.ref import ECHO

RULES = "structured/each_rule_of_a_schema_is_enforced"
OCCASION = "stream/shape_holds_on_every_occasion"


def results_of(changes, *patterns, routes=()):
    cases = [case for pattern in patterns for case in cases_under(pattern, routes)]
    with serving(*changes.split()) as url, judging(Settings(target=url)) as judge:
        return [judge(case) for case in cases]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "suites", "finding"),
    [
        ("no-role-with-include-usage", ["stream", "usage"], f"{OCCASION}/usage/chat-stream"),
        (
            "no-role-after-a-split-first-token",
            ["stream", "utf8", "prompt"],
            f"{OCCASION}/split-first-token/chat-stream",
        ),
        ("no-model-with-logprobs", ["stream", "logprobs"], f"{OCCASION}/logprobs/chat-stream"),
        ("no-role-in-a-stream", ["stream", "reasoning"], "stream/role_comes_first/chat-stream"),
        ("tools-printed-as-a-struct", ["tools"], "tools/tool_definitions_reach_the_model/chat-stream"),
        ("bracket-opens-a-list-of-calls", ["tools"], "tools/text_that_is_no_call_stays_text/brackets/chat-stream"),
        ("template-read-as-text", ["prompt"], "prompt/templates_control_tokens_are_tokens/chat-stream"),
        ("falls-back-on-another-template", ["prompt"], "prompt/chat_gets_the_files_template/chat-stream"),
        ("bos-lost", ["prompt"], "prompt/completion_starts_with_bos/completion-stream"),
        ("completions-templated", ["control", "prompt"], "prompt/raw_prompt_gets_no_template/completion-stream"),
    ],
)
def test_fault_is_one_finding(fault, suites, finding):
    results = results_of(fault, *suites, routes=[Route(finding.rpartition("/")[2])])
    assert [result.id for result in results if result.outcome in ("fail", "error")] == [finding]


@pytest.mark.parametrize(
    ("changes", "case", "outcome", "observed"),
    [
        ("endless-white-space-before-a-comma", f"{RULES}/missing-key/chat", "pass", "white space up to the limit"),
        ("at-most-three-alternatives", "logprobs/alternatives_are_the_likeliest_tokens/chat", "pass", 3),
        ("logprobs-with-null-fields", "logprobs/each_token_has_an_entry/chat", "pass", None),
        ("logprobs-with-null-fields", "logprobs/bytes_belong_to_their_token/chat", "unsupported", None),
        (
            "field-that-clients-ignore",
            "stream/events_are_well_framed/chat-stream",
            "pass",
            {"fields that clients ignore": ["x-trace"]},
        ),
        ("requests-must-make-sense", "usage/each_choice_ends_by_itself/budget/chat", "pass", None),
        ("requests-must-make-sense", "state/parameter_does_not_stick/n/chat", "pass", None),
        ("requests-must-make-sense", "state/parameter_does_not_stick/json-mode/chat", "pass", None),
        ("requests-must-make-sense", "structured/json_mode_gives_an_object/prose-first/chat", "pass", None),
        ("requests-must-make-sense", "state/neutral_parameters_change_nothing/null/chat", "pass", {"refused": ["n"]}),
        ("optional-features-refused", "state/parameter_does_not_stick/penalty/chat", "unsupported", None),
        ("developer-is-system", "prompt/developer_message_reaches_the_model/chat", "pass", "system"),
        ("", "prompt/developer_message_reaches_the_model/chat", "pass", "developer"),
        ("bare-name-opens-a-call", "tools/tool_definitions_reach_the_model/chat-stream", "pass", None),
        (
            "bare-name-opens-a-call tool-descriptions-are-dropped",
            "tools/tool_definitions_reach_the_model/chat",
            "fail",
            ...,
        ),
        (
            "bare-name-opens-a-call unknown-schema-keywords-are-dropped",
            "tools/whole_schema_of_a_tool_reaches_the_model/ref/chat",
            "fail",
            ...,
        ),
        (
            "grammar-for-calls-bars-an-escaped-slash",
            "tools/every_spelling_gives_the_same_arguments/escaped-slash/chat",
            "unsupported",
            None,
        ),
        ("dimensions-ignored", "embeddings/options_apply_to_every_vector/dimensions/embeddings", "unsupported", None),
        ("base64-ignored", "embeddings/scale_is_always_the_same/base64/embeddings", "unsupported", None),
        ("oversized-input-cut", "embeddings/oversized_input_of_any_kind/unknown-words/embeddings", "pass", "cut"),
        ("", "embeddings/oversized_input_of_any_kind/unknown-words/embeddings", "pass", 400),
        (
            "errors-as-events",
            "stream/error_before_a_stream_reaches_the_client/bad-grammar/chat-stream",
            "pass",
            "an error event",
        ),
        ("", "stream/error_before_a_stream_reaches_the_client/bad-grammar/chat-stream", "pass", "HTTP 400"),
        (
            "serves-a-hugging-face-folder only-the-declared-end-token-ends",
            "stop/well_known_end_token_ends_the_reply/eot/chat",
            "unsupported",
            None,
        ),
        ("temperature-capped-at-one seed-ignored", "sampling/high_temperature_is_not_capped/chat", "unsupported", None),
    ],
)
def test_answer_that_a_check_allows(changes, case, outcome, observed):
    (result,) = results_of(changes, case)
    assert result.outcome == outcome, result.message
    assert observed is ... or result.observed == observed


@pytest.mark.parametrize(
    ("fault", "case", "harm"),
    [
        ("logit-bias-ignored", "sampling/logit_bias_bans_a_token/chat", Harm.IGNORED),
        ("go-penalties-ignored", "sampling/penalty_lowers_what_was_said/frequency/chat", Harm.IGNORED),
        ("penalties-swapped", "sampling/penalty_lowers_what_was_said/frequency/chat", Harm.TEXT),
        ("top-k-ignored", "sampling/filter_keeps_the_two_likeliest/top-k/chat", Harm.IGNORED),
        ("ignore-eos-ignored", "stop/ignore_eos_runs_to_the_budget/completion", Harm.IGNORED),
        ("stop-ignored-in-chat-streams", "stop/stop_string_ends_the_reply/chat-stream", Harm.IGNORED),
        ("stop-string-reported-as-length", "stop/stop_string_ends_the_reply/chat", Harm.SHAPE),
        ("max-completion-tokens-ignored", "usage/max_completion_tokens_is_a_limit/chat", Harm.IGNORED),
        ("n2-completions-ignored", "usage/n_gives_that_many_choices/completion", Harm.IGNORED),
        ("include-usage-ignored", "usage/counts_are_reported/chat-stream", Harm.IGNORED),
        ("streamed-usage-is-zero", "usage/counts_are_reported/chat-stream", Harm.SHAPE),
        ("logprobs-ignored", "logprobs/each_token_has_an_entry/chat-stream", Harm.IGNORED),
        ("echo-ignored", "prompt/echo_puts_the_prompt_before_the_reply/completion", Harm.IGNORED),
        ("echo-loses-its-first-token", "prompt/echo_puts_the_prompt_before_the_reply/completion", Harm.TEXT),
        ("json-object-ignored", "structured/json_mode_gives_an_object/prose-first/chat", Harm.IGNORED),
        ("tool-choice-ignored", "tools/tool_choice_none_gives_no_call/chat", Harm.IGNORED),
        ("parallel-tool-calls-ignored", "tools/parallel_tool_calls_can_be_turned_off/chat", Harm.IGNORED),
        ("dimensions-ignored", "embeddings/dimensions_shortens_the_vector/embeddings", Harm.IGNORED),
        ("shortened-vector-is-not-rescaled", "embeddings/dimensions_shortens_the_vector/embeddings", Harm.TEXT),
        ("base64-ignored", "embeddings/encoding_format/base64/embeddings", Harm.IGNORED),
        ("no-done", "stream/done_is_the_last_event/budget/chat-stream", Harm.SHAPE),
        ("no-role-in-a-stream", "stream/role_comes_first/chat-stream", Harm.SHAPE),
        (
            "null-temperature-refused",
            "state/neutral_parameters_change_nothing/null-temperature/chat",
            Harm.SERVER_ERROR,
        ),
    ],
)
def test_harm_of_a_fault(fault, case, harm):
    (result,) = results_of(fault, case)
    assert (result.outcome, result.harm) == ("fail", harm)


@pytest.mark.parametrize("seed", range(4))
def test_order_of_alternatives_does_not_depend_on_the_draw(seed):
    dice = Change(sampler.generator, lambda correct, job, choice: random.Random(seed))
    with serving("picked-token-is-listed-first", dice) as url:
        (result,) = judged(Settings(target=url), "logprobs/alternatives_come_likeliest_first/chat")
    assert result.outcome == "pass"


def test_missing_lists_are_what_was_expected():
    (result,) = results_of("completions-use-the-chat-layout", "logprobs/completions_use_their_own_layout/completion")
    assert (result.expected, result.observed) == (["token_logprobs", "tokens", "top_logprobs"], ["content"])


@pytest.mark.parametrize(
    ("fault", "case"),
    [
        ("no-role-with-a-logit-bias", "sampling/logit_bias_bans_a_token/chat-stream"),
        ("seed-zero-refused", "sampling/same_seed_gives_the_same_samples/zero/chat"),
    ],
)
def test_lost_shape_and_server_error_fail_any_check(fault, case):
    (clean,), (faulty,) = results_of("", case), results_of(fault, case)
    assert (clean.outcome, faulty.outcome) == ("pass", "fail")


@pytest.mark.slow
def test_shape_that_edition_one_passed_blocks_no_gate_against_its_baseline(tmp_path):
    case = "sampling/logit_bias_bans_a_token/chat-stream"
    with serving() as sound, serving("no-role-with-a-logit-bias") as faulty:
        old, new = (run(Settings(target=url), only=[case]) for url in (sound, faulty))
    (tmp_path / "new.json").write_text(new.dumps())
    codes = []
    for edition in (1, 2):
        (tmp_path / "old.json").write_text(replace(old, edition=edition).dumps())
        codes.append(sayback("gate", tmp_path / "old.json", tmp_path / "new.json").returncode)
    assert codes[0] != 1 and codes[1] == 1


def test_shape_is_not_held_against_a_users_own_check():
    @must()
    def test_mine(say):
        """A bias of nothing changes nothing."""
        assert say("x", logit_bias={"0": 0}).text == "x"

    with serving("no-role-with-a-logit-bias") as url, judging(Settings(target=url)) as judge:
        assert judge(Case(test_mine, Place(ECHO, Route.CHAT_STREAM))).outcome == "pass"


def test_null_event_is_named():
    with serving("null-event-in-a-list-of-prompts") as url:
        (result,) = judged(Settings(target=url), "prompt/list_of_prompts/completion-stream")
    assert "`data: null`" in result.observed
