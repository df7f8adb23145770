"""A seeded reranker: its scores are those of the NumPy pass, and come as /v1/rerank lays them out."""

from sayback import Harm, Rerank, cases, expect_effect, must, should
from sayback.sources import LLAMA_SERVER

OPT_IN = True
QUERY = "red fox"
DOCUMENTS = ["a", "the quick brown fox", "42", "lazy dogs sleep all day long", "zzz zzz"]
SCORED, ORDERED = "rerank/score_is_the_models", "rerank/best_comes_first"


@must(LLAMA_SERVER, edition=2)
def test_score_is_the_models(rerank: Rerank) -> None:
    """One document gets the score of the NumPy pass."""
    rerank.expect(rerank(QUERY, DOCUMENTS[:1]), QUERY, DOCUMENTS[:1])


@must(LLAMA_SERVER, after=SCORED, edition=2)
@cases(
    "documents",
    {
        "several": DOCUMENTS,
        "repeated": [*DOCUMENTS[:2], *DOCUMENTS[:2]],
        "many": [f"page {number * 37}" for number in range(40)],
        "long": ["abcdefghij " * 40, "a"],
    },
)
def test_each_document_has_its_own_score(rerank: Rerank, documents: list[str]) -> None:
    """Each document of a list has one result, with its place in the list as the index, and with its own score."""
    rerank.expect(rerank(QUERY, documents), QUERY, documents)


@should(LLAMA_SERVER, after=SCORED, harm=Harm.SHAPE, edition=2)
def test_best_comes_first(rerank: Rerank) -> None:
    """Results come in the order of their scores, the highest first."""
    assert [result.index for result in rerank(QUERY, DOCUMENTS).vectors] == rerank.ranking(QUERY, DOCUMENTS)


@should(LLAMA_SERVER, after=ORDERED, optional=True, edition=2)
@cases("count", {"one": 1, "three": 3, "more-than-there-are": 9})
def test_top_n_keeps_the_best(rerank: Rerank, count: int) -> None:
    """With `top_n`, just that many of the best results come, under their documents' own indexes."""
    ranking = rerank.ranking(QUERY, DOCUMENTS)
    indexes = [result.index for result in rerank(QUERY, DOCUMENTS, top_n=count).vectors]
    expect_effect(indexes, ranking[:count], without=ranking)


@should(LLAMA_SERVER, after=SCORED, harm=Harm.SHAPE, edition=2)
@cases("options", {"all": {}, "top-one": {"top_n": 1}})
def test_usage_counts_every_pair(rerank: Rerank, options: dict[str, int]) -> None:
    """`total_tokens` counts the query with each document, whether or not its result is sent."""
    usage = rerank(QUERY, DOCUMENTS, **options).usage
    assert (usage and usage.total_tokens) == sum(len(rerank.reranker.pair(QUERY, each)) for each in DOCUMENTS)
