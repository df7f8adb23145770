"""OpenAI's errors, and its reply as history. The suite `stream` holds the rest of its contract."""

from sayback.exchange import Reply, Verbatim
from sayback.protocols.contracts.common import Contract, part, parts

ERROR = {"error": {"message": str, "type": str}}


def as_history(reply: Reply) -> list[Verbatim]:
    return [Verbatim(part(choice, "message")) for choice in parts(reply.chunks[0].json, "choices")[:1]]


CONTRACT = Contract(error=ERROR, as_history=as_history)
