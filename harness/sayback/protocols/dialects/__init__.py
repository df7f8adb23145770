"""The HTTP APIs, one file each."""

from sayback.exchange import Api
from sayback.protocols.dialect import Dialect
from sayback.protocols.dialects import llama_server, messages, ollama, openai, responses

DIALECTS: tuple[Dialect, ...] = (
    openai.DIALECT,
    messages.DIALECT,
    messages.NEWER,
    responses.DIALECT,
    llama_server.DIALECT,
    ollama.DIALECT,
)


def dialects_of(api: Api) -> list[Dialect]:
    """Its versions, with the usual one first; or for `native`, which is another API on each engine, all of those."""
    return [dialect for dialect in DIALECTS if dialect.api is api]
