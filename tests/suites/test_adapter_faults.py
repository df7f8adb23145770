"""Every check on the routes that only bindings and backends have can fail, and none fails on a sound binding."""

import pytest

import engines
from programs import command, run

pytestmark = [pytest.mark.engine, pytest.mark.heavy]

FOLLOWED, FOLLOWS = "embd/rows_followed_by_tokens", "embd/rows_follow_what_the_cache_holds"
POSITIONS = ("automatic", "explicit", "explicit-from-100")
TWO = ["embd/two_sequences_in_a_batch/interleaved", "embd/two_sequences_in_a_batch/one-after-the-other"]
CAUGHT_BY = {
    "ids-are-cut-to-a-byte": ["embd/token_ids_play_the_script"],
    "rows-are-scaled": ["embd/rows_give_the_logits_of_their_ids"],
    "rows-are-slightly-off": ["embd/rows_give_the_logits_of_their_ids"],
    "null-positions-crash": ["embd/rows_need_no_other_field", f"{FOLLOWED}/automatic", f"{FOLLOWS}/automatic"],
    "positions-are-ignored": [f"{FOLLOWED}/explicit-from-100"],
    "positions-start-at-zero": [*(f"{FOLLOWS}/{case}" for case in POSITIONS), f"{FOLLOWED}/explicit-from-100", *TWO],
    "tokens-clear-the-cache": [*(f"{FOLLOWED}/{case}" for case in POSITIONS), "embd/rows_beyond_one_micro_batch", *TWO],
    "flags-mean-the-last-rows": ["embd/each_flagged_row_has_its_own_logits", TWO[1]],
    "micro-batches-start-at-row-zero": ["embd/rows_beyond_one_micro_batch"],
    "sequences-are-swapped": TWO,
    "text-is-not-read": ["tokenize/plain_text_gives_its_ids"],
    "text-is-a-c-string": [
        f"tokenize/awkward_text_gives_its_ids/{case}" for case in ("non-ascii", "nul", "white-space")
    ],
    "special-tokens-are-text": ["tokenize/special_token_text_gives_its_id"],
}


def without_route(ids):
    return {name.rpartition("/")[0] for name in ids}


def test_sound_binding_passes_and_every_check_has_a_fault(tmp_path):
    done = run(tmp_path, engines.binding(), "--suite", "embd", "--suite", "tokenize")
    assert {result["outcome"] for result in done.results.values()} == {"pass"}
    judged = without_route(name for name, result in done.results.items() if result["level"] != "observed")
    assert judged == {name for names in CAUGHT_BY.values() for name in names}


@pytest.mark.parametrize("fault", CAUGHT_BY)
def test_planted_fault_is_caught(tmp_path, fault):
    engines.binding()
    suite = CAUGHT_BY[fault][0].partition("/")[0]
    done = run(tmp_path, f"exec:{command('faulty_binding', fault)}", "--suite", suite, "--strict")
    assert (done.returncode, without_route(done.failed)) == (1, set(CAUGHT_BY[fault]))
    assert {result["fault"] for result in done.failed.values()} == {"crash" if "crash" in fault else ""}
