"""An `unsupported` result says whether it is the engine, the API or sayback that lacks something."""

import pytest

from judging import cases_of_every_api, judging
from reference import Change, api, serving
from reference.dialects import messages
from reference.job import Refusal
from sayback import Settings

WARM = "sampling/high_temperature_is_not_capped"


def result_of(name, *changes, **settings):
    (case,) = (case for case in cases_of_every_api() if case.id == name)
    with serving(*changes) as url, judging(Settings(target=url, **settings)) as judge:
        return judge(case)


def without_counting(correct, job):
    return api.Response(b"Not Found", 404, "text/plain") if job.path.endswith("count_tokens") else correct(job)


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("tokenize/plain_text_gives_its_ids/tokenize", [], "the openai API has no tokenize route"),
        ("stop/stop_string_ends_the_reply/responses/chat", [], "the responses API has no stop"),
        (f"{WARM}/messages/chat", [], "the messages API has no seed"),
        (f"{WARM}/chat", ["optional-features-refused"], "the engine refuses a seed"),
        (
            "apis/counted_tokens_are_those_of_the_usage/plain/messages/chat",
            [Change(api.respond, without_counting)],
            "the engine does not serve the count",
        ),
    ],
)
def test_reason_names_who_lacks_it(name, changes, reason):
    result = result_of(name, *changes)
    assert (result.outcome, result.message[: len(reason)]) == ("unsupported", reason)


def test_header_selects_the_version_of_messages_that_has_no_temperature():
    def only_the_newer(correct, job, body):
        if job.headers["anthropic-version"] != messages.NEWER or "temperature" in body:
            raise Refusal("this server has only the newer version")
        return correct(job, body)

    newer = {"headers": (f"anthropic-version: {messages.NEWER}",)}
    change = Change(messages.translate, only_the_newer)
    assert result_of("stop/stop_string_ends_the_reply/messages/chat", change, **newer).outcome == "pass"
    greedy = result_of("sampling/temperature_zero_is_greedy/messages/chat", change, **newer)
    assert (greedy.outcome, greedy.message) == ("unsupported", "the messages API has no temperature")
