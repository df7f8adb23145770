"""What was asked for, and applies, needs evidence."""

from dataclasses import replace

import pytest

from command import invoked
from records import report, result, seen
from saved import saved
from sayback import build, load_spec
from sayback.errors import A_REPLY
from sayback.policy.bisection import standing
from sayback.policy.gate import compare, concluded
from sayback.policy.known import Entry, Known, load_known
from sayback.policy.verdict import verdict_of
from sayback.render.outline import outline_of
from sayback.results.loading import load_report
from sayback.results.measurements import Measurement
from sayback.results.plan import Line, Plan, merged_plan
from sayback.results.record import TargetInfo
from sayback.results.setup import Device, Setup
from sayback.selection import Selection

FINE = result("stop/a/chat")
LOADS, ODDS = "model/loads/real-mine/completion", "model/odds/real-mine/completion"
LOGPROBS = Measurement("odds", odds=({"a": -1.0, "b": -2.0},), floor=0.02)


def own(name, ending="pass", **details):
    return result(name, ending, model=name.split("/")[2], **details)


def side(*results, **selection):
    made = report(FINE, *results, selection=Selection(for_models=("mine.gguf",), **selection))
    return replace(made, plan=merged_plan([made.plan, Plan(named=("mine",))]))


def gate(old, new, **options):
    return concluded(compare(old, new, **options))


SOUND = (own(LOADS), own(ODDS, measured=LOGPROBS))
UNLOADED = own(LOADS, "fail", expected="real-mine.gguf loads")
REFUSED = own(LOADS, "fail", expected=A_REPLY, observed="HTTP 500")
BEHIND = own(ODDS, "not-run", cause=LOADS, message="model/loads fails, and this builds on it")


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ([UNLOADED, BEHIND], "model was not judged for mine: the engine does not load real-mine.gguf"),
        ([REFUSED, replace(BEHIND, folded=replace(REFUSED, id=ODDS))], "model/loads fails"),
        ([own("template/a/twin-mine/chat", "fail", expected="twin-mine.gguf loads")], "does not load twin-mine.gguf"),
        ([own("template/a/twin-mine/chat", "fail", expected=A_REPLY)], "template was not judged for mine"),
        ([own(LOADS), own(ODDS, "unsupported")], "nothing shows its answers"),
        ([own(LOADS), own(ODDS, "not-run", applies=False), own("template/a/twin-mine/chat", "not-run")], "template"),
        ([], "nothing was judged for mine: no selected check applies to it"),
    ],
)
def test_model_without_evidence_has_no_verdict(results, words):
    verdict = gate(side(*results), side(*results)).verdict
    assert verdict.exit_code == 3 and words in verdict.reason


def test_logits_that_neither_side_gives_are_owed():
    served = own("architectures/served/derived-mine/logits")
    failed = own("architectures/as_before/derived-mine/logits", "fail", compares=True, expected="logits")
    found = gate(side(served, failed), side(served, failed))
    assert (found.verdict.exit_code, found.models[0].verdict) == (3, "not-judged")
    assert gate(side(served, failed), side(served, replace(failed, outcome="pass"))).verdict.exit_code == 0


def test_nothing_behind_a_failed_load_counts_as_judged():
    both = side(REFUSED, replace(BEHIND, folded=replace(REFUSED, id=ODDS)))
    assert str(gate(both, both).coverage) == "2 of 3 results judged"


def test_architecture_that_neither_side_knows_has_no_verdict():
    unknown = result("architectures/a/mini-x/logits", "unsupported", model="mini-x", lacks="model")
    both = side(own("template/a/twin-mine/chat"), unknown)
    both = replace(both, plan=merged_plan([both.plan, Plan((Line("architectures", model="mine", ids=(unknown.id,)),))]))
    assert gate(both, both).verdict.reason.startswith("architectures was not judged for mine")


def test_budget_that_new_spends_is_named():
    spent = own(ODDS, "not-run", skipped_by="sayback", message="the time budget of 5 s is spent")
    for require in ([], ["model"]):
        verdict = gate(side(*SOUND), side(own(LOADS), spent), require=require).verdict
        assert verdict.exit_code == 3 and "on NEW: the time budget of 5 s is spent" in verdict.reason


def test_model_that_only_new_loads_is_better_and_one_that_only_old_loads_is_worse():
    assert gate(side(UNLOADED, BEHIND), side(*SOUND)).verdict.reason == "no regression; 1 fix; for mine: model better"
    verdict = gate(side(*SOUND), side(UNLOADED, BEHIND)).verdict
    assert verdict.exit_code == 1 and verdict.reason.endswith("for mine: model worse")


@pytest.mark.parametrize("before", [UNLOADED, own(LOADS, "unsupported", lacks="model")])
def test_file_that_old_could_not_load_either_is_no_regression(before):
    crashed = replace(UNLOADED, fault="crash", harm="crash")
    assert gate(side(before), side(crashed)).verdict.exit_code == 3


