"""What runs with `--any-model`, and the two controls that come before it."""

import math
from collections.abc import Callable

from sayback import sources
from sayback.checks.declaring import must
from sayback.errors import Failure, Unsupported
from sayback.models.spec import Purpose
from sayback.policy.verdict import matches
from sayback.probes.any_model import LONG_QUESTIONS, SHORT, AnyModelSay
from sayback.probes.embed import Embed

SUITE = "any-model"
UNTESTED = "untested without the fixtures: the exact checks of stop, utf8, sampling, tools and the other suites"
# Checks of the other suites that hold whatever the model says.
SCRIPT_FREE = (
    "stream/object_names_the_kind_of_reply",
    "stream/id_is_the_same_throughout",
    "stream/ids_differ_between_replies",
    "stream/model_is_named_throughout",
    "stream/created_is_unix_seconds",
    "stream/the_one_choice_has_index_zero",
    "stream/role_comes_first",
    "stream/finish_reason_key_is_always_there",
    "stream/no_unrequested_chunk_with_empty_choices",
    "stream/content_type_is_event_stream",
    "stream/events_are_well_framed",
    "stream/done_is_the_last_event/budget",
    "stream/done_is_the_last_event/usage",
    "usage/counts_are_reported",
    "usage/total_is_the_sum/budget",
    "usage/usage_comes_in_a_last_chunk_of_its_own",
    "usage/usage_is_sent_unasked",
    "embeddings/vectors_have_unit_length/embeddings",
)
_MOST_CHUNKS = 300


def can_run(case_id: str) -> bool:
    return any(matches(pattern, case_id) for pattern in (SUITE, *SCRIPT_FREE))


@must(sources.openai("max_tokens"))
def test_reply_is_bounded(say: AnyModelSay) -> None:
    """A plain request is served, and with max_tokens=4 the reply does not run on."""
    try:
        reply = say.answer(LONG_QUESTIONS[0], max_tokens=SHORT, hang_up_after=_MOST_CHUNKS)
    except Failure:
        problem = say.session.trail[-1].reply.problem
        if problem and problem.status in (400, 404, 405, 422, 501):  # a model may be for chat or completions alone
            raise Unsupported(f"the model is not served on this route: {problem}") from None
        raise
    said = reply.choice.reasoning + reply.text
    counted = (reply.usage and reply.usage.completion_tokens) or 0
    # No token holds four words or 64 characters. Whether the count is exact is for another check.
    if max(counted, len(said.split()), len(said) / 16) > 4 * SHORT or len(reply.chunks) >= _MOST_CHUNKS:
        raise Failure(expected=f"at most {SHORT} tokens", observed="a longer reply")


@must(sources.OPENAI_EMBEDDINGS)
def test_vector_comes_back(embed: Embed) -> None:
    """One text gives one vector of finite numbers, not all zero."""
    vectors = embed("hello world").vectors
    if len(vectors) != 1:
        raise Failure(expected="1 vector", observed=f"{len(vectors)} vectors")
    if not 0 < math.hypot(*vectors[0].values) < math.inf:
        raise Failure(expected="a length above zero", observed=f"a length of {math.hypot(*vectors[0].values)}")


CONTROLS: dict[Purpose, Callable[..., None]] = {
    Purpose.GENERATE: test_reply_is_bounded,
    Purpose.EMBED: test_vector_comes_back,
}
