"""The client for HTTP servers, in any dialect."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from sayback.exchange import Api, Reply, Request
from sayback.protocols.address import Address
from sayback.protocols.client import Offer
from sayback.protocols.dialect import Dialect
from sayback.protocols.dialects import DIALECTS, openai
from sayback.protocols.http import exchange

LLAMA_CPP_FIELDS = frozenset({"ignore_eos", "top_k", "min_p", "repeat_penalty"})


@dataclass(frozen=True)
class HttpClient:
    address: Address
    model: str
    timeout: float
    extensions: frozenset[str] = frozenset()  # fields beyond OpenAI's that this server documents
    dialect: Dialect = openai.DIALECT

    @property
    def offer(self) -> Offer:
        return Offer(self.dialect.offer.routes, self.dialect.offer.features | self.extensions)

    def speaking(self, api: Api) -> "HttpClient | None":
        for dialect in DIALECTS:
            if dialect.api is api:
                return replace(self, dialect=dialect, extensions=frozenset())
        return None

    def send(self, request: Request) -> Reply:
        post = self.dialect.write(request, self.model)
        body = json.dumps(post.fields).encode() if request.body is None else request.body
        enough = None if request.hang_up_after is None else self._after(request.hang_up_after)
        response = exchange(self.address, post.path, body, self.timeout, enough)
        reading = self.dialect.read(response, request.route)
        return Reply(
            chunks=tuple(reading.chunks),
            problem=response.problem or reading.problem,
            sent=f"POST {self.address.shown(post.path)}\n{body.decode(errors='backslashreplace')}",
            repro=self.address.curl(post.path, body),
            body=response.body,
            content_type=response.content_type,
        )

    def _after(self, count: int) -> Callable[[bytes], bool]:
        framing, seen = self.dialect.framing(), 0

        def enough(data: bytes) -> bool:
            nonlocal seen
            seen += len(framing.decode(data))
            return seen >= count

        return enough
