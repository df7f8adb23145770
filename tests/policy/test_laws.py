"""Laws of the policy, over invented plans and results."""

from dataclasses import replace

from hypothesis import assume, given
from hypothesis import strategies as st

from records import report, result
from sayback.errors import A_REPLY
from sayback.policy.costs import allowed_ratio
from sayback.policy.editions import Editions
from sayback.policy.gate import compare, concluded, contrasted
from sayback.policy.known import Entry, Known
from sayback.policy.loading import load_record
from sayback.policy.verdict import OUT_OF_DATE, verdict_of
from sayback.results.loading import raw
from sayback.results.measurements import Measurement
from sayback.results.plan import Plan, merged_plan
from sayback.selection import Selection

CASES = {
    "stop/a/chat": {},
    "stop/a/messages/chat": {"api": "messages"},
    "stop/b/chat": {"level": "should"},
    "usage/c/chat": {"edition": 2},
    "template/d/twin-mine/chat": {"model": "twin-mine", "edition": 2},
    "template/e/twin-mine/chat": {"model": "twin-mine", "edition": 2},
    "model/loads/real-mine/completion": {"model": "real-mine", "edition": 2},
}
ENDINGS = {
    "pass": ("pass", {}),
    "shape": ("fail", {"harm": "shape"}),
    "text": ("fail", {"harm": "text", "observed": "other text"}),
    "server-error": ("fail", {"harm": "server-error", "expected": A_REPLY, "observed": "HTTP 500"}),
    "hang": ("hang", {"harm": "hang"}),
    "crash": ("crash", {"harm": "crash"}),
    "unloaded": ("fail", {"harm": "server-error", "expected": "mine.gguf loads"}),
    "unsupported": ("unsupported", {"message": "refused"}),
    "not-run": ("not-run", {"message": "no fixture"}),
    "out-of-time": ("not-run", {"message": "the time budget is spent", "skipped_by": "sayback"}),
    "error": ("error", {"message": "broke"}),
}
WORSE_AND_WORSE = ["pass", "shape", "text", "server-error", "hang", "crash"]
NO_EVIDENCE = ["not-run", "out-of-time", "error"]

names = st.sampled_from(sorted(CASES))
endings = st.sampled_from(["pass"] * 12 + sorted(ENDINGS))
sides = st.fixed_dictionaries(dict.fromkeys(CASES, endings))
selections = st.builds(
    Selection,
    suites=st.sampled_from([(), ("stop", "usage", "template", "model")]),
    apis=st.sampled_from([(), ("openai", "messages")]),
    require=st.sampled_from([(), ("usage",), ("model",)]),
    strict=st.booleans(),
    for_models=st.just(("mine.gguf",)),
)
entries = st.builds(
    Entry,
    kind=st.sampled_from(["failure", "unjudged"]),
    patterns=st.tuples(st.sampled_from([*sorted(CASES), "stop", "template"])),
    reason=st.just("ours"),
    harm=st.sampled_from(["", "shape", "crash"]),
)
files = st.builds(Known, st.lists(entries, max_size=2).map(tuple), st.builds(Editions, st.sampled_from([1, 2])))


def run_of(side, selection):
    results = [result(name, ENDINGS[end][0], **CASES[name] | ENDINGS[end][1]) for name, end in side.items()]
    made = report(*results, selection=selection, edition=2)
    return replace(made, plan=merged_plan([made.plan, Plan(named=("mine",))]))


def gate_of(old, new, selection, known):
    old, new = map(known.applied_to_gate, contrasted(run_of(old, selection), run_of(new, selection)))
    return concluded(compare(old, new, require=selection.require, strict=selection.strict))


def blocks(old, new, selection, known):
    """With --strict any change blocks, for better or worse."""
    return gate_of(old, new, replace(selection, strict=False), known).verdict.exit_code != 0


def fails(side, selection, known):
    verdict = verdict_of(known.applied(run_of(side, selection)))
    assume(not verdict.reason.startswith(OUT_OF_DATE))  # a listed pass fails a run on purpose
    return verdict.exit_code != 0


@given(sides, sides, selections, names, st.lists(st.sampled_from(WORSE_AND_WORSE), min_size=2, max_size=2, unique=True))
def test_worse_result_of_new_never_improves_the_verdict(old, new, selection, name, pair):
    better, worse = ({**new, name: end} for end in sorted(pair, key=WORSE_AND_WORSE.index))
    assert blocks(old, worse, selection, Known()) >= blocks(old, better, selection, Known())
    assert fails(worse, selection, Known()) >= fails(better, selection, Known())


