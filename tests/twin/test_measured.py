"""How a gate holds NEW's measurements of the real weights against OLD's."""

import json
import math
import os
import random
from dataclasses import replace

import pytest

from records import report, result
from sayback.errors import UsageError
from sayback.policy.costs import USUAL_PAIRS, is_fine, is_worse, wants_another_round
from sayback.policy.gate import compare
from sayback.probes.weights import texts
from sayback.render import html
from sayback.render.outline import outline_of
from sayback.results.measurements import PARTIAL, UNSENT, Measurement, Replayed
from sayback.results.record import Report
from sayback.selection import Selection
from sayback.system import WINDOWS

ODDS = {f"token {number}": -number / 2 for number in range(20)}


def run(measured, check="model/odds_are_as_before", **selection):
    own = result(f"{check}/real-mine/completion", model="real-mine", measured=measured, observed="measured")
    loads = result("model/loads/real-mine/completion", model="real-mine")
    saved = report(loads, own, selection=Selection(for_models=("mine.gguf",), **selection)).dumps()
    return Report.from_json(json.loads(saved))


def gate(old, new, **options):
    return compare(run(old, **options), run(new, **options))


def odds(error=0.0, noise=0.0, shift=0.0):
    moved = {token: value + shift + error * (-1) ** number for number, (token, value) in enumerate(ODDS.items())}
    return Measurement("odds", "texts", odds=(moved,) * 24, noise=noise, floor=0.08)


WITHOUT_THE_LIKELIEST = {f"token {number}": 0.5 - number / 2 for number in range(1, 21)}
WITH_ANOTHER_LAST = {token.replace("19", "20"): logprob for token, logprob in ODDS.items()}
VECTORS = Measurement("vectors", vectors=((0.6, 0.8),), floor=4e-4)
GARBLED = {f"other {number}": -number / 2 for number in range(20)}


def five_texts(*faulty, fault=GARBLED):
    """With four prefixes each."""
    lists = tuple(fault if place in faulty else ODDS for place in range(20))
    return Measurement("odds", "texts", odds=lists, floor=0.08, texts=tuple(place // 4 + 1 for place in range(20)))


def cost(samples, name="generation", alternation="a"):
    return Measurement("cost", name, samples=tuple(samples), alternation=alternation, tolerance=0.2)


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        (odds(), odds(0.15), 0),
        (odds(), odds(shift=0.3), 0),
        (odds(), odds(shift=0.6), 1),
        (odds(), odds(0.3), 1),
        (odds(noise=0.15), odds(0.3), 0),
        (odds(), odds(0.9, noise=5), 1),
        (odds(), replace(odds(), odds=({"other": -1.0},) * 24), 1),
        (Measurement("prompt", text="a", tokens=1), Measurement("prompt", text="b", tokens=1), 1),
        (Measurement("prompt", text="a", tokens=1), Measurement("prompt", text="a", tokens=2), 1),
        (Measurement("prompt", text="a", tokens=1), Measurement("prompt", tokens=1), 0),
        (odds(), odds(0.41, noise=0.32), 1),
        (five_texts(), five_texts(), 0),
        (five_texts(), five_texts(*range(4, 12)), 1),
        (five_texts(), five_texts(7), 1),
        (five_texts(), five_texts(7, fault={}), 1),
        (five_texts(), replace(five_texts(), too_long=(2,)), 1),
        (odds(), odds(noise=2), 1),
        (odds(), odds(noise=0.2), 0),
        (VECTORS, replace(VECTORS, noise=0.2), 1),
        (five_texts(), five_texts(4, 5, 6, fault={}), 1),
        (five_texts(*range(8), fault={}), five_texts(*range(8)), 0),
        (five_texts(4, 5, 6, fault={**ODDS, f"{PARTIAL}1": -0.2}), five_texts(4, 5, 6, fault={}), 0),
        (five_texts(4, fault={"alone": 0.0}), five_texts(4, fault={"alone": 0.0}), 0),
        (five_texts(), five_texts(*range(20), fault=WITHOUT_THE_LIKELIEST), 1),
        (five_texts(), five_texts(*range(20), fault=WITH_ANOTHER_LAST), 0),
        (Measurement("cache", samples=(0.05,), floor=0.08), Measurement("cache", samples=(0.6,), noise=0.3), 1),
        (Measurement("reply", text="one two"), Measurement("reply", text="one two"), 0),
        (cost([1] * 4), cost([100]), 1),
        (cost([1], alternation=""), cost([100], alternation=""), 1),
        (cost([1, 1.1, 0.9] * 8), cost([1, 1, 100] * 8), 1),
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
        (cost([1] * 4), cost([3] * 4, alternation="b"), "not with a saved report"),
        (cost([1] * 3), cost([1.1] * 3), "raise --time-budget"),
    ],
)
def test_speed_that_cannot_be_told_is_said_and_is_no_pass_if_it_was_asked_for(old, new, words):
    verdict = gate(old, new, check="speed/cost").verdict
    assert verdict.exit_code == 0 and verdict.reason.endswith("for mine: model as before, speed not judged")
    required = compare(run(old, "speed/cost"), run(new, "speed/cost"), require=["speed"])
    for verdict in (gate(old, new, check="speed/cost", suites=("model", "speed")).verdict, required.verdict):
        assert verdict.exit_code == 3 and words in verdict.reason


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (cost([1] * 3), cost([9] * 3), "raise --time-budget"),
        (cost([1] * 6), cost([1, 1, 100] * 2), "in 2 of 6 rounds"),
        (odds(), replace(odds(), subject="others"), "different texts"),
        (Measurement("reply", text="one two"), Measurement("reply", text="one %$"), "greedy replies differ"),
        (Measurement("reply"), Measurement("reply"), "nothing shows that NEW answers as before"),
    ],
)
def test_what_may_hide_a_fault_is_no_pass(old, new, words):
    verdict = gate(old, new, check="speed/cost" if old.kind == "cost" else "model/answers").verdict
    assert verdict.exit_code == 3 and words in verdict.reason


