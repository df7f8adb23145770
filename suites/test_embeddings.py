"""Embeddings, element by element against vectors that NumPy computed with no engine involved."""

from typing import Any

import numpy as np

from sayback import (
    Embed,
    Failure,
    Feature,
    Harm,
    Reply,
    Request,
    Unsupported,
    Usage,
    cases,
    expect_effect,
    must,
    observed,
    should,
)
from sayback.exchange import Vector
from sayback.models.golden import TEXTS
from sayback.models.weights import Matrix
from sayback.sources import HTTP_STATUS, OPENAI_EMBEDDINGS, report

from .test_control import ENCODER_MODELS

THREE = ["hello world", "a", "the quick brown fox 42"]
LISTS = "embeddings/list_gives_a_vector_for_each_text"
COUNTED = "embeddings/usage_counts_the_input"
MANY = [str(number) for number in range(70)]  # more than a gateway's usual batch


@must(report("ollama", "issues/3777"))
@cases("text", TEXTS)
def test_golden_vector(embed: Embed, text: str) -> None:
    """Each text gives its golden vector, as it is or scaled to unit length."""
    embed.expect(embed(text), embed.golden(text))


def matches_in_half_precision(vector: Vector, golden: Matrix) -> bool:
    """Flash attention may add up in half precision, which over 500 tokens moves an element by about 1e-3."""
    length = float(np.linalg.norm(vector.values))
    if len(vector.values) != len(golden) or not 0 < length < np.inf:
        return False
    return bool(np.abs(np.array(vector.values) / length - golden / np.linalg.norm(golden)).max() < 3e-3)


@must(report("ollama", "issues/14121"), models=ENCODER_MODELS[1:])
def test_long_text_with_every_pooling(embed: Embed) -> None:
    """A text that nearly fills the context gives its golden vector, to half precision, with each pooling."""
    reply, golden = embed(TEXTS["full-context"]), embed.golden(TEXTS["full-context"])
    if not (len(reply.vectors) == 1 and matches_in_half_precision(reply.vectors[0], golden)):
        embed.expect(reply, golden)


@must(report("ollama", "issues/13942"), models=("encoder", "encoder-nomic"))
@cases("text", {"upper-case": "Hello WORLD", "accents": "héllo wörld", "white-space": "  hello\t\n world\r\n"})
def test_text_is_normalised(embed: Embed, text: str) -> None:
    """An uncased model gives the same vector whatever the case, the accents and the white space."""
    embed.expect(embed(text), embed.golden("hello world"))


@must(OPENAI_EMBEDDINGS)
@cases("text", {"number": "42", "json": '["a", "b"]', "two-lines": "hello\n\nworld", "emoji": "a 😀 b"})
def test_any_string_is_one_text(embed: Embed, text: str) -> None:
    """A string is embedded as one text, whatever it looks like."""
    embed.expect(embed(text), embed.golden(text))


def only_vector(reply: Reply) -> Vector:
    if len(reply.vectors) != 1:
        raise Failure(expected="1 vector", observed=f"{len(reply.vectors)} vectors", harm=Harm.SHAPE)
    return reply.vectors[0]


def unit_length(vector: Vector) -> bool:
    return bool(abs(np.linalg.norm(vector.values) - 1) < 1e-3)


def require_effect(vector: Vector, options: dict[str, Any]) -> None:
    """An option that the target ignores shows nothing more. Its own check reports that."""
    if options.get("encoding_format") == "base64" and not vector.base64:
        raise Unsupported("the target ignores encoding_format")
    if len(vector.values) > options.get("dimensions", len(vector.values)):
        raise Unsupported("the target ignores dimensions")


def assert_usual_scale(embed: Embed, reply: Reply) -> None:
    usual = {unit_length(vector) for vector in embed("hello world").vectors}
    if (scales := {unit_length(vector) for vector in reply.vectors}) != usual:
        raise Failure(
            "whether the vectors have unit length", expected=usual, observed=scales, harm=Harm.TEXT, reply=reply
        )


@must(report("ollama", "issues/8094"), optional=True, revision=2, edition=2)
@cases("text, options", {"long": (TEXTS["cjk-long"], {}), "base64": ("a", {"encoding_format": "base64"})})
def test_scale_is_always_the_same(embed: Embed, text: str, options: dict[str, Any]) -> None:
    """Vectors are normalised always or never."""
    reply = embed(text, **options)
    require_effect(only_vector(reply), options)
    assert_usual_scale(embed, reply)


@must(report("ollama", "issues/8094"), after=LISTS)
def test_scale_is_the_same_in_a_batch(embed: Embed) -> None:
    """The vectors of a list are normalised if, and only if, that of a single text is."""
    assert_usual_scale(embed, embed(THREE))


@should(report("ollama", "issues/3777"), harm=Harm.TEXT)
def test_values_are_not_rounded(embed: Embed) -> None:
    """A vector from a float32 model is not rounded to five decimals or to half precision."""
    values = np.array(only_vector(embed("hello world")).values)
    coarser = {"five decimals": values.round(5), "half precision": values.astype(np.float16)}
    assert [name for name, rounded in coarser.items() if np.allclose(values, rounded, 0, 2e-7)] == [], "rounded to"


