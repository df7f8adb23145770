"""The rules of a reply's shape, where a protocol has little of it."""

import pytest

from sayback import Chunk, Delta, Reply, Request, Route
from sayback.protocols.contracts.openai import Flaw, choices

REQUEST = Request(Route.COMPLETION_STREAM, {"prompt": "x"})


@pytest.mark.parametrize(
    ("deltas", "states_finish", "flaws"),
    [
        ((), False, set()),
        ((Delta(b"x"),), False, set()),
        ((), True, {Flaw.FINISH}),
        ((Delta(b"x"),), True, {Flaw.FINISH}),
        ((Delta(b"x", finish_reason="eos"),), True, {Flaw.FINISH}),
        ((Delta(b"x", index=1, finish_reason="stop"),), True, {Flaw.INDEX}),
        ((Delta(b"x"), Delta(finish_reason="stop")), True, set()),
    ],
)
def test_only_the_rules_of_its_protocol_apply(deltas, states_finish, flaws):
    reply = Reply(tuple(Chunk(b"", (delta,)) for delta in deltas), states_finish=states_finish)
    assert set(choices(reply, REQUEST)) == flaws