def test_finding_names_the_texts_that_differ():
    (found,) = gate(five_texts(), five_texts(*range(4, 8), *range(12, 16))).regressions
    assert found.new.message.startswith("on texts 2, 4;")


def noisy(dice, ratio, pairs, spread=0.1):
    """With a hiccup of the machine in one sample of ten."""

    def sample():
        return math.exp(dice.gauss(0, spread)) * (3 if dice.random() < 0.1 else 1)

    return cost([sample() for _ in range(pairs)]), cost([ratio * sample() for _ in range(pairs)])


@pytest.mark.parametrize(("ratio", "least", "most"), [(1.0, 0, 0), (1.35, 95, 100)])
def test_pairs_are_taken_until_they_tell_in_spite_of_hiccups(ratio, least, most):
    dice, red, decided = random.Random(5), 0, 0
    for _ in range(100):
        old, new = noisy(dice, ratio, USUAL_PAIRS, spread=0.05)
        for pairs in range(10, USUAL_PAIRS + 1):
            pair = cost(old.samples[:pairs]), cost(new.samples[:pairs])
            if not wants_another_round(*pair):
                break
        red, decided = red + is_worse(*pair), decided + (is_worse(*pair) or is_fine(*pair))
    assert least <= red <= most and decided >= 95


def test_cpu_time_decides_where_the_clock_is_noisy_but_does_not_overrule_it():
    def with_cpu(samples, cpu):
        return replace(cost(samples), cpu=(cpu,) * len(samples))

    old = with_cpu([1] * 12, 1)
    assert is_worse(old, with_cpu([0.9, 1.4, 1.5] * 4, 1.35))
    assert is_fine(old, with_cpu([0.7, 1, 1.5] * 4, 1))
    assert not is_worse(old, with_cpu([1] * 12, 2))
    assert is_worse(old, with_cpu([1.5] * 12, 1))


@pytest.mark.parametrize(
    ("after", "uses", "code"),
    [(133e6, 13, 1), (100e6, 13, 0), (133e6, 9, 1), (100e6, 9, 3), (133e6, 14, 3), (100e6, 14, 0)],
)
def test_memory_after_use_is_told_from_one_sample(after, uses, code):
    old, new = (replace(cost([size], "memory-after-use"), tokens=n) for size, n in ((80e6, 13), (after, uses)))
    assert gate(old, new, check="speed/cost", suites=("speed",)).verdict.exit_code == code


