"""A reply keeps its shape, whatever was asked for and whatever the model says."""

from sayback import CHAT, Say, cases, must
from sayback.probes.contract import IN_A_CHAT, ON_ANY_ROUTE, Occasion, expect_shape
from sayback.sources import OPENAI_CHUNK

SUITE = "stream"


@must(OPENAI_CHUNK, optional=True, edition=2)
@cases("occasion", ON_ANY_ROUTE)
def test_shape_holds_on_every_occasion(say: Say, occasion: Occasion) -> None:
    """With any option, ending or first token, a reply keeps its role, id, indexes, finish reason and framing."""
    expect_shape(say, occasion)


@must(OPENAI_CHUNK, routes=CHAT, optional=True, edition=2)
@cases("occasion", IN_A_CHAT)
def test_shape_holds_in_every_kind_of_chat(say: Say, occasion: Occasion) -> None:
    """With tools, a call, reasoning or a schema, a reply keeps its role, id, indexes, finish reason and framing."""
    expect_shape(say, occasion)
