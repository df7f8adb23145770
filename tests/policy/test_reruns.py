"""Confirming by running again, against simulated engines whose rates of failure are known."""

import random
from dataclasses import dataclass, field

import pytest

from records import report, result, seen
from sayback.policy.gate import compare, concluded
from sayback.policy.reruns import confirmed
from sayback.results.merging import combined

A, B, C = "s/a/chat", "s/b/chat", "s/c/chat"


@dataclass
class Engine:
    """`cases` gives, for each id, a function from the number of the run in its session to a result."""

    cases: dict
    runs: list = field(default_factory=list)

    def run(self, ids, times):
        self.runs.append((ids, times))
        return report(*(combined([self.cases[name](n) for n in range(times)]) for name in ids or self.cases))


def racing(name, rate, dice):
    return lambda _: result(name, "fail" if dice.random() < rate else "pass")


def always(name, ending="pass", **details):
    return lambda _: result(name, ending, **details)


def gate(old, new, first_old, first_new):
    """A side that is None is a saved report."""
    comparison = compare(report(result("s/z/chat"), *first_old), report(result("s/z/chat"), *first_new))

    def rerun(ids, times):
        return [side and side.run(ids, times) for side in (old, new)]

    return concluded(confirmed(comparison, rerun, (bool(old), bool(new))))


def unlucky_gate(old_rate, new_rate, seed):
    """The first run saw a regression."""
    dice = random.Random(seed)
    old, new = (rate is not None and Engine({A: racing(A, rate, dice)}) for rate in (old_rate, new_rate))
    return gate(old or None, new or None, [result(A)], [result(A, "fail")])


def test_steady_regression_takes_one_more_session():
    old, new = Engine({A: always(A)}), Engine({A: always(A, "fail")})
    (found,) = gate(old, new, [result(A)], [result(A, "fail")]).regressions
    assert (found.what, found.rate, old.runs, new.runs) == ("passed, and now fails", "", [([A], 9)], [([A], 9)])


@pytest.mark.parametrize("rate", [0.02, 0.15, 0.5, 0.9])
def test_race_that_both_sides_have_is_no_regression(rate):
    for seed in range(40):
        comparison = unlucky_gate(rate, rate, seed)
        assert comparison.verdict.exit_code == 0
        assert comparison.verdict.reason == "no difference" or rate < 0.1


@pytest.mark.parametrize("rate", [0.05, 0.15, 0.5])
def test_race_that_is_new_is_a_regression_with_its_rate(rate):
    for seed in range(20):
        (found,) = unlucky_gate(0, rate, seed).regressions
        count, total = map(int, found.rate.split(" of "))
        assert "intermittently" in found.what
        assert abs(count / total - rate) < 4 * (rate / total) ** 0.5


def test_race_on_old_does_not_hide_a_steady_failure_on_new():
    assert all(unlucky_gate(0.2, 1, seed).verdict.exit_code == 1 for seed in range(20))
    old, new = Engine({A: racing(A, 0.2, random.Random(1))}), Engine({A: always(A, "fail", observed="other")})
    (found,) = gate(old, new, [result(A, "fail")], [result(A, "fail", observed="other")]).regressions
    assert (found.old.outcome, found.new.outcome) == ("pass", "fail")


def test_failure_that_never_comes_back_is_shown_and_does_not_block():
    comparison = unlucky_gate(0, 0, 0)
    assert comparison.verdict.reason == "no regression; 1 unconfirmed difference"
    assert comparison.changes[0].rate == "1 of 200"


def test_once_the_gate_is_red_a_fix_is_run_only_once_more():
    old, new = Engine({A: always(A), B: always(B, "fail")}), Engine({A: always(A, "fail"), B: always(B)})
    comparison = gate(old, new, [result(A), result(B, "fail")], [result(A, "fail"), result(B)])
    assert (len(comparison.regressions), len(comparison.fixes), new.runs) == (1, 1, [([A], 9), ([B], 1)])


def test_failure_of_a_fresh_engine_alone_counts():
    new = Engine({A: lambda number: result(A, "pass" if number else "fail")})
    assert gate(Engine({A: always(A)}), new, [result(A)], [result(A, "fail")]).verdict.exit_code == 1


def test_failure_that_needs_earlier_checks_counts():
    new = Engine({A: lambda _: result(A, "pass" if new.runs[-1][0] else "fail")})
    (found,) = gate(Engine({A: always(A)}), new, [result(A)], [result(A, "fail")]).regressions
    assert found.what.endswith("after other checks have run")


def test_what_a_chance_failure_blocked_is_judged_afresh():
    old = Engine({name: always(name) for name in (A, B, C)})
    new = Engine({A: always(A), B: always(B, "fail"), C: always(C)})
    blocked = [result(A, "fail"), *(result(name, "not-run", cause=A) for name in (B, C))]
    comparison = gate(old, new, [result(name) for name in (A, B, C)], blocked)
    assert [each.id for each in comparison.regressions] == [B]
    assert [(each.id, each.confirmed) for each in comparison.changes] == [(A, False)]
    assert C in [each.id for each in comparison.same]


