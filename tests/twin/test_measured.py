"""How a gate holds NEW's measurements of the real weights against OLD's."""

import json
import math
import random
from dataclasses import replace

import pytest

from records import report, result
from sayback.errors import UsageError
from sayback.policy.gate import compare
from sayback.probes.weights import texts
from sayback.render import html
from sayback.results.measurements import Measurement
from sayback.results.record import Report
from sayback.selection import Selection

ODDS = {f"token {number}": -number / 2 for number in range(20)}


def run(measured, check="model/odds_are_as_before"):
    own = result(f"{check}/real-mine/completion", model="real-mine", measured=measured, observed="measured")
    loads = result("model/loads/real-mine/completion", model="real-mine")
    saved = report(loads, own, selection=Selection(for_models=("mine.gguf",))).dumps()
    return Report.from_json(json.loads(saved))


def gate(old, new, **options):
    return compare(run(old, **options), run(new, **options))


def odds(error=0.0, noise=0.0, shift=0.0):
    moved = {token: value + shift + error * (-1) ** number for number, (token, value) in enumerate(ODDS.items())}
    return Measurement("odds", "texts", odds=(moved,) * 5, noise=noise, floor=0.08)


def cost(samples, name="generation", alternation="a"):
    return Measurement("cost", name, samples=tuple(samples), alternation=alternation, tolerance=0.2)


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        (odds(), odds(0.15), 0),
        (odds(), odds(shift=3), 0),
        (odds(), odds(0.3), 1),
        (odds(noise=0.15), odds(0.3), 0),
        (odds(), odds(0.9, noise=5), 1),
        (odds(), replace(odds(), odds=({"other": -1.0},) * 5), 1),
        (Measurement("prompt", text="a", tokens=1), Measurement("prompt", text="b", tokens=1), 1),
        (Measurement("prompt", text="a", tokens=1), Measurement("prompt", text="a", tokens=2), 1),
        (Measurement("prompt", text="a", tokens=1), Measurement("prompt", tokens=1), 0),
        (Measurement("reply", text="one two"), Measurement("reply", text="one three"), 0),
        *(
            (Measurement("vectors", vectors=((0.6, 0.8),), floor=4e-4), Measurement("vectors", vectors=(new,)), code)
            for new, code in (((0.6005, 0.8), 0), ((0.602, 0.8), 1), ((1.2, 1.6), 1), ((0.6,), 1))
        ),
        (cost([1, 1.02, 0.99, 1]), cost([1.9, 2, 1.95, 2.05]), 1),
        (cost([1, 1.02, 0.99, 1]), cost([1.15, 1.16, 1.14, 1.15]), 0),
        (cost([0.2] * 4, "load"), cost([0.5] * 4, "load"), 0),
        (cost([5] * 4, "load"), cost([9] * 4, "load"), 1),
    ],
)
def test_new_blocks_only_beyond_its_limit(old, new, code):
    comparison = gate(old, new)
    assert (comparison.verdict.exit_code, comparison.coverage.judged, comparison.changes) == (code, 2, ())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (cost([1, 3, 1, 2]), cost([3, 1, 2, 4]), "too noisy to tell"),
        (cost([1] * 4), cost([9] * 4, alternation="b"), "not with a saved report"),
        (cost([1] * 3), cost([9] * 3), "raise --time-budget"),
        (odds(), replace(odds(1), subject="others"), "different texts"),
    ],
)
def test_what_cannot_be_told_is_said_and_does_not_block(old, new, words):
    comparison = gate(old, new, check="speed/cost")
    (gap,) = comparison.coverage.gaps
    assert words in gap.reason and comparison.verdict.exit_code == 0
    assert comparison.verdict.reason.endswith("for mine: ran model, not template, tokenizer, speed")


def test_equal_sides_on_a_noisy_machine_never_block():
    dice = random.Random(3)
    for _ in range(200):
        old, new = ([math.exp(dice.gauss(0, 0.4)) for _ in range(12)] for _ in "ab")
        rounds = dice.randrange(4, 13)
        assert not gate(cost(old[:rounds]), cost(new[:rounds])).regressions


def test_gate_that_judged_nothing_of_the_model_has_no_verdict():
    absent = result("model/loads/real-mine/completion", "not-run", model="real-mine")
    side = report(result("stop/a/chat"), absent, selection=Selection(for_models=("mine.gguf",)))
    verdict = compare(side, side).verdict
    assert (verdict.exit_code, verdict.reason) == (3, "nothing was judged for mine")


def test_page_draws_the_measurements_and_keeps_replies_as_text():
    assert html.render(gate(odds(), odds(0.3))).count("<rect") == 5
    assert '<svg class="worse"' in html.render(gate(cost([1] * 4), cost([2] * 4)))
    page = html.render(gate(Measurement("reply", text="one two"), Measurement("reply", text="one <b>")))
    assert "one <mark>two</mark>" in page and "one <mark>&lt;b&gt;</mark>" in page


@pytest.mark.parametrize("text", [texts.PROSE, "世界你好世界你好", "a", "two words"])
def test_places_are_within_the_text(text):
    places = texts.cuts(text, 12)
    assert places and places == sorted(set(places)) and 0 < places[0] <= places[-1] <= len(text)


@pytest.mark.parametrize(("name", "content"), [("t.txt", "\n \n"), ("t.json", "[1]"), ("t.txt", "a\n" * 51)])
def test_unusable_texts_are_refused(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match="texts"):
        texts.own_texts(str(tmp_path / name))
