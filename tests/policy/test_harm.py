"""An entry excuses the harm that it was written for, and lost coverage can be accepted."""

import difflib

import pytest

from records import report, result
from sayback.errors import UsageError
from sayback.policy.gate import compare, concluded, contrasted
from sayback.policy.known import load_known
from sayback.policy.known_text import rewritten
from sayback.policy.known_update import Additions, update_for
from sayback.policy.verdict import verdict_of
from sayback.render.outline import outline_of
from sayback.results import ids
from sayback.results.harm import HARMS, harm_of
from sayback.results.measurements import Measurement
from sayback.runner.adopting import gate_as_run

A, B, FINE = "s/a/chat", "s/b/chat", result("s/fine/chat")
LOST = {"expected": {"text": "one ST"}, "observed": {"text": "one"}}
HTTP_500 = {"expected": "a reply", "observed": "HTTP 500: boom"}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "known.toml").write_text(text)
        return load_known(tmp_path / "known.toml")

    return read


def entry(pattern=A, more="", reason="why", kind="failure"):
    return f'[[{kind}]]\nid = "{pattern}"\nreason = {reason!r}\n{more}\n'


def failed(harm, name=A):
    return result(name, harm if harm in ("crash", "hang") else "fail", harm=harm, observed=harm)


def gate(known, old, new, **options):
    return concluded(compare(*(known.applied_to_gate(report(FINE, *side)) for side in (old, new)), **options))


@pytest.mark.parametrize("written_for", HARMS)
def test_entry_excuses_its_harm_and_milder_ones(read, written_for):
    known = read(entry(more=f'harm = "{written_for}"'))
    excused = [harm for harm in HARMS if verdict_of(known.applied(report(failed(harm)))).exit_code == 0]
    assert excused == list(HARMS[HARMS.index(written_for) :])


@pytest.mark.parametrize("before", HARMS)
def test_gate_blocks_on_a_worse_harm_alone(read, before):
    blocking = [harm for harm in HARMS if gate(read(""), [failed(before)], [failed(harm)]).regressions]
    assert blocking == list(HARMS[: HARMS.index(before)])


@pytest.mark.parametrize(
    ("values", "harm"),
    [
        (LOST, "text"),
        (HTTP_500, "server-error"),
        ({"expected": "refusal 4xx", "observed": "refusal 5xx"}, "server-error"),
        ({"expected": [263, 6], "observed": [263, 3]}, "shape"),
        (
            {"expected": {"text": "a", "finish_reason": "stop"}, "observed": {"text": "a", "finish_reason": "x"}},
            "shape",
        ),
    ],
)
def test_harm_is_inferred_for_a_report_that_has_none(values, harm):
    assert harm_of(result(A, "fail", **values)) == harm


def test_baseline_without_harms_blocks_on_a_real_worsening_alone(read):
    count = {"expected": 3, "observed": 2}
    assert gate(read(""), [result(A, "fail", **LOST)], [result(A, "fail", harm="server-error", **HTTP_500)]).regressions
    for values in (count, count | {"observed": 1}):
        assert not gate(read(""), [result(A, "fail", **count)], [result(A, "fail", harm="text", **values)]).regressions


def test_entry_without_a_harm_keeps_excusing_and_the_worsening_is_shown(read):
    known, before, after = read(entry()), result(A, "fail", **LOST), result(A, "fail", **HTTP_500)

    def warns(known, failure):
        outline = outline_of(known.applied(report(failure)))
        assert outline.verdict.exit_code == 0
        return any("may have got worse" in note for note in outline.notes)

    assert [warns(known, before), warns(known, after)] == [False, True]
    assert not warns(read(entry(reason='expected "a reply", got "HTTP 500: boom"')), after)
    assert [gate(known, [before], [after], strict=strict).verdict.exit_code for strict in (False, True)] == [0, 1]
    assert "more harm: server-error, after text" in gate(known, [before], [after]).changes[0].what