def test_known_failure_accepts_a_model_that_is_broken_but_meets_no_requirement():
    both = Known((Entry("failure", (LOADS,), reason="upstream"),)).applied_to_gate(side(UNLOADED, BEHIND))
    assert gate(both, both).verdict.reason.endswith("for mine: model not judged")
    assert [gate(both, both, require=names).verdict.exit_code for names in ([], ["model"])] == [0, 3]


def test_what_does_not_apply_is_no_gap():
    run = side(own("template/a/twin-mine/chat"), own(LOADS, "not-run", applies=False), result("stop/b/chat", "not-run"))
    scope = "(2 of 3 results judged, 1 more does not apply); for mine: template"
    assert verdict_of(run).reason == f"nothing unexpected {scope} passed"
    assert gate(run, run).verdict.reason == f"no difference {scope} as before"


@pytest.mark.parametrize(
    ("selection", "code"),
    [({}, 0), ({"apis": ("all",)}, 0), ({"apis": ("openai", "messages")}, 3), ({"suites": ("stop", "tools")}, 3)],
)
def test_suite_or_api_that_is_named_needs_evidence(selection, code):
    run = report(
        FINE,
        result("tools/a/messages/chat", "unsupported", api="messages", lacks="route"),
        selection=Selection(**selection),
    )
    assert (verdict_of(run).exit_code, gate(run, run).verdict.exit_code) == (code, code)


def test_faults_of_a_route_that_old_lacked_are_shown_and_do_not_block():
    old, new = report(FINE, result("s/a/chat", "unsupported", lacks="route")), report(FINE, result("s/a/chat", "fail"))
    assert (gate(old, new).verdict.exit_code, len(gate(old, new).changes)) == (0, 1)


def test_failure_that_old_has_no_result_for_is_no_pass():
    verdict = gate(report(FINE), report(FINE, result("s/a/chat", "fail"))).verdict
    assert (verdict.exit_code, verdict.reason) == (
        3,
        "NEW fails 1 result (s/a), and OLD has nothing to hold that against",
    )


def test_bump_that_only_fixes_a_known_failure_passes_and_says_which_entry_can_go():
    known = Known((Entry("failure", ("s/a",), reason="upstream"),))
    old, new = (known.applied_to_gate(report(FINE, result("s/a/chat", ending))) for ending in ("fail", "pass"))
    assert [gate(old, new, strict=strict).verdict.exit_code for strict in (False, True)] == [0, 1]
    assert "s/a is listed as a known failure, and passes on chat" in outline_of(gate(old, new)).notes
    assert verdict_of(new).exit_code == 1


CPU, GPU, HALF = Device(), Device("CUDA", "A", 3, 3), Device("CUDA", "A", 1, 3)


@pytest.mark.parametrize(("before", "after", "code"), [(GPU, CPU, 1), (GPU, HALF, 1), (GPU, GPU, 0), (CPU, GPU, 0)])
def test_model_that_leaves_the_gpu_is_a_regression(before, after, code):
    firsts = [replace(report(FINE), target=TargetInfo("e", setup=Setup(device=each))) for each in (before, after)]
    own_weights = [report(FINE, devices={"real-mine": each}) for each in (before, after)]
    assert [gate(*sides).verdict.exit_code for sides in (firsts, own_weights)] == [code, code]


SHAPE = {"id": "string", "usage": {"in": "number"}, "items": [{"text": "string"}], "stop": "null"}


@pytest.mark.parametrize(
    ("changes", "lost"),
    [
        ({"usage": {}}, ["`usage.in` is gone"]),
        ({"id": "number"}, ["`id` was string, and is number"]),
        ({"id": "null or string"}, ["`id` was string, and is null or string"]),
        ({"items": [{"words": "string"}]}, ["`items[].text` is gone"]),
        ({"items": {}}, ["`items` was list, and is object"]),
        ({"more": "string"}, None),
        ({"stop": "string"}, None),
    ],
)
def test_lost_field_is_a_regression_and_a_new_one_a_change(changes, lost):
    comparison = gate(*(report(FINE, seen("apis/shape/chat", each, fields=True)) for each in (SHAPE, SHAPE | changes)))
    assert [each.new.observed for each in comparison.regressions] == ([lost] if lost else [])
    assert len(comparison.changes) == (0 if lost else 1)


MEASURING = own(ODDS, measured=LOGPROBS, compares=True)
UNMEASURED = own(ODDS, "fail", expected=A_REPLY, observed="HTTP 500", compares=True)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (UNMEASURED, UNMEASURED, "both sides fail model/odds (HTTP 500), so nothing of it is compared"),
        (UNMEASURED, MEASURING, "OLD fails model/odds"),
        (own(ODDS, "not-run", applies=False, skipped_by="sayback", message="no texts"), MEASURING, "on OLD: no texts"),
    ],
)
def test_measurement_that_one_side_lacks_is_no_evidence(before, after, words):
    other = replace(MEASURING, id="model/other/real-mine/completion")
    verdict = gate(side(own(LOADS), other, before), side(own(LOADS), other, after)).verdict
    assert verdict.exit_code == 3 and words in verdict.reason


