"""The official openai client reads the same values as sayback does."""

from dataclasses import astuple

from sayback import Embed, Feature, Say, cases, must
from sayback.probes import clients
from sayback.sources import OPENAI_CLIENT

SUITE = "stream"


@must(OPENAI_CLIENT, needs=(Feature.HTTP, Feature.OPENAI))
@cases("usage", {"plain": False, "with-usage": True})
def test_openai_client_reads_the_reply(say: Say, usage: bool) -> None:
    """The openai client extracts the scripted text, the finish reason and the counts that are on the wire."""
    reply = say("one", "é", "\u2028", "\n\n", "😀", usage=usage)
    counts = astuple(reply.usage)[:3] if reply.usage else None
    expected = clients.Extracted("oneé\u2028\n\n😀", [reply.finish_reason], counts)
    assert clients.openai_generation(reply, say.route) == expected


@must(OPENAI_CLIENT, needs=(Feature.HTTP, Feature.OPENAI))
def test_openai_client_reads_embeddings(embed: Embed) -> None:
    """The openai client, which asks for base64 unless told otherwise, extracts the golden vector."""
    embed.expect(clients.openai_embeddings(embed, "hello world"), embed.golden("hello world"))
