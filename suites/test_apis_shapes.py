"""The keys and types of what each API sends. In a gate, a field that is lost or changes its type is a regression."""

from collections.abc import Iterable

from sayback import OTHER_APIS, Api, Embed, Feature, Reply, Route, Say, observed
from sayback.probes.contract import shape_of
from sayback.probes.tools import GET, KEY
from sayback.protocols.client import minimal_request
from sayback.sources import LLAMA_SERVER, OLLAMA_SCHEMA, OPENAI_MODELS, RESPONSES_OBJECT

SUITE = "apis"


def shape(*replies: Reply) -> object:
    """Named events are kept apart."""
    by_name: dict[str, list[object]] = {}
    for chunk in (chunk for reply in replies for chunk in reply.chunks):
        by_name.setdefault(chunk.event, []).append(chunk.json)
    shapes = {name: shape_of(by_name[name]) for name in sorted(by_name)}
    return shapes[""] if list(shapes) == [""] else shapes


@observed(RESPONSES_OBJECT, apis=OTHER_APIS, fields=True)
def test_shape_of_a_reply(say: Say) -> object:
    """The keys and types of a reply with text; in a chat, with reasoning and a call too."""
    replies = [say("one", " two")]
    if say.route.chat:
        replies.append(say.tries(*say.thinking("one"), *say.call("get", KEY), tools=[GET]))
    return shape(*replies)


@observed(OLLAMA_SCHEMA, apis=Api.NATIVE, routes=(Route.EMBEDDINGS, Route.LEGACY_EMBEDDINGS), fields=True)
def test_shape_of_an_embedding(embed: Embed) -> object:
    """The keys and types of the reply with a vector."""
    return shape(embed("hello world"))


@observed(LLAMA_SERVER, apis=Api.NATIVE, routes=Route.MODEL_INFO, fields=True)
def test_shape_of_the_models_description(say: Say) -> object:
    """The keys and types of what the server tells of the model."""
    return shape(say.send(minimal_request(say.route)))


@observed(OPENAI_MODELS, routes=Route.MODEL_LIST, needs=Feature.HTTP, edition=2, fields=True)
def test_shape_of_the_list_of_models(say: Say) -> object:
    """The keys and types of the list of models, with the echo model's entry."""

    def own(entries: Iterable[object]) -> list[object]:
        return [entry for entry in entries if say.model.name in str(entry)] or list(entries)

    listing = say.send(minimal_request(say.route)).chunks[0].json
    return shape_of([{key: own(value) if isinstance(value, list) else value for key, value in listing.items()}])
