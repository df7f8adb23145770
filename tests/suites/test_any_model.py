"""--any-model: each check can fail, none raises a false alarm, and no generation is unbounded."""

import json
from functools import cache

import numpy as np
import pytest

import engines
from command import sayback
from judging import all_cases, cases_for, judging
from reference import Change, api, embeddings, generation, options, replies, text
from reference.job import Refusal
from reference.trained import OTHER_SPEECH, SPEECH, at_random, behind_a_cache, in_turns, trained
from sayback import COMPLETION, STREAMED, Route, Settings, build
from sayback.checks.catalogue import check_id, shipped, suite_of
from sayback.checks.declaring import check_of
from sayback.checks.planning import ANY_MODEL
from sayback.models.store import standard
from sayback.probes.any_model import LIMIT
from sayback.results.ids import matches
from sayback.script import script_of

NAMES = ("--model", "echo", "--embedding-model", "encoder")


@cache
def own_cases():
    return [case for case in all_cases() if case.suite == ANY_MODEL or case.is_script_free]


def results(url, pattern="*", **settings):
    named = {"model": "echo", "embedding_model": "encoder", **settings}
    with judging(Settings(target=url, any_model=True, **named)) as judge:
        return [judge(case) for case in own_cases() if matches(pattern, case.id)]


def with_outcome(found, *outcomes):
    return {r.id: (r.message, r.expected, r.observed) for r in found if r.outcome in outcomes}


def ignoring(field):
    return Change(options.read_options, lambda correct, job, fields: correct(job, {**fields, field: None}))


def recounting(key, change, routes=()):
    def usage(correct, job, choices):
        counts = correct(job, choices)
        return {**counts, key: change(counts[key])}

    return Change(replies.usage, usage, routes)


def vectors(change):
    return Change(embeddings.pooled, lambda correct, job, batch: change(job, correct(job, batch)))


def the_one_before(job, made):
    before, job.engine.memory["vector"] = job.engine.memory.get("vector", made[0]), made[0]
    return [made[0] + before, *made[1:]]


def without_last_text(correct, job, choice, rule):
    return list(correct(job, choice, rule))[:-1]


CAUGHT = [
    ("reply_is_bounded", ignoring("max_tokens"), "chat"),
    ("reply_is_bounded", ignoring("max_tokens"), "chat-stream"),
    ("exactly_one_finish_reason", "finish-chunk-sent-twice", "chat-stream"),
    ("completion_tokens_at_the_budget", "end-token-subtracted-even-at-the-budget", "seven/chat"),
    ("completion_tokens_at_the_budget", "limit-is-at-least-two", "one/chat"),
    ("prompt_tokens_depend_on_the_prompt_alone", "cached-tokens-are-not-counted", "chat"),
    ("prompt_tokens_grow_with_the_prompt", recounting("prompt_tokens", lambda count: 9), "chat"),
    ("streamed_prompt_tokens_equal_whole", recounting("prompt_tokens", lambda n: n + 1, STREAMED), "chat-stream"),
    ("joined_stream_equals_whole", Change(replies.parts_of, without_last_text, STREAMED), "budget/chat-stream"),
    (
        "joined_stream_equals_whole",
        Change(replies.parts_of, without_last_text, STREAMED),
        "end-token/completion-stream",
    ),
    (
        "joined_stream_equals_whole",
        Change(generation.piece, lambda correct, job, token: correct(job, token).replace(b"\xe4", b""), STREAMED),
        "multibyte/chat-stream",
    ),
    (
        "budget_gives_the_start_of_the_reply",
        Change(replies.finish_reason, lambda _, job, choice: "length" if job.options.limit > 1 else "stop"),
        "chat",
    ),
    ("max_completion_tokens_is_a_limit", ignoring("max_completion_tokens"), "chat-stream"),
    ("stop_string_is_never_sent", ignoring("stop"), "completion"),
    ("stop_string_cuts_the_reply", "chat-stream-leaks-stop-prefix", "across-words/chat-stream"),
    ("stop_string_is_never_sent", "stop-string-reported-as-length", "chat"),
    ("stop_string_cuts_the_reply", "text-sharing-a-token-with-the-stop-is-lost", "inside-a-word/chat-stream"),
    ("cut_reply_ends_with_length", Change(replies.finish_reason, lambda _, job, choice: "stop"), "chat"),
    ("length_means_that_the_budget_ran_out", "end-token-reported-as-length", "completion"),
    ("stop_string_cuts_the_reply", "stop-string-taken-for-a-list-of-letters", "as-a-string/completion"),
    ("earliest_stop_string_wins", "stop-list-order", "chat"),
    ("held_text_is_released", "chat-stream-loses-prefix-at-limit", "at-the-budget/chat-stream"),
    ("held_text_is_released", "text-stream-loses-prefix-at-end", "at-the-end-token/completion-stream"),
    (
        "held_text_is_released",
        Change(
            text.find_stop,
            lambda correct, job, held: 0 if text.overlap(held, job.options.stops) > 1 else correct(job, held),
        ),
        "mid-reply/chat",
    ),
    ("vector_comes_back", Change(embeddings.scaled, lambda correct, job, vector: vector * 0), "embeddings"),
    ("different_texts_give_different_vectors", vectors(lambda job, made: [np.ones(32)] * len(made)), "embeddings"),
    ("vector_does_not_depend_on_earlier_requests", vectors(the_one_before), "embeddings"),
    ("list_gives_a_vector_for_each_text", vectors(lambda job, made: made[:1]), "embeddings"),
    ("batch_equals_single", "batch-sorted-by-length", "three/embeddings"),
    ("batch_equals_single", "padding-is-pooled", "repeats/embeddings"),
    ("encoding_format", "base64-ignored", "base64/embeddings"),
    ("encoding_format", "base64-of-doubles", "base64/embeddings"),
    ("dimensions_shortens_the_vector", "dimensions-ignored", "embeddings"),
    ("embedding_usage_adds_up", "embedding-usage-is-zero", "embeddings"),
]