def test_cost_that_only_new_makes_unmeasurable_is_no_pass():
    cost = own("speed/cost/real-mine/completion", level="observed", compares=True)
    before, after = (
        replace(cost, measured=Measurement("cost", "load", samples=(1,))),
        replace(cost, outcome="unsupported"),
    )
    assert gate(side(*SOUND, before), side(*SOUND, after)).verdict.reason.startswith("speed was not judged for mine")


@pytest.mark.parametrize(("harm", "code"), [("shape", 0), ("server-error", 1)])
def test_listed_prerequisite_excuses_no_worse_harm_behind_it(harm, code):
    first, second = result("s/first/chat", "fail", harm="shape"), result("s/second/chat", "fail", harm=harm)
    new = report(FINE, first, result(second.id, "not-run", cause=first.id, folded=second))
    known = Known((Entry("failure", ("s/first",), reason="upstream", harm="shape"),))
    assert gate(report(FINE, result(first.id), result(second.id)), known.applied_to_gate(new)).verdict.exit_code == code


def saved_sides(folder):
    """With a regression in the model's logprobs."""
    name = "model/odds_on_short_texts_are_as_before/real-mine/completion"
    sides = []
    for label, odds in (("old", LOGPROBS.odds), ("new", ({"c": -1.0, "d": -2.0},))):
        run = side(result("stop/end_token_first/chat"), own(name, measured=replace(LOGPROBS, odds=odds), compares=True))
        sides.append(saved(folder / f"{label}.json", replace(run, fixtures={"real-mine": "0"})))
    return sides


def test_known_names_the_model_and_its_entry_fails_no_run(tmp_path):
    old, new = saved_sides(tmp_path)
    assert invoked("gate", old, new, "--json", tmp_path / "gate.json").exit_code == 1
    assert invoked("known", tmp_path / "gate.json", tmp_path / "k.toml").exit_code == 0
    known = load_known(tmp_path / "k.toml")
    assert [entry.patterns for entry in known.entries] == [("model/odds_on_short_texts_are_as_before/real-mine",)]
    assert verdict_of(known.applied(load_report(new))).exit_code == 0


@pytest.mark.slow
def test_keyword_selects_a_saved_models_results(tmp_path):
    codes = [invoked("gate", *saved_sides(tmp_path), "-k", words).exit_code for words in ("odds or first", "first")]
    assert codes == [1, 0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--suite=stop", "--suite=utf8"], "the suite utf8 was not judged"),
        (["--api=openai", "--api=messages"], "the API messages was not judged"),
        (["--for=mine.gguf"], "made with another file for mine"),
        (["--texts=texts.txt"], "not made with these --texts"),
    ],
)
def test_saved_new_owes_what_the_gate_names(options, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build(load_spec("mini-llama"), "mine.gguf")
    (tmp_path / "texts.txt").write_text("Some text.")
    old, _ = saved_sides(tmp_path)
    done = invoked("gate", old, old, *options)
    assert (done.exit_code, words in done.output) == (3, True), done.output


@pytest.mark.parametrize(
    ("seconds", "others", "mark"),
    [(1, [], "good"), (1.5, [], "skip"), (1.5, [FINE.id], "good"), (10, [FINE.id], "skip"), (100, [], "bad")],
)
def test_search_calls_no_build_good_that_may_be_slower(seconds, others, mark):
    cost = own("speed/cost/real-mine/completion", level="observed", compares=True)
    first, later = (side(replace(cost, measured=Measurement("cost", "prompt", samples=(s,)))) for s in (1, seconds))
    assert standing(later, [cost.id, *others], first).mark == mark


@pytest.mark.slow
def test_saved_new_owes_each_listed_model_and_its_texts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build(load_spec("mini-llama"), "mine.gguf")
    (tmp_path / "texts.txt").write_text("Some text.")
    (tmp_path / "sayback.toml").write_text('[models.mine]\nfile = "mine.gguf"\ntexts = "texts.txt"\n')
    bare = saved(tmp_path / "bare.json", report(result("stop/end_token_first/chat")))
    assert [invoked("gate", bare, bare, *options).exit_code for options in ([], ["--suite=stop"])] == [3, 0]
    other = saved(tmp_path / "other.json", replace(load_report(saved_sides(tmp_path)[0]), fixtures={}))
    assert "not made with these --texts" in invoked("gate", other, other).output


@pytest.mark.slow
def test_git_bisect_follows_a_listed_model_against_a_gates_record(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old, new = saved_sides(tmp_path)
    assert invoked("gate", old, old, "--json=gate.json").exit_code == 0
    build(load_spec("mini-llama"), "mine.gguf")
    (tmp_path / "sayback.toml").write_text('[models.mine]\nfile = "mine.gguf"\n')
    options = ("--good=gate.json", "--check=model/odds_on_short_texts_are_as_before")
    assert [invoked("bisect", "--git", each, *options).exit_code for each in (old, new)] == [0, 1]


def test_known_writes_no_file_that_hides_a_shipped_list(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = invoked("known", saved_sides(tmp_path)[0], "llama.cpp@9222")
    assert (done.exit_code, (tmp_path / "llama.cpp@9222").exists()) == (2, False)
