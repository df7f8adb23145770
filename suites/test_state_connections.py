"""Requests on a connection that is kept open, as every client with a pool sends them.

A server may close a connection after any reply, with or without saying so. Each check says whether it kept one.
"""

from sayback import WHOLE, Embed, Feature, Harm, Request, Say, expect, must
from sayback.probes.probe import Probe
from sayback.sources import HTTP_PERSISTENCE

SUITE = "state"
SERVED = "state/kept_connection_serves_each_request"


def habit(probe: Probe) -> str:
    return "keeps the connection" if probe.reuses else "closes each connection"


@must(HTTP_PERSISTENCE, needs=Feature.HTTP, harm=Harm.TEXT, edition=2)
def test_kept_connection_serves_each_request(say: Say) -> str:
    """Requests that follow one another on one connection each get their own whole reply."""
    with say.on_one_connection() as kept:
        expect(kept.on(say.route.whole)(*"abc"), "abc")  # some servers close a connection after every stream
        for text in ("def", "ghi", "jkl"):
            expect(kept(*text), text)
        return habit(kept)


@must(HTTP_PERSISTENCE, needs=Feature.HTTP, routes=WHOLE, after=SERVED, harm=Harm.TEXT, edition=2)
def test_kept_connection_outlives_a_bad_request(say: Say) -> str:
    """After a request that is not JSON, the next one on the same connection gets its own whole reply."""
    with say.on_one_connection() as kept:
        expect(kept(*"abc"), "abc")
        kept.attempt(Request(say.route, {}, b'{"model": "echo", "prompt": '))
        expect(kept(*"def"), "def")
        return habit(kept)


@must(HTTP_PERSISTENCE, needs=Feature.HTTP, harm=Harm.TEXT, edition=2)
def test_kept_connection_gives_each_text_its_vector(embed: Embed) -> str:
    """Texts that follow one another on one connection each get their own vector."""
    with embed.on_one_connection() as kept:
        for text in ("hello world", "hello", "world"):
            embed.expect(kept(text), embed.golden(text))
        return habit(kept)
