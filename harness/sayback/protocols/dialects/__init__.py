"""The HTTP APIs, one file each."""

from sayback.exchange import Api
from sayback.protocols.dialect import Dialect
from sayback.protocols.dialects import llama_server, messages, ollama, openai, responses

DIALECTS: tuple[Dialect, ...] = (
    openai.DIALECT,
    messages.DIALECT,
    responses.DIALECT,
    llama_server.DIALECT,
    ollama.DIALECT,
)


def dialects_of(api: Api) -> list[Dialect]:
    """One, but for `native`, which is another API on each engine."""
    return [dialect for dialect in DIALECTS if dialect.api is api]
