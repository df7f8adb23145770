"""The objects in a reply: what each chunk says about itself, and in what order."""

import time
from collections.abc import Iterable
from typing import Any

from sayback import CHAT, STREAMED, WHOLE, Failure, Feature, Harm, Say, must, observed, should
from sayback.models.prompts import filler
from sayback.protocols.contracts.openai import OBJECTS
from sayback.sources import OPENAI_CHUNK, OPENAI_OBJECT, report

SUITE = "stream"
SCRIPT = ("one", " two", " three")


def distinct(say: Say, key: str, script: Iterable[str] = SCRIPT) -> list[Any]:
    """The values that the chunks of one reply give for a key."""
    values = [chunk.json.get(key) for chunk in say(*script).chunks]
    return [value for place, value in enumerate(values) if value not in values[:place]]


@must(
    report("localai", "commit/b7585ca7382dc75aef34cc68a959b595f7d3d8ac"),
    needs=Feature.OPENAI,
    harm=Harm.SHAPE,
    script_free=True,
)
def test_object_names_the_kind_of_reply(say: Say) -> None:
    """Every chunk has the `object` value of its endpoint."""
    assert distinct(say, "object") == [OBJECTS[say.route]]


@must(OPENAI_CHUNK, needs=Feature.OPENAI, harm=Harm.SHAPE, script_free=True)
def test_id_is_the_same_throughout(say: Say) -> None:
    """A reply has an id, and all its chunks have the same one."""
    ids = ["an id" if value and isinstance(value, str) else value for value in distinct(say, "id", filler(70))]
    assert ids == ["an id"]


@should(
    report("LostRuins/koboldcpp", "issues/2481"),
    needs=Feature.OPENAI,
    after="stream/id_is_the_same_throughout",
    script_free=True,
)
def test_ids_differ_between_replies(say: Say) -> None:
    """Replies do not all get the same id."""
    ids = {str(distinct(say, "id")[:1]) for _ in range(4)}  # four, because some engines draw from only 999 ids
    assert min(len(ids), 2) == 2, "how many ids four replies had, counted up to two"


@must(OPENAI_CHUNK, needs=Feature.OPENAI, harm=Harm.SHAPE, script_free=True)
def test_model_is_named_throughout(say: Say) -> None:
    """Every chunk names the model, and the same one."""
    names = ["a name" if value and isinstance(value, str) else value for value in distinct(say, "model")]
    assert names == ["a name"]


@must(
    report("EricLBuehler/mistral.rs", "commit/0f91a7f816b368f77c221f572b64dc62d30f1a2f"),
    needs=Feature.OPENAI,
    harm=Harm.SHAPE,
    script_free=True,
)
def test_created_is_unix_seconds(say: Say) -> None:
    """`created` is an integer count of seconds, within a year of now."""
    now = int(time.time())
    wrong = [value for value in distinct(say, "created") if type(value) is not int or abs(value - now) > 3e7]
    assert {f"{type(value).__name__} of {len(str(value).partition('.')[0])} digits" for value in wrong} == set()


@should(OPENAI_CHUNK, needs=Feature.OPENAI, routes=STREAMED, after="stream/created_is_unix_seconds", harm=Harm.SHAPE)
def test_created_does_not_run_ahead(say: Say) -> None:
    """The chunks of a reply give one time, or times no further apart than the reply took."""
    chunks = say(*filler(12)).chunks
    times = [value for chunk in chunks if isinstance(value := chunk.json.get("created"), int)]
    if times and max(times) - min(times) > chunks[-1].seconds + 2:
        raise Failure(expected="one time", observed="times further apart than the reply took")


@must(OPENAI_CHUNK, needs=Feature.OPENAI, script_free=True)
def test_the_one_choice_has_index_zero(say: Say) -> None:
    """No chunk has more than one choice, and that choice has index 0."""
    indexes = {tuple(delta.index for delta in chunk.deltas) for chunk in say(*SCRIPT).chunks if chunk.deltas}
    assert indexes == {(0,)}


