"""Faults of released llama.cpp builds: each is reported on a build that has it, and not on one that does not."""

import pytest

import engines
from judging import judged
from sayback import Settings

pytestmark = pytest.mark.engine

# The check that must fail, a build with the fault, and one without it if there is any.
FAULTS = {
    "invalid-byte-500": ("utf8/valid_text_survives_invalid_bytes/*/chat", 8606, 8224),
    "unrequested-usage-chunk": ("stream/no_unrequested_chunk_with_empty_choices", 6402, 6191),
    "chat-stream-loses-prefix-at-limit": ("stop/held_prefix_is_released_at_the_budget/chat-stream", 7327, 7126),
    "second-tool-call-lost": ("tools/several_calls", 8606, 9222),
    "n2-completions-ignored": ("usage/n_gives_that_many_choices/completion", 7126, 7327),
    "json-object-ignored": ("structured/json_mode_gives_an_object", 9222, 7880),
    "chat-stream-leaks-stop-prefix": ("stop/stop_string_across_tokens/chat-stream", 6191, 7327),
    "text-stream-loses-prefix-at-end": ("stop/held_prefix_is_released_at_the_end_token/completion-stream", 6191, 9222),
    "text-stream-loses-prefix-at-limit": ("stop/held_prefix_is_released_at_the_budget/completion-stream", 9222, None),
    "ignore-eos-second-end-token": ("stop/ignore_eos_covers_every_end_token", 5649, 6191),
    "chat-usage-on-finish-chunk": ("usage/usage_comes_in_a_last_chunk_of_its_own/chat-stream", 6191, 6402),
    "text-usage-on-finish-chunk": ("usage/usage_comes_in_a_last_chunk_of_its_own/completion-stream", 9222, None),
    "stream-error-field": ("stream/error_before_a_stream_reaches_the_client", 6402, 7126),
    "second-tool-call-as-content": ("tools/several_calls", 5649, 6191),
    "tool-tag-prefix-lost": ("tools/text_that_is_no_call_stays_text", 9222, None),
    "max-completion-tokens-ignored": ("usage/max_completion_tokens_is_a_limit", 7880, 8224),
    "logit-bias-ignored": ("sampling/logit_bias_bans_a_token", 5649, 6191),
    "dimensions-ignored": ("embeddings/dimensions_shortens_the_vector", 9222, None),
    "stray-quote-before-a-surrogate-pair": ("tools/every_spelling_gives_the_same_arguments/surrogate-pair", 6441, 7126),
    "bad-grammar-is-dropped": ("stream/error_before_a_stream_reaches_the_client/bad-grammar", 9222, 7327),
    "no-role-after-a-split-first-token": ("stream/shape_holds_on_every_occasion/split-first-token", 9222, None),
    "no-grammar-where-the-template-has-no-tools": ("tools/required_call_holds_with_any_template", 9222, 7880),
}


@pytest.mark.heavy
@pytest.mark.parametrize(("pattern", "bad", "good"), FAULTS.values(), ids=FAULTS)
def test_fault_is_found_where_it_is(pattern, bad, good):
    def outcomes(build):
        return {result.outcome for result in judged(Settings(target=engines.llama_server(build)), pattern)}

    assert "fail" in outcomes(bad)
    assert good is None or outcomes(good) == {"pass"}


@pytest.mark.heavy
def test_definitions_are_read_back_where_the_engine_takes_them_for_calls():
    results = judged(Settings(target=engines.llama_server(7880)), "tools/*_reach*_the_model")
    assert {result.outcome for result in results} == {"pass"}