SERVED = Replayed(2, prompt="p", tokens=9, path=("a", "b", "c"), odds=(ODDS,) * 3, calls="c", is_whole=True)


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({}, 0),
        ({"problem": "HTTP 400"}, 1),
        ({"skipped": "is for a route that the engine lacks"}, 1),
        ({"prompt": "q"}, 1),
        ({"prompt": "", "tokens": 10}, 1),
        ({"calls": ""}, 1),
        ({"path": (), "odds": ()}, 1),
        ({"odds": (ODDS, GARBLED, GARBLED)}, 1),
        ({"path": ("a", "x", "y"), "odds": (ODDS, ODDS, GARBLED), "calls": ""}, 0),
    ],
)
def test_replay_blocks_on_a_line_that_fares_otherwise(changes, code):
    def replay(line):
        return Measurement("replay", lines=(Replayed(1, skipped="is not JSON"), line), floor=0.08)

    found = gate(replay(SERVED), replay(replace(SERVED, **changes)))
    assert found.verdict.exit_code == code
    assert all("line 2" in each.new.message for each in found.regressions)


def test_replay_that_crashes_cut_short_on_both_sides_is_no_pass():
    crashes = [Replayed(line, problem="a crash", fault="crash") for line in (3, 4, 5)]
    cut = Measurement("replay", lines=(SERVED, *crashes, Replayed(6, skipped=UNSENT)), floor=0.08)
    found = gate(cut, cut)
    assert (found.verdict.exit_code, "line 6" in found.new.results[-1].message) == (3, True)


def test_rounds_go_on_while_only_new_has_spikes():
    assert wants_another_round(cost([1] * 12), cost([1, 1, 100] * 4))
    assert not wants_another_round(cost([1, 3, 1] * 30), cost([3, 1, 1] * 30))
    assert not wants_another_round(cost([1] * 4), cost([1] * 4))


def test_equal_sides_on_a_noisy_machine_never_block():
    dice = random.Random(3)
    for _ in range(200):
        old, new = ([math.exp(dice.gauss(0, 0.4)) for _ in range(12)] for _ in "ab")
        rounds = dice.randrange(4, 13)
        assert not gate(cost(old[:rounds]), cost(new[:rounds])).regressions


def test_page_draws_the_measurements_and_keeps_replies_as_text():
    assert html.render(gate(odds(), odds(0.3))).count("<rect") == 24
    assert '<svg class="worse"' in html.render(gate(cost([1] * 4), cost([2] * 4)))
    page = html.render(gate(Measurement("reply", text="one two"), Measurement("reply", text="one <b>")))
    assert "one <mark>two</mark>" in page and "one <mark>&lt;b&gt;</mark>" in page


def test_page_draws_the_prefixes_for_which_new_gives_nothing():
    page = html.render(gate(five_texts(), five_texts(*range(20), fault={})))
    assert page.count("<title>2</title></rect>") == 20


def test_model_of_which_nothing_is_compared_is_not_said_to_answer_as_before():
    comparison = gate(five_texts(*range(20), fault={}), five_texts())
    assert outline_of(comparison).notes == tuple(
        f"mine: text {number} is not judged, since OLD gave nothing for it" for number in range(1, 6)
    )
    assert "<figure>" not in html.render(comparison)


@pytest.mark.parametrize("text", [texts.PROSE, "世界你好世界你好", "a", "two words"])
def test_places_are_within_the_text(text):
    places = texts.cuts(text, 12)
    assert places and places == sorted(set(places)) and 0 < places[0] <= places[-1] <= len(text)


@pytest.mark.parametrize(("name", "content"), [("t.txt", "\n \n"), ("t.json", "[1]"), ("t.txt", "a\n" * 51)])
def test_unusable_texts_are_refused(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match="texts"):
        texts.own_texts(str(tmp_path / name))


@pytest.mark.skipif(WINDOWS, reason="it has no /dev")
def test_texts_are_read_once_and_within_their_limit():
    reading, writing = os.pipe()
    os.write(writing, b"one\n\ntwo\n")
    os.close(writing)
    assert texts.own_texts(f"/dev/fd/{reading}") == texts.own_texts(f"/dev/fd/{reading}") == {1: "one", 3: "two"}
    os.close(reading)
    with pytest.raises(UsageError, match="at most 4 MB"):
        texts.own_texts("/dev/zero")