@observed(report("llama.cpp", "issues/17203"), script_free=True)
def test_vectors_have_unit_length(embed: Embed) -> bool:
    """Whether vectors are normalised."""
    return unit_length(only_vector(embed("hello world")))


@must(report("llama.cpp", "issues/26282"), models=("encoder", "encoder-last"), sequence=True)
def test_vector_does_not_depend_on_earlier_requests(embed: Embed) -> None:
    """A text gives the same vector after an extension of it, a prefix of it, itself, and one that ends otherwise."""
    alike = [f"{'hello world ' * 12}{end}" for end in ("the cafe", "a b c d!")]
    for text in ("hello world the", "hello world", "hello", "hello world", "hello world", *alike):
        embed.expect(embed(text), embed.golden(text))


@must(report("llama.cpp", "issues/5655"), needs=Feature.CONCURRENT)
def test_parallel_requests_get_their_own_vectors(embed: Embed) -> None:
    """Requests made at once each get the vector of their own text."""
    texts = [f"{number} {'hello ' * number}" for number in range(6)]
    replies = embed.together([Request(embed.route, {"input": text}) for text in texts])
    for text, reply in zip(texts, replies, strict=True):
        embed.expect(embed.accepted(reply), embed.golden(text))


@must(report("llama-cpp-python", "issues/2051"))
def test_list_gives_a_vector_for_each_text(embed: Embed) -> None:
    """A list of three texts gives three vectors."""
    assert len(embed(THREE).vectors) == len(THREE)


@must(report("llama-cpp-python", "issues/2051"), models=("encoder", "encoder-cls", "encoder-last"), after=LISTS)
@cases("texts", {"one": THREE[:1], "three": THREE, "repeats": ["a", "hello world", "a", "a"]})
def test_batch_equals_single(embed: Embed, texts: list[str]) -> None:
    """A list of texts gives each text's own vector, in order."""
    embed.expect(embed(texts), *map(embed.golden, texts))


@must(OPENAI_EMBEDDINGS, after=LISTS)
@cases("count, letters", {"many-texts": (300, 2), "many-tokens": (24, 120)})
def test_batch_larger_than_the_engines_own(embed: Embed, count: int, letters: int) -> None:
    """A list with more texts or tokens than one decode takes still gives each text's own vector, in order."""
    texts = [f"{number} {'xy ' * (letters // 2)}" for number in range(count)]
    embed.expect(embed(texts), *map(embed.golden, texts))


@must(OPENAI_EMBEDDINGS, needs=Feature.OPENAI, after=LISTS, harm=Harm.SHAPE)
def test_list_and_items_are_labelled(embed: Embed) -> None:
    """The reply is a `list` that names the model, of `embedding` objects whose `index` counts from 0."""
    listing = embed(MANY).chunks[0].json
    labels = {
        "object": listing.get("object"),
        "names the model": bool(listing.get("model")),
        "items": sorted({str(item.get("object")) for item in listing["data"]}),
        "wrong indexes": [item.get("index") for at, item in enumerate(listing["data"]) if item.get("index") != at][:5],
    }
    assert labels == {"object": "list", "names the model": True, "items": ["embedding"], "wrong indexes": []}


@must(report("langchain-ai/langchain", "issues/27448"), optional=True)
@cases("nested", {"one-list": False, "list-of-lists": True})
def test_token_ids_as_input(embed: Embed, nested: bool) -> str:
    """Token ids give the vector of those ids, with or without a further CLS and SEP around them."""
    inputs = [embed.encoder.wordpiece.encode(text) for text in (THREE if nested else THREE[:1])]
    reply = embed(inputs if nested else inputs[0])
    wrapped = [embed.encoder.embed([ids[0], *ids, ids[-1]]) for ids in inputs]
    adds_specials = bool(reply.vectors) and embed.matches(reply.vectors[0], wrapped[0])
    embed.expect(reply, *(wrapped if adds_specials else map(embed.encoder.embed, inputs)))
    return "CLS and SEP are added" if adds_specials else "the ids as they are"


@must(report("ollama", "commit/e0ead1adee0a36f8aecf0df9747996354ee1ed8c"), optional=True)
@cases("encoding", {"base64": "base64", "float": "float"})
def test_encoding_format(embed: Embed, encoding: str) -> None:
    """encoding_format chooses between a list of numbers and base64 of little-endian float32 values."""
    reply = embed("hello world", encoding_format=encoding)
    expect_effect(["base64" if vector.base64 else "float" for vector in reply.vectors], [encoding], without=["float"])
    embed.expect(reply, embed.golden("hello world"))


@must(report("ollama", "commit/feb18cd710dec1e4754ea56124238a11eb3cb90a"), optional=True)
def test_dimensions_shortens_the_vector(embed: Embed) -> str:
    """dimensions=8 gives the first eight values, as they are or scaled to unit length, or a refusal."""
    reply = embed("hello world", dimensions=8)
    embed.expect(reply, embed.golden("hello world")[:8])
    return "of unit length" if unit_length(reply.vectors[0]) else "as they are"