@pytest.mark.parametrize(("check", "fault", "variant"), CAUGHT, ids=[f"{row[0]}/{row[2]}" for row in CAUGHT])
def test_a_planted_fault_is_caught(check, fault, variant):
    with trained(fault) as url:
        (result,) = results(url, f"{ANY_MODEL}/{check}/{variant}")
    assert result.outcome == "fail", result.message
    assert "curl" in result.repro


def test_every_check_has_a_planted_fault():
    own = [case for case in own_cases() if suite_of(case.function) == ANY_MODEL and case.check.level != "observed"]
    assert {check_id(case.function) for case in own} == {f"{ANY_MODEL}/{row[0]}" for row in CAUGHT}


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("unrequested-usage-chunk", "stream/no_unrequested_chunk_with_empty_choices"),
        ("no-done", "stream/done_is_the_last_event"),
        ("streamed-usage-is-zero", "usage/counts_are_reported"),
        ("total-leaves-out-the-completion", "usage/total_is_the_sum"),
    ],
)
def test_checks_that_need_no_script_are_borrowed(fault, check):
    with trained(fault) as url:
        assert with_outcome(results(url, check), "fail")


def test_rows_that_a_check_singles_out_exist():
    for function, rows in shipped().rows.items():
        for named in (check_of(function).script_free, check_of(function).hazardous):
            assert isinstance(named, bool) or set(named) <= set(rows), check_id(function)


def test_an_ordinary_run_has_none_of_these_checks():
    assert [case.id for case in cases_for(Settings()) if case.suite == ANY_MODEL] == []


@pytest.mark.parametrize(
    "variations",
    [
        "",
        "three-tokens-a-chunk finish-reason-on-the-last-text end-token-not-counted vectors-not-normalised",
        "one-character-a-chunk empty-chunks completions-templated vectors-with-rounding-noise bad-bytes-dropped",
    ],
)
def test_a_correct_engine_passes_every_check_with_bounded_requests(variations):
    seen = []

    def read_fields(correct, job):
        seen.append((job.path, correct(job)))
        return seen[-1][1]

    with trained(*variations.split(), Change(api.read_fields, read_fields)) as url:
        found = results(url)
    assert with_outcome(found, "fail", "error", "not-run", "unsupported") == {}
    limits = {fields.get("max_tokens") or fields["max_completion_tokens"] for path, fields in seen if "compl" in path}
    assert max(limits) == LIMIT
    assert len(seen) < 300


WAVERING = {
    "often": lambda: at_random(0.5, 1),
    "sometimes": lambda: at_random(0.2, 2),
    "rarely": lambda: at_random(0.05, 3),
    "replicas-in-turn": lambda: in_turns(1, 1),
    "replicas-in-runs": lambda: in_turns(7, 7),
    "changes-for-good": lambda: in_turns(30, 10_000),
    "cached-by-a-gateway": lambda: behind_a_cache(at_random(0.5, 4)),
}


@pytest.mark.parametrize("name", WAVERING)
def test_a_model_that_is_not_deterministic_raises_no_alarm(name):
    with trained(choose=WAVERING[name]()) as url:
        found = results(url, f"{ANY_MODEL}/*/chat*")
    assert with_outcome(found, "fail", "error") == {}
    assert all("not deterministic" in result.message for result in found if result.outcome == "not-run")
    assert len(with_outcome(found, "pass")) >= 14


def test_faults_that_need_no_steady_reply_show_without_one():
    with trained(ignoring("stop"), "limit-is-at-least-two", choose=in_turns(1, 1)) as url:
        found = results(url, f"{ANY_MODEL}/*/chat")
    assert {result.check for result in found if result.outcome == "fail"} == {
        f"{ANY_MODEL}/stop_string_is_never_sent",
        f"{ANY_MODEL}/completion_tokens_at_the_budget",
    }
    assert [result.observed for result in found if "steady" in result.id] == [False]


