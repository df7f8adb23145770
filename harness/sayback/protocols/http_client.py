"""The client for HTTP servers, in any dialect."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from sayback.exchange import Api, Problem, Reply, Request, Route
from sayback.protocols.address import Address
from sayback.protocols.client import Offer
from sayback.protocols.dialect import Dialect, Reading
from sayback.protocols.dialects import DIALECTS, openai
from sayback.protocols.http import Forbidden, KeptConnection, exchange

LLAMA_CPP_FIELDS = frozenset({"ignore_eos", "top_k", "min_p", "repeat_penalty"})


@dataclass(frozen=True)
class HttpClient:
    address: Address
    model: str
    timeout: float
    extensions: frozenset[str] = frozenset()  # fields beyond OpenAI's that this server documents
    dialect: Dialect = openai.DIALECT
    connection: KeptConnection | None = None

    @property
    def offer(self) -> Offer:
        return Offer(self.dialect.offer.routes, self.dialect.offer.features | self.extensions)

    def speaking(self, api: Api) -> "HttpClient | None":
        for dialect in DIALECTS:
            if dialect.api is api:
                return replace(self, dialect=dialect, extensions=frozenset())
        return None

    @contextmanager
    def on_one_connection(self) -> Iterator["HttpClient"]:
        """A client whose requests share a connection, as far as the server keeps it open."""
        with closing(KeptConnection(self.address)) as connection:
            yield replace(self, connection=connection)

    def send(self, request: Request) -> Reply:
        post = self.dialect.write(request, self.model)
        body = json.dumps(post.fields).encode() if request.body is None else request.body
        enough = None if request.hang_up_after is None else self._after(request.hang_up_after)
        try:
            response = exchange(self.address, post.path, body, self.timeout, enough, self.connection)
            reading = self.dialect.read(response, request.route)
        except Forbidden as error:
            response, reading = error.response, self._refusal(error, request.route)
        return Reply(
            chunks=tuple(reading.chunks),
            problem=response.problem or reading.problem,
            sent=f"POST {self.address.shown(post.path)}\n{body.decode(errors='backslashreplace')}",
            repro=self._repro(self.address.curl(post.path, body)),
            body=response.body,
            content_type=response.content_type,
        )

    def _repro(self, command: str) -> str:
        """On a kept connection the earlier requests come first, in the same curl, which keeps its connection too."""
        if not self.connection or not command.startswith("curl "):
            return command
        self.connection.commands.append(command.removeprefix("curl "))
        return "curl " + " --next ".join(self.connection.commands)

    def _refusal(self, forbidden: Forbidden, route: Route) -> Reading:
        """A firewall may forbid one request, with a page of its own. Raises if the plainest is forbidden too."""
        post = self.dialect.write(_plainest(route.whole), self.model)
        exchange(self.address, post.path, json.dumps(post.fields).encode(), self.timeout)
        problem = self.dialect.read(forbidden.response, route).problem
        return Reading(problem=Problem("refusal", problem.message if problem else "forbidden", 403))

    def _after(self, count: int) -> Callable[[bytes], bool]:
        framing, seen = self.dialect.framing(), 0

        def enough(data: bytes) -> bool:
            nonlocal seen
            seen += len(framing.decode(data))
            return seen >= count

        return enough


def _plainest(route: Route) -> Request:
    if route is Route.EMBEDDINGS:
        return Request(route, {"input": "hello"})
    text = {"messages": [{"role": "user", "content": "hello"}]} if route.chat else {"prompt": "hello"}
    return Request(route, {**text, "max_tokens": 1})