@given(sides, sides, selections, names, st.sampled_from([*NO_EVIDENCE, None]))
def test_taking_olds_evidence_away_never_turns_a_gate_green(old, new, selection, name, ending):
    assume(old[name] == "pass" and new[name] in (*WORSE_AND_WORSE, "unloaded"))
    less = {key: ending if key == name else end for key, end in old.items() if ending or key != name}
    assert blocks(less, new, selection, Known()) >= blocks(old, new, selection, Known())


@given(sides, sides, selections, names, st.sampled_from(NO_EVIDENCE))
def test_taking_a_pass_of_new_away_never_turns_a_verdict_green(old, new, selection, name, ending):
    more, less = {**new, name: "pass"}, {**new, name: ending}
    assert blocks(old, less, selection, Known()) >= blocks(old, more, selection, Known())
    assert fails(less, selection, Known()) >= fails(more, selection, Known())


unjudged = st.sampled_from([*NO_EVIDENCE, "unsupported", "unloaded"])


@given(st.fixed_dictionaries(dict.fromkeys(CASES, unjudged)), sides, selections, files)
def test_nothing_judged_never_passes(nothing, other, selection, known):
    assert verdict_of(known.applied(run_of(nothing, selection))).exit_code != 0
    assert blocks(other, nothing, selection, known) and blocks(nothing, nothing, selection, known)


@given(st.sampled_from(["template", "model"]), unjudged, sides, selections)
def test_model_with_a_suite_that_is_not_judged_never_passes(suite, ending, side, selection):
    side = {name: ending if name.startswith(suite) else end for name, end in side.items()}
    assert blocks(side, side, selection, Known()) and fails(side, selection, Known())


@given(names, st.sampled_from(WORSE_AND_WORSE[1:]), selections, files)
def test_file_excuses_only_what_it_names_and_no_crash_that_it_does_not_name(name, ending, selection, known):
    old = dict.fromkeys(CASES, "pass")
    new = {**old, name: ending}
    naming = [entry for entry in known.entries if entry.kind == "failure" and name.startswith(entry.patterns[0])]
    is_a_fault = ending in ("crash", "hang")
    if not naming or (is_a_fault and all(entry.harm != "crash" for entry in naming)):
        assert gate_of(old, new, selection, known).verdict.exit_code == 1
        if is_a_fault and CASES[name].get("level") != "should":
            assert verdict_of(known.applied(run_of(new, selection))).exit_code == 1


@given(sides, selections, files)
def test_side_compared_with_itself_never_fails(side, selection, known):
    assert gate_of(side, side, replace(selection, strict=False), known).verdict.exit_code != 1
    assert gate_of(side, side, selection, Known()).verdict.exit_code != 1


@given(sides, sides, selections, files)
def test_saving_and_loading_changes_no_verdict(tmp_path_factory, old, new, selection, known):
    path = tmp_path_factory.getbasetemp() / "law.json"
    comparison, run = gate_of(old, new, selection, known), known.applied(run_of(new, selection))
    path.write_text(comparison.dumps())
    assert load_record(path).verdict == comparison.verdict
    path.write_text(run.dumps())
    assert verdict_of(load_record(path)) == verdict_of(run)
    assert raw(load_record(path)) == run_of(new, selection)


amounts = st.floats(0.001, 10)


@given(amounts, amounts, amounts, amounts, st.sampled_from(["odds", "vectors", "cache"]))
def test_nothing_that_new_does_changes_a_limit(old_noise, error, noise, floor, kind):
    def measured(error, noise, floor):
        odds = {f"token {number}": -number + error * (-1) ** number for number in range(20)}
        values = {"odds": {"odds": (odds,) * 3}, "vectors": {"vectors": ((1, error),)}, "cache": {"samples": (error,)}}
        own = Measurement(kind, noise=noise, floor=floor, **values[kind])
        return report(result("model/a/real-mine/completion", measured=own))

    old = measured(0, old_noise, 0.08)
    (quiet,), (noisy,) = (
        contrasted(old, new)[1].results for new in (measured(error, 0, 0.08), measured(error, noise, floor))
    )
    assert quiet.outcome == "pass" or (noisy.outcome, noisy.expected) == (quiet.outcome, quiet.expected)


@given(st.lists(amounts, min_size=1), st.lists(amounts, min_size=1))
def test_no_cost_of_new_changes_its_limit(some, others):
    old = Measurement("cost", "load", samples=(2.0, 3.0))
    assert allowed_ratio(old, replace(old, samples=tuple(some))) == allowed_ratio(
        old, replace(old, samples=tuple(others))
    )
