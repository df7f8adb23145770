"""Embeddings with the user's own model. No vector is known, so each is held against the same text's other vectors."""

from collections.abc import Sequence
from itertools import combinations
from math import dist, hypot

from sayback import Embed, Failure, Feature, Harm, Reply, Usage, cases, expect_effect, must
from sayback.models.real import RealSpec
from sayback.results.vectors import flaw
from sayback.sources import OPENAI_EMBEDDINGS, report

SUITE = "any-model"
TEXTS = ("hello world", "The invoice is due on 3 March, and the bank wants it in writing.", "a cat sleeps in the sun")
DIFFER = "any-model/different_texts_give_different_vectors"
REPEATS = "any-model/vector_does_not_depend_on_earlier_requests"
LISTS = "any-model/list_gives_a_vector_for_each_text"
# Of the distance between the two nearest texts. A quantised model rounds differently in each size of batch.
NOISE = 0.15
Values = tuple[float, ...]


def alone(embed: Embed) -> list[Values]:
    return [vector.values for text in TEXTS for vector in embed(text).vectors]


def separation(own: Sequence[Values]) -> float:
    return min(dist(*pair) for pair in combinations(own, 2))


def expect_own(embed: Embed, reply: Reply, places: Sequence[int]) -> None:
    """Assert that the vectors are those that these texts gave alone."""
    own = embed.session.memo.once("vectors alone", lambda: alone(embed))
    allowed = NOISE * separation(own)

    def whose(values: Sequence[float]) -> str:
        near = (TEXTS[n] for n, each in enumerate(own) if len(each) == len(values) and dist(each, values) <= allowed)
        return next(near, "(another vector)")

    found, wanted = [whose(vector.values) for vector in reply.vectors], [TEXTS[place] for place in places]
    if found != wanted:
        raise Failure("vectors are named by the text that gave them alone", expected=wanted, observed=found)


@must(OPENAI_EMBEDDINGS, control_for=RealSpec)
def test_vector_comes_back(embed: Embed) -> None:
    """One text gives one vector of finite numbers, not all zero."""
    vectors = embed("hello world").vectors
    if len(vectors) != 1:
        raise Failure(expected="1 vector", observed=f"{len(vectors)} vectors")
    if flaw(vectors[0].values):
        raise Failure(expected="a length above zero", observed=f"a length of {hypot(*vectors[0].values)}")


@must(report("ollama", "issues/3777"), sequence=True)
def test_different_texts_give_different_vectors(embed: Embed) -> None:
    """Unrelated texts give one vector each, of the same size and clearly apart."""
    own = alone(embed)
    assert [len(values) for values in own] == [len(own[0]) if own else 1] * len(TEXTS), "the vectors' sizes"
    if separation(own) < 1e-3 * hypot(*own[0]):
        raise Failure(expected="a vector for each text", observed="the same vector for two texts")


@must(report("llama.cpp", "issues/26282"), after=DIFFER, sequence=True)
def test_vector_does_not_depend_on_earlier_requests(embed: Embed) -> None:
    """A text gives the same vector after an extension of it, after another text and after itself."""
    embed(f"{TEXTS[0]} and all who live in it")
    for place in (0, 2, 1, 1, 0):
        expect_own(embed, embed(TEXTS[place]), [place])


@must(OPENAI_EMBEDDINGS)
def test_list_gives_a_vector_for_each_text(embed: Embed) -> None:
    """A list of three texts gives three vectors, whose `index` counts from 0."""
    vectors = embed(list(TEXTS)).vectors
    assert [vector.index if embed.has(Feature.OPENAI) else n for n, vector in enumerate(vectors)] == [0, 1, 2]


@must(report("llama-cpp-python", "issues/2051"), after=(REPEATS, LISTS))
@cases("places", {"three": [2, 0, 1], "repeats": [0, 1, 0, 0, 2, 1]})
def test_batch_equals_single(embed: Embed, places: list[int]) -> None:
    """A list of texts gives each text's own vector, in order."""
    expect_own(embed, embed([TEXTS[place] for place in places]), places)


@must(report("ollama", "commit/e0ead1adee0a36f8aecf0df9747996354ee1ed8c"), optional=True, after=REPEATS)
@cases("encoding", {"base64": "base64", "float": "float"})
def test_encoding_format(embed: Embed, encoding: str) -> None:
    """encoding_format chooses between a list of numbers and base64 of the same values."""
    reply = embed(TEXTS[0], encoding_format=encoding)
    expect_effect(["base64" if vector.base64 else "float" for vector in reply.vectors], [encoding], without=["float"])
    expect_own(embed, reply, [0])


@must(report("ollama", "commit/feb18cd710dec1e4754ea56124238a11eb3cb90a"), optional=True, harm=Harm.IGNORED)
def test_dimensions_shortens_the_vector(embed: Embed) -> None:
    """dimensions=8 gives eight values, or a refusal."""
    assert [len(vector.values) for vector in embed(TEXTS[0], dimensions=8).vectors] == [8]


@must(OPENAI_EMBEDDINGS, needs=Feature.EMBEDDING_USAGE, after=LISTS, sequence=True)
def test_embedding_usage_adds_up(embed: Embed) -> None:
    """A longer text counts more tokens, a list counts the sum of its texts, and total_tokens is the same."""
    short, long, third = ((embed(text).usage or Usage()).prompt_tokens or 0 for text in TEXTS)
    if not 0 < short < long:
        raise Failure(expected="counts above zero that grow with the text", observed=[short, long])
    usage = embed(list(TEXTS)).usage or Usage()
    assert usage.prompt_tokens == short + long + third
    if embed.has(Feature.OPENAI):
        assert usage.total_tokens == usage.prompt_tokens
