"""What a check names in `needs` and `after`."""

import pytest

from reference import serving
from sayback import Route, Settings, UsageError, must, run
from sayback.checks.catalogue import Case, Catalogue, Place
from sayback.checks.judge import Judge
from sayback.engine.session import Session
from sayback.models.ref import ECHO
from sayback.protocols.client import Offer
from sayback.protocols.http_client import HttpClient
from sayback.targets.resolve import resolve


def check(name="mine", **details):
    @must(**details)
    def function(say):
        say("one")

    function.__qualname__ = name
    return function


def outcome(needs):
    with serving() as url:
        settings = Settings(target=url)
        judge = Judge(Session(resolve(settings).open(), settings), {})
        return judge.judge(Case(check(needs=needs), Place(ECHO, Route.CHAT)))[0].outcome


def test_request_field_is_offered_over_http_and_an_adapters_own_feature_is_not():
    assert (outcome("seed"), outcome("hot_swap")) == ("pass", "unsupported")


@pytest.mark.parametrize(("name", "meant"), [("sead", "seed"), ("HTTP", "http"), ("stream-usage", "stream_usage")])
def test_misspelt_need_is_wrong_usage(name, meant):
    with pytest.raises(UsageError, match=f"declarations/mine: .*\nDid you mean '{meant}'"):
        outcome(name)


def test_own_feature_may_look_like_a_misspelling_where_the_target_offers_it(monkeypatch):
    usual = HttpClient.offer.fget
    monkeypatch.setattr(
        HttpClient, "offer", property(lambda own: Offer(usual(own).routes, usual(own).features | {"seeds"}))
    )
    assert outcome("seeds") == "pass"


def declared(*functions):
    Catalogue(dict.fromkeys(functions, ("",))).check_after(has_every_own_check=True)


def test_after_may_name_a_shipped_check_that_was_not_collected():
    declared(check(after="stop/stop_string_ends_the_reply"))
    with pytest.raises(UsageError, match="Did you mean 'stop/stop_string_ends_the_reply'"):
        declared(check(after="stop/stop_string_ends_the_repyl"))


def test_checks_that_come_after_each_other_are_refused():
    with pytest.raises(UsageError, match="come `after` each other"):
        declared(check("a", after="declarations/b"), check("b", after="declarations/a"))


@pytest.mark.slow
@pytest.mark.parametrize("word", ["needs='sead'", "after='stop/end_token_frist'"])
def test_misspelling_ends_the_run(word, tmp_path):
    path = tmp_path / f"test_{word[:5]}.py"
    path.write_text(f"from sayback import must\n@must({word})\ndef test_mine(say):\n    say('one')\n")
    with serving() as url, pytest.raises(UsageError, match="Did you mean"):
        run(Settings(target=url, suites=(word[:5],)), checks=[path])


@pytest.mark.slow
def test_rows_whose_keys_differ_by_a_sign_both_run(tmp_path):
    rows = "@cases('seed', {'1': 1, '-1': -1})\ndef test_mine(say, seed):\n    assert seed > 0\n"
    (path := tmp_path / "test_signs.py").write_text(f"from sayback import *\n@must(routes=Route.CHAT)\n{rows}")
    with serving() as url:
        results = run(Settings(target=url, suites=("signs",)), checks=[path]).results
    outcomes = {result.id: result.outcome for result in results if result.suite == "signs"}
    assert outcomes == {"signs/mine/1/chat": "pass", "signs/mine/-1/chat": "fail"}