def test_a_server_that_refuses_seeds_cannot_hide_a_fault():
    with trained("optional-features-refused", "stop-list-order") as url:
        (result,) = results(url, f"{ANY_MODEL}/earliest_stop_string_wins/chat")
    assert result.outcome == "fail"


@pytest.mark.parametrize(
    "speech",
    [
        (),
        script_of("one"),
        script_of(*"a" * 60),
        script_of(*"ab" * 60),
        script_of(*" \n" * 60),
        script_of("<think>", *SPEECH),
        script_of("<think>", "\n\n", "</think>", "\n\n", *SPEECH),
        script_of("<think>", "one", "</think>", *OTHER_SPEECH),
        script_of(*[b"\xe4", b"\xba", "x", b"\xff", " two", "人", b"\xf0\x9f"] * 9),
    ],
    ids=["silent", "terse", "one-letter", "uniform", "blank", "thinks", "skips-thinking", "thinks-briefly", "noise"],
)
def test_an_odd_model_raises_no_alarm(speech):
    with trained(choose=lambda job: speech) as url:
        assert with_outcome(results(url, "*/chat*"), "fail", "error") == {}


def test_a_model_for_chat_alone_is_judged_there():
    def refuse(correct, job, fields):
        raise Refusal("this is a chat model", 404)

    with trained(Change(api.answer, refuse, COMPLETION)) as url:
        found = results(url, f"{ANY_MODEL}/held_text_is_released/mid-reply")
    assert {r.route: r.outcome for r in found if Route(r.route).streamed} == {
        "chat-stream": "pass",
        "completion-stream": "unsupported",
    }


@pytest.mark.parametrize(("only", "absent"), [("echo", "no embedding model"), ("encoder", "only embeddings")])
def test_the_one_model_of_a_server_is_found(only, absent):
    with trained(models=[only]) as url:
        found = results(url, f"{ANY_MODEL}/reply_is_bounded/chat", model="", embedding_model="")
        found += results(url, f"{ANY_MODEL}/vector_comes_back", model="", embedding_model="")
    assert sorted(result.outcome for result in found) == ["not-run", "pass"]
    assert absent in "".join(result.message for result in found)


@pytest.mark.slow
def test_the_flag_is_offered_and_then_lists_what_went_untested(tmp_path):
    with trained() as url:
        offered = sayback("run", url, "-k", "script_comes_back")
        done = sayback("run", url, "--any-model", *NAMES, "--json", tmp_path / "report.json")
    assert offered.returncode == 3
    for advice in ("another model than echo.gguf", "sayback fixtures", "llama-server -m", "--any-model"):
        assert advice in offered.stdout
    assert done.returncode == 0, done.output
    (line,) = [line for line in done.stdout.splitlines() if "untested" in line]
    assert all(suite in line for suite in ("sampling", "stop", "tools", "utf8"))
    report = json.loads((tmp_path / "report.json").read_text())
    assert {case.id for case in all_cases()} == {result["id"] for result in report["results"]}
    assert report["fixtures"] == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ((), 3, "Name one with --model. It lists 'echo', 'encoder'."),
        (("--model", "eco"), 3, "there is no model 'eco'"),
        (("--model", "echo", "--embedding-model", "echo"), 3, "Check the URL and --embedding-model"),
        ((*NAMES, "--require", "utf8"), 3, "utf8 is required"),
    ],
)
def test_a_model_that_cannot_be_had_is_never_green(flags, code, message):
    with trained() as url:
        done = sayback("run", url, "--any-model", "-k", "reply_is_bounded or vector_comes_back", *flags)
    assert (done.returncode, message in done.output) == (code, True), done.output


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "message"), [((), "--model FILE.gguf"), (("--model", "x.gguf"), "no such file")])
def test_an_engine_that_sayback_starts_needs_a_file(flags, message):
    done = sayback("run", "llama-server", "--any-model", *flags)
    assert (done.returncode, message in done.stderr) == (2, True), done.output


@pytest.mark.engine
def test_files_of_ones_own_on_a_real_engine(tmp_path):
    own = [build(standard(name), tmp_path / f"my {name}.gguf").path for name in ("last-word", "encoder")]
    flags = ("--model", own[0], "--embedding-model", own[1], "--json", tmp_path / "report.json")
    done = sayback("run", engines.llama_server(9222), "--any-model", "--suite", ANY_MODEL, *flags)
    found = json.loads((tmp_path / "report.json").read_text())["results"]
    assert done.returncode == 1
    assert {result["check"] for result in found if result["outcome"] in ("fail", "error")} == {
        f"{ANY_MODEL}/dimensions_shortens_the_vector",
        f"{ANY_MODEL}/held_text_is_released",
        f"{ANY_MODEL}/stop_string_cuts_the_reply",  # on /v1/completions, a stop string that is not in a list is ignored
    }