@must(OPENAI_CHUNK, needs=Feature.OPENAI, routes=CHAT, harm=Harm.SHAPE, script_free=True)
def test_role_comes_first(say: Say) -> None:
    """The first chunk gives the role `assistant`, and no later one gives another."""
    first, *later = [delta.role for delta in say(*SCRIPT).deltas] or [None]
    assert [first, *sorted({role for role in later if role} - {"assistant"})] == ["assistant"]


@must(OPENAI_CHUNK, needs=Feature.OPENAI, routes=CHAT, after="stream/role_comes_first", harm=Harm.SHAPE)
def test_empty_reply_has_a_role(say: Say) -> None:
    """A reply with no text still gives the role `assistant`."""
    assert [delta.role for delta in say().deltas][:1] == ["assistant"]


@must(
    report("llama-cpp-python", "commit/09a8406c83aaa880a3e3d64c29561a51299b6bf6"),
    needs=Feature.FINISH_REASON,
    routes=STREAMED,
    harm=Harm.SHAPE,
)
def test_exactly_one_finish_reason_and_nothing_after_it(say: Say) -> None:
    """However a stream ends, its last choice has the finish reason, and in all before it that is null."""
    endings: dict[str, dict[str, Any]] = {
        "end token": {},
        "budget": {"max_tokens": 1},
        "stop string": {"stop": ["tw"]},
        "end token, with text held back": {"stop": ["three!"]},
    }
    for ending, options in endings.items():
        if all(map(say.offer.takes, options)):
            reply = say(*SCRIPT, **options)
            if not reply.states_finish:
                continue
            *earlier, last = [delta.finish_reason for delta in reply.deltas] or [None]
            reasons = {"earlier": [reason for reason in earlier if reason is not None], "last": last}
            assert reasons == {"earlier": [], "last": "length" if ending == "budget" else "stop"}, f"at the {ending}"


@should(report("localai", "issues/1744"), needs=Feature.OPENAI, routes=STREAMED, script_free=True)
def test_finish_reason_key_is_always_there(say: Say) -> None:
    """Each choice has the key `finish_reason`, also while its value is null."""
    choices = [choice for chunk in say(*SCRIPT).chunks for choice in chunk.json.get("choices") or ()]
    assert {"finish_reason" in choice for choice in choices} == {True}


@must(report("llama.cpp", "issues/16048"), needs=Feature.OPENAI, routes=STREAMED, harm=Harm.SHAPE, script_free=True)
def test_no_unrequested_chunk_with_empty_choices(say: Say) -> None:
    """Unless usage was asked for, every chunk has a choice, so that `choices[0]` is safe."""
    declined = [{"stream_options": {"include_usage": False}}] if say.offer.takes("stream_options") else []
    for options in ({}, *declined):
        empty = ["a usage chunk" if c.usage else "a chunk" for c in say(*SCRIPT, **options).chunks if not c.deltas]
        assert empty == [], "chunks whose `choices` is empty"


@must(OPENAI_OBJECT, needs=Feature.HTTP, routes=WHOLE, harm=Harm.SHAPE)
def test_stream_false_gives_a_whole_reply(say: Say) -> None:
    """With `stream: false` the reply is one JSON object, of type application/json."""
    reply = say(*SCRIPT, stream=False)
    assert (reply.content_type.partition(";")[0].strip().lower(), reply.text) == ("application/json", "one two three")


@observed(OPENAI_CHUNK, needs=Feature.OPENAI)
def test_wire_shape(say: Say) -> list[Any]:
    """The keys and types of each chunk of a short reply, with ids, times and other values masked."""
    return [shape(chunk.json) for chunk in say("one", " two").chunks]


def shape(value: Any, key: str = "") -> Any:
    if key == "timings":  # which of its keys appear depends on the cache
        return "<timings>"
    if isinstance(value, dict):
        return {name: shape(item, name) for name, item in sorted(value.items())}
    if isinstance(value, list):
        return [shape(item) for item in value]
    if value is None or key in ("object", "role", "content", "text", "finish_reason", "index"):
        return value
    return {str: "<string>", bool: "<boolean>"}.get(type(value), "<number>")
