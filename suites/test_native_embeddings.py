"""Embeddings through an engine's own API, and through the older endpoint that it keeps for them."""

import numpy as np

from sayback import Api, Embed, Failure, Feature, Harm, Route, cases, must, should
from sayback.models.weights import Matrix
from sayback.probes import clients
from sayback.sources import LLAMA_SERVER, OLLAMA_API, OLLAMA_CLIENT, OLLAMA_SCHEMA

SUITE = "native"
OLDER = "native/older_endpoint_gives_the_golden_vector"


def expect_scale(embed: Embed, wanted: Matrix, **options: object) -> None:
    """Assert the vector of "hello world", at this very scale."""
    vectors = embed("hello world", **options).vectors
    values = np.array(vectors[0].values if vectors else ())
    if values.shape != wanted.shape or np.abs(values - wanted).max() > embed.tolerance * np.linalg.norm(wanted):
        lengths = [f"a vector of length {np.linalg.norm(each):.2f}" for each in (wanted, values)]
        raise Failure(expected=lengths[0], observed=lengths[1], harm=Harm.TEXT)


@must(OLLAMA_API, apis=Api.NATIVE, routes=Route.LEGACY_EMBEDDINGS)
def test_older_endpoint_gives_the_golden_vector(embed: Embed) -> None:
    """The older endpoint gives each text's golden vector, as it is or scaled to unit length."""
    for text in ("hello world", "the quick brown fox 42"):
        embed.expect(embed(text), embed.golden(text))


@should(OLLAMA_API, apis=Api.NATIVE, routes=Route.LEGACY_EMBEDDINGS, after=OLDER)
def test_older_endpoint_keeps_the_models_scale(embed: Embed) -> None:
    """The older endpoint does not normalise, as its reference shows, so that stored vectors stay comparable."""
    expect_scale(embed, embed.golden("hello world"))


@must(LLAMA_SERVER, apis=Api.NATIVE, optional=True)
@cases("norm", {"none": -1, "taxicab": 1, "euclidean": 2})
def test_vector_has_the_norm_that_was_asked_for(embed: Embed, norm: int) -> None:
    """`embd_normalize` chooses between the model's own scale and unit length in a norm."""
    golden = embed.golden("hello world")
    expect_scale(embed, golden if norm < 0 else golden / np.linalg.norm(golden, norm), embd_normalize=norm)


@must(OLLAMA_SCHEMA, apis=Api.NATIVE, after="embeddings/oversized_input_is_refused_or_cut")
def test_oversized_input_is_not_cut_if_that_is_forbidden(embed: Embed) -> None:
    """With `truncate` off, input beyond the context gets an error, and input that fits gets its vector."""
    embed.expect(embed("hello world", truncate=False), embed.golden("hello world"))
    if not embed.refusal(embed.tries("abcd " * 200, truncate=False)):
        raise Failure(expected="an error", observed="a vector", harm=Harm.IGNORED)


@must(OLLAMA_CLIENT, apis=Api.NATIVE, routes=(Route.EMBEDDINGS, Route.LEGACY_EMBEDDINGS), needs=Feature.JSON_LINES)
def test_official_client_reads_embeddings(embed: Embed) -> None:
    """The API's official client reads the vector that is on the wire."""
    reply = embed("hello world")
    assert clients.ollama_embeddings(reply, embed.route) == [list(vector.values) for vector in reply.vectors]