def test_check_that_a_shared_race_keeps_blocking_is_no_regression():
    old = Engine({A: racing(A, 0.5, random.Random(0)), B: always(B)})
    new = Engine({A: racing(A, 0.5, random.Random(1)), B: always(B, "not-run", cause=A)})
    comparison = gate(old, new, [result(A), result(B)], [result(A, "fail"), result(B, "not-run", cause=A)])
    assert (comparison.verdict.exit_code, comparison.changes, len(comparison.races)) == (0, (), 2)


def test_saved_side_cannot_rule_out_a_shared_race():
    assert unlucky_gate(None, 1, 0).verdict.exit_code == 1
    undecided = unlucky_gate(None, 0.3, 0).verdict
    assert (undecided.exit_code, "--repeat" in undecided.reason) == (3, True)
    repeated = result(A, runs={"pass": 40})
    assert gate(None, Engine({A: racing(A, 0.4, random.Random(0))}), [repeated], [result(A, "fail")]).regressions
    assert [unlucky_gate(rate, None, 0).verdict.exit_code for rate in (0, 0.3)] == [1, 0]


def test_fix_by_luck_is_no_fix_and_a_mended_race_is_one():
    for new_rate, fixes in ((0.4, 0), (0, 1)):
        dice = random.Random(3)
        old, new = (Engine({A: racing(A, rate, dice)}) for rate in (0.4, new_rate))
        assert len(gate(old, new, [result(A, "fail")], [result(A)]).fixes) == fixes


def test_value_that_varies_is_no_change():
    varying, steady = Engine({A: lambda number: seen(A, number % 2)}), Engine({A: lambda _: seen(A, 1)})
    assert gate(varying, steady, [seen(A, 0)], [seen(A, 1)]).verdict.reason == "no difference"
    assert [each.confirmed for each in gate(None, steady, [seen(A, 0)], [seen(A, 1)]).changes] == [True]


def test_crash_stands_when_the_server_is_gone_for_the_second_run():
    gone = report(result(A, "error"), result(B, "error"), obstacle="unreachable")
    new = report(result(A, "crash"), result(B, "error"), obstacle="unreachable")
    old = Engine({A: always(A), B: always(B)})
    comparison = compare(old.run(None, 1), new)
    comparison = confirmed(comparison, lambda ids, times: [old.run(ids, times), gone], (True, True))
    assert [each.id for each in comparison.regressions] == [A, B]


@pytest.mark.parametrize(("again", "code"), [(True, 1), (False, 3)])
def test_crash_at_the_start_is_tried_again(again, code):
    healthy, down = report(result(A)), report(result(A, "error"), obstacle="crashed")
    comparison = confirmed(compare(healthy, down), lambda *_: [healthy, down if again else healthy], (True, True))
    assert comparison.verdict.exit_code == code


@pytest.mark.parametrize("first", ["old", "new"])
def test_hang_that_both_sides_have_one_time_in_ten_is_no_difference(first):
    class Hanging(Engine):
        def run(self, ids, times):
            """As in a real session, a batch ends at its second hang."""
            runs = []
            while len(runs) < times and sum(bool(each.fault) for each in runs) < 2:
                runs.append(result(A, "hang" if dice.random() < 0.1 else "pass"))
            return report(combined(runs))

    dice = random.Random(first)
    sides = [[result(A, "hang")], [result(A)]][:: 1 if first == "old" else -1]
    reasons = {gate(Hanging({}), Hanging({}), *sides).verdict.reason for _ in range(300)}
    assert reasons == {"no difference"}


def test_server_error_that_came_once_does_not_worsen_a_shared_failure():
    lost, error = result(A, "fail", harm="text"), result(A, "fail", harm="server-error", observed="HTTP 500")
    old = Engine({A: lambda _: lost})
    assert gate(old, Engine({A: lambda _: lost}), [lost], [error]).verdict.exit_code == 0
    assert gate(old, Engine({A: lambda _: error}), [lost], [error]).verdict.exit_code == 1


CASES = [f"s/a/case-{number}/chat" for number in range(6)]


def test_two_steady_cases_of_a_check_prove_its_others():
    old, new = (Engine({name: always(name, ending) for name in CASES}) for ending in ("pass", "fail"))
    comparison = gate(old, new, list(map(result, CASES)), [result(name, "fail") for name in CASES])
    assert ([each.id for each in comparison.regressions], new.runs) == (CASES, [(CASES[:2], 9)])


def test_cases_that_failed_by_chance_prove_nothing_of_the_others():
    old = Engine({name: always(name) for name in CASES})
    new = Engine({name: always(name, "fail" if name == CASES[-1] else "pass") for name in CASES})
    comparison = gate(old, new, list(map(result, CASES)), [result(name, "fail") for name in CASES])
    assert [each.id for each in comparison.regressions] == CASES[-1:]


def test_new_that_nearly_always_fails_is_a_regression_against_a_saved_pass():
    new = Engine({A: lambda number: result(A, "pass" if number % 66 == 2 else "fail")})
    (found,) = gate(None, new, [result(A)], [result(A, "fail")]).regressions
    assert "intermittently" in found.what


def test_crash_that_does_not_come_again_is_no_pass():
    old, new = Engine({A: always(A)}), Engine({A: always(A)})
    verdict = gate(old, new, [result(A)], [result(A, "crash")]).verdict
    assert (verdict.exit_code, "NEW crashed in 1 of" in verdict.reason) == (3, True)