def test_update_names_each_harm_and_keeps_comments_in_their_place(read):
    text = entry("s/a") + "# About b.\n" + entry(B, 'harm = "shape"  # for now')
    results = [failed("text"), failed("server-error", "s/a/completion"), failed("hang", B)]
    known = read(text)
    additions = Additions([each.id for each in results])
    assert rewritten(text, known, update_for(known, report(*results), results, lambda _: True, additions)) == (
        entry("s/a", 'harm = "text"\n')
        + "# About b.\n"
        + entry(B, 'harm = "hang"  # for now')
        + '\n[[failure]]\nid = "s/a/completion"\nreason = "why"\nharm = "server-error"\n'
    )


def test_misspelt_harm_is_refused(read):
    with pytest.raises(UsageError, match="Did you mean 'server-error'"):
        read(entry(more='harm = "server error"'))


@pytest.mark.parametrize("outcome", ["unsupported", "not-run"])
@pytest.mark.parametrize("kind", ["failure", "unjudged"])
def test_listed_loss_of_coverage_is_accepted(read, kind, outcome):
    comparison = gate(read(entry(kind=kind)), [result(A), result(B)], [result(A, outcome), result(B, outcome)])
    assert ([each.id for each in comparison.accepted], [each.id for each in comparison.regressions]) == ([A], [B])


def test_entry_for_lost_coverage_excuses_no_failure_and_goes_stale_with_a_pass(read):
    known = read(entry(kind="unjudged"))
    codes = [
        verdict_of(known.applied(report(FINE, result(A, end)))).exit_code for end in ("unsupported", "fail", "pass")
    ]
    assert codes == [0, 1, 1]


def test_update_from_a_gate_accepts_each_kind_of_regression(read):
    first = failed("text", "s/first/chat")

    def behind(inner):
        return result(inner.id, "not-run", cause=first.id, folded=inner)

    old = [first, result(A), behind(result(B)), failed("shape", "s/c/chat")]
    new = [first, result(A, "not-run", message="gone"), behind(failed("text", B)), failed("crash", "s/c/chat")]
    empty = read("")
    red = gate(empty, old, new)
    run, regressions = gate_as_run(red)
    text = rewritten(
        "", empty, update_for(empty, run, [FINE, *new], lambda _: True, Additions(regressions, regressions))
    )
    green = gate(read(text), old, new, strict=True)
    assert (len(red.regressions), len(green.accepted), green.verdict.exit_code) == (3, 3, 0)
    assert update_for(read(text), report(FINE, *new), [FINE, *new], lambda _: True, Additions(())).revised == {}


def test_suggestion_for_a_stale_id_weighs_only_its_siblings(read, monkeypatch):
    cases = [result(f"suite{s}/check{c}/row{r}/chat") for s in range(10) for c in range(10) for r in range(10)]
    weighed = []

    def counting(word, choices, n):
        weighed.extend(choices)
        return difflib.get_close_matches(word, choices, n)

    monkeypatch.setattr(ids, "get_close_matches", counting)
    (sentence,) = read(entry("suite3/chekc4/row5/chat")).stale(cases, lambda _: True)
    assert (sentence.endswith("Did you mean 'suite3/check4/row5/chat'?"), len(weighed)) == (True, 10)


@pytest.mark.parametrize(
    "observing",
    [
        lambda n: {"measured": Measurement("prompt", tokens=n)},
        lambda n: {"level": "observed", "fields": True, "observed": dict.fromkeys("abc"[n:], "string")},
    ],
)
def test_accepted_difference_from_old_does_not_excuse_the_next_bumps(read, observing):
    def bump(known, version):
        sides = (report(FINE, result(A, **observing(n)), version=str(9000 + n)) for n in (version - 1, version))
        return concluded(compare(*map(known.applied_to_gate, contrasted(*sides))))

    empty = read("")
    run, regressions = gate_as_run(bump(empty, 2))
    known = read(rewritten("", empty, update_for(empty, run, run.results, lambda _: True, Additions(regressions))))
    assert [bump(known, version).verdict.exit_code for version in (2, 3)] == [0, 1]
