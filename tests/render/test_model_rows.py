"""A verdict for each model, at the top of every format."""

import json
from dataclasses import replace

from command import invoked
from records import report, result, seen
from sayback.policy.gate import compare, concluded
from sayback.policy.known import Entry, Known
from sayback.policy.model_verdicts import of_a_run
from sayback.policy.verdict import verdict_of
from sayback.render import html, junit, markdown, terminal
from sayback.render.outline import outline_of
from sayback.results.measurements import Measurement
from sayback.selection import Selection

CLAIM = "A call comes back whole."
UNLOADED = {"expected": "twin-x.gguf loads"}
MOVES = {
    "a-same": (("pass", {}), ("pass", {})),
    "b-better": (("fail", {}), ("pass", {})),
    "c-changed": (("fail", {}), ("fail", {"observed": "other"})),
    "d-not-judged": (("not-run", {"message": "it is not served"}),) * 2,
    "e-broken": (("fail", UNLOADED),) * 2,
    "f-worse": (("pass", {}), ("fail", {})),
}


def side(place, moves=MOVES):
    results = [result("stop/a/chat")]
    for name, pair in moves.items():
        ending, details = pair[place]
        results.append(result(f"template/call/twin-{name}/chat", ending, model=f"twin-{name}", claim=CLAIM, **details))
    return report(*results, selection=Selection(for_models=("sayback.toml",)))


def gate(old, new):
    return concluded(compare(old, new))


def test_each_model_has_a_verdict_and_a_reason_and_the_worst_come_first():
    comparison = gate(side(0), side(1))
    assert [tuple(row.values()) for row in json.loads(comparison.dumps())["models"]] == [
        ("f-worse", "worse", f"No longer so: {CLAIM}"),
        ("e-broken", "broken", "the engine does not load twin-e-broken.gguf"),
        ("d-not-judged", "not-judged", "it is not served"),
        ("c-changed", "changed", f"OLD fails too, in another way. Not so: {CLAIM}"),
        ("b-better", "better", f"Now so: {CLAIM}"),
        ("a-same", "same", "template as before"),
    ]
    assert comparison.verdict.reason.endswith("; 1 of 6 models worse: f-worse")
    plain = "\n".join(line.plain for line in terminal.render(comparison))
    for text in (plain, markdown.render(comparison), html.render(comparison), junit.render(comparison)):
        assert all(name in text for name in MOVES) and f"No longer so: {CLAIM}" in text


def test_row_tells_a_new_crash_from_one_that_old_has_too():
    crash, other_crash = (("fail", {"fault": "crash", "observed": signal}) for signal in ("signal 6", "signal 11"))
    moves = {"new": (("pass", {}), crash), "shared": (crash, other_crash)}
    crashes = f"The engine crashes, where it is checked that: {CLAIM}"
    served = result("template/text/twin-shared/chat", model="twin-shared")
    sides = [report(*each.results, served, selection=each.selection) for each in (side(0, moves), side(1, moves))]
    assert [str(row) for row in gate(*sides).models] == [
        f"new: worse. {crashes}",
        f"shared: changed. OLD fails too, in another way. {crashes}",
    ]


def test_row_of_another_answer_does_not_say_that_old_fails():
    moves = {"mine": (("pass", {"observed": "one"}), ("pass", {"observed": "another"}))}
    assert [str(row) for row in gate(side(0, moves), side(1, moves)).models] == [f"mine: changed. Changed: {CLAIM}"]


def test_row_lists_its_suites_in_one_order_however_they_ran():
    results = [result(f"{suite}/a/twin-mine/chat", model="twin-mine") for suite in ("vision", "cache", "template")]
    for order in (results, results[::-1]):
        run = report(*order, selection=Selection(for_models=("sayback.toml",)))
        assert [row.reason for row in gate(run, run).models] == ["template, cache and vision as before"]


def test_one_check_never_stands_for_two_models():
    titles = [section.title for section in outline_of(gate(side(0), side(1))).sections if section.model]
    assert titles == ["Regressions for f-worse", "Changes for c-changed", "Fixes for b-better"]


def test_accepted_regression_still_shows_and_an_interrupted_gate_vouches_for_nothing():
    known = Known((Entry("failure", ("template/call/twin-f-worse",), reason="upstream"),))
    assert str(gate(side(0), known.applied_to_gate(side(1))).models[0]).startswith("f-worse: worse. Accepted.")
    assert {row.verdict for row in gate(side(0), replace(side(0), partial=True)).models} == {"not-judged"}


def test_run_has_its_rows_too():
    rows = {row.name: row.verdict for row in outline_of(side(1)).models}
    assert [rows[name] for name in ("a-same", "f-worse", "d-not-judged")] == ["passes", "fails", "not-judged"]


def test_hundreds_of_worse_models_fit_a_comment():
    moves = {f"model-{number:03}-{'x' * 48}": MOVES["f-worse"] for number in range(300)}
    text = markdown.render(gate(side(0, moves), side(1, moves)))
    assert len(text.encode()) < markdown.LIMIT and "more models, in the HTML" in text


def test_change_is_a_sentence_and_what_does_not_apply_takes_one_line():
    absent = [result(f"s/c{number}/chat", "unsupported", message=f"reason {number}") for number in range(5)]
    old, new = (report(seen("s/a/chat", value, claim="Whether it is counted."), *absent) for value in (False, True))
    lines = [line.plain for line in terminal.render(gate(old, new))]
    assert "  s/a  It was no, and is now yes. Whether it is counted." in lines
    assert [line for line in lines if "reason" in line] == ["  5 do not apply: reason 0; reason 1; and 3 more reasons"]


def test_gates_json_is_the_next_baseline(tmp_path):
    def measured(text):
        own = result("model/prompt/real-a/chat", model="real-a", observed="measured")
        run = report(replace(own, measured=Measurement("prompt", text=text)), selection=Selection(for_models=("a",)))
        (tmp_path / f"{text}.json").write_text(run.dumps())
        return tmp_path / f"{text}.json"

    yesterday = tmp_path / "gate.json"
    assert invoked("gate", measured("first"), measured("second"), "--json", yesterday).exit_code == 1
    assert [invoked("gate", yesterday, measured(text)).exit_code for text in ("second", "third")] == [0, 1]


def test_gates_json_keeps_the_fields_that_its_new_had(tmp_path):
    def with_fields(*names):
        run = report(seen("apis/shape/chat", dict.fromkeys(names, "string"), fields=True), result("s/a/chat"))
        (path := tmp_path / f"{len(names)}.json").write_text(run.dumps())
        return path

    yesterday = tmp_path / "gate.json"
    assert invoked("gate", with_fields(*"abc"), with_fields(*"ab"), "--json", yesterday).exit_code == 1
    assert [invoked("gate", yesterday, with_fields(*names)).exit_code for names in ("ab", "a")] == [0, 1]


def test_row_of_a_run_agrees_with_its_exit_status():
    def ending(outcome, partial=False, **details):
        own = [result(f"template/{name}/twin-a/chat", model="twin-a") for name in ("first", "second")]
        run = report(
            own[0],
            result(own[1].id, outcome, model="twin-a", **details),
            selection=Selection(for_models=("sayback.toml",)),
            partial=partial,
        )
        return of_a_run(run)[0].verdict, verdict_of(run).exit_code

    assert ending("fail") == ("fails", 1)
    assert ending("fail", level="should") == ending("fail", pending=True) == ("passes", 0)
    assert ending("pass", partial=True) == ("not-judged", 3)