@must(OPENAI_EMBEDDINGS, optional=True, after="embeddings/dimensions_shortens_the_vector", revision=2, edition=2)
def test_dimensions_applies_to_base64(embed: Embed) -> None:
    """dimensions also shortens a vector that comes as base64, which is how the openai client asks for it."""
    require_effect(only_vector(embed("hello world", encoding_format="base64")), {"encoding_format": "base64"})
    reply = embed.insisting("hello world", dimensions=12, encoding_format="base64")
    embed.expect(reply, embed.golden("hello world")[:12])
    expect_effect([vector.base64 for vector in reply.vectors], [True], without=[False])


@must(OPENAI_EMBEDDINGS, optional=True, after=LISTS, revision=2, edition=2)
@cases("options", {"base64": {"encoding_format": "base64"}, "dimensions": {"dimensions": 8}})
def test_options_apply_to_every_vector(embed: Embed, options: dict[str, Any]) -> None:
    """encoding_format and dimensions do to each text of a list what they do to one text."""
    single = only_vector(embed(THREE[0], **options))
    require_effect(single, options)
    reply = embed.insisting(THREE, **options)
    assert [vector.base64 for vector in reply.vectors] == [single.base64] * len(THREE), "which vectors are base64"
    embed.expect(reply, *(embed.golden(text)[: len(single.values)] for text in THREE))


def assert_counted(embed: Embed, reply: Reply, texts: list[str]) -> None:
    count, usage = sum(len(embed.encoder.wordpiece.encode(text)) for text in texts), reply.usage or Usage()
    assert usage.prompt_tokens in (count, count - 2 * len(texts))
    if embed.has(Feature.OPENAI):
        assert usage.total_tokens == usage.prompt_tokens


@must(OPENAI_EMBEDDINGS, needs=Feature.EMBEDDING_USAGE)
def test_usage_counts_the_input(embed: Embed) -> None:
    """prompt_tokens counts the input's tokens, with or without CLS and SEP, and total_tokens is the same."""
    assert_counted(embed, embed("hello world"), ["hello world"])


@must(OPENAI_EMBEDDINGS, after=COUNTED)
def test_usage_counts_cjk_text(embed: Embed) -> None:
    """The count for a long CJK text is that of its tokens, not an estimate from its length."""
    text = "人生的意义" * 60
    assert_counted(embed, embed(text), [text])


@must(OPENAI_EMBEDDINGS, after=(COUNTED, LISTS))
@cases("texts", {"repeats": THREE * 2, "many": MANY})
def test_usage_counts_every_text(embed: Embed, texts: list[str]) -> None:
    """The count for a list is the sum over its texts."""
    assert_counted(embed, embed(texts), texts)


@observed(OPENAI_EMBEDDINGS, needs=Feature.EMBEDDING_USAGE)
def test_usage_counts_special_tokens(embed: Embed) -> bool:
    """Whether prompt_tokens includes CLS and SEP."""
    return (embed("hello world").usage or Usage()).prompt_tokens == 4


@should(HTTP_STATUS, needs=Feature.HTTP, harm=Harm.SHAPE)
@cases("fields", {"missing": {}, "null": {"input": None}, "number": {"input": 1.5}})
def test_missing_input_is_refused(embed: Embed, fields: dict[str, Any]) -> None:
    """A request with no usable input gets a 4xx with an error object."""
    problem = embed.attempt(Request(embed.route, fields)).problem
    assert (f"{problem.kind} {(problem.status or 0) // 100}xx" if problem else "accepted") == "refusal 4xx"


def refused_or_embedded(embed: Embed, text: str | list[str]) -> object:
    reply = embed.tries(text)
    if reply.problem and reply.problem.kind == "refusal":
        return reply.problem.status or "refused"
    embed.expect(embed.accepted(reply), *map(embed.golden, text if isinstance(text, list) else [text]))
    return "embedded"


@must(OPENAI_EMBEDDINGS)
@cases("text", {"string": "", "list": []})
def test_empty_input_is_refused_or_embedded(embed: Embed, text: Any) -> object:
    """Empty input gets an error object, or gives the empty text's vector, or no vector for an empty list."""
    return refused_or_embedded(embed, text)


@must(OPENAI_EMBEDDINGS, after=LISTS)
def test_empty_text_keeps_its_place(embed: Embed) -> object:
    """A list with an empty text in it gets an error object, or gives every text's vector in its place."""
    return refused_or_embedded(embed, ["a", "", "hello world"])


@should(HTTP_STATUS, needs=Feature.HTTP, edition=2)
@cases("text", {"string": "", "list": []})
def test_empty_input_is_no_server_error(embed: Embed, text: Any) -> None:
    """Empty input, which the reference forbids, is served or gets a 4xx, and no 5xx."""
    embed.refusal(embed.tries(text))
