"""The client for HTTP servers, in any dialect."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from sayback.exchange import Api, Problem, Reply, Request
from sayback.features import Feature
from sayback.protocols import sse
from sayback.protocols.address import Address
from sayback.protocols.client import Offer, minimal_request
from sayback.protocols.dialect import Dialect, Response
from sayback.protocols.dialects import dialects_of, openai
from sayback.protocols.http import KeptConnection, TurnedAway, exchange
from sayback.protocols.reading import LineDecoder
from sayback.protocols.writing import merged

LLAMA_CPP_FIELDS = frozenset({"ignore_eos", "top_k", "min_p", "repeat_penalty"})


@dataclass(frozen=True)
class HttpClient:
    address: Address
    model: str
    timeout: float
    extensions: frozenset[str] = frozenset()  # fields beyond OpenAI's that this server documents
    dialect: Dialect = openai.DIALECT
    connection: KeptConnection | None = None
    native: Callable[[], Dialect | None] | None = None  # finds the server's own dialect, when that is first needed

    @property
    def offer(self) -> Offer:
        return replace(self.dialect.offer, features=self.dialect.offer.features | self.extensions)

    def speaking(self, api: Api) -> "HttpClient | None":
        dialect = (self.native and self.native()) if api is Api.NATIVE else self._version_of(api)
        return self.in_dialect(dialect) if dialect else None

    def in_dialect(self, dialect: Dialect) -> "HttpClient":
        address = self.address.root if dialect.at_root else self.address
        address = address.with_headers(dialect.headers, dialect.key_header)
        return replace(self, address=address, dialect=dialect, extensions=frozenset())

    @contextmanager
    def on_one_connection(self) -> Iterator["HttpClient"]:
        """A client whose requests share a connection, as far as the server keeps it open."""
        with closing(KeptConnection(self.address)) as connection:
            yield replace(self, connection=connection)

    def send(self, request: Request) -> Reply:
        """Raises `TurnedAway` if the path is closed to this client."""
        path, body = self._written(request)
        enough = None if request.hang_up_after is None else self._after(request.hang_up_after)
        try:
            response = exchange(self.address, path, body, self.timeout, enough, self.connection)
        except TurnedAway as error:
            problem = self.dialect.read(error.response, request.route).problem
            refusal = Problem("refusal", problem.message if problem else "forbidden", error.response.status)
            error.reply = self._reply(path, body, error.response, Reply(problem=refusal))
            if error.response.status == 403 and self._admits(minimal_request(request.route.whole)):
                return error.reply  # a firewall may forbid one request, with a page of its own
            raise
        return self._reply(path, body, response, self.dialect.read(response, request.route))

    def _version_of(self, api: Api) -> Dialect:
        """The usual one, unless the user's own headers name another."""
        versions = dialects_of(api)
        named = [each for each in versions if each.headers.items() <= set(self.address.headers)]
        return (named or versions)[0]

    def _written(self, request: Request) -> tuple[str, bytes | None]:
        post = self.dialect.write(request, self.model)
        if request.body is not None or post.fields is None:
            return post.path, request.body
        fields = post.fields if isinstance(post.fields, list) else merged(post.fields, request.extra)
        return post.path, json.dumps(fields).encode()

    def _admits(self, request: Request) -> bool:
        try:
            exchange(self.address, *self._written(request), self.timeout)
        except TurnedAway:
            return False
        return True

    def _reply(self, path: str, body: bytes | None, response: Response, read: Reply) -> Reply:
        url = self.address.shown(path)
        return Reply(
            chunks=read.chunks,
            problem=response.problem or read.problem,
            sent=f"GET {url}" if body is None else f"POST {url}\n{body.decode(errors='backslashreplace')}",
            repro=self._repro(self.address.curl(path, body)),
            body=response.body,
            content_type=response.content_type,
        )

    def _repro(self, command: str) -> str:
        """On a kept connection the earlier requests come first, in the same curl, which keeps its connection too."""
        if not self.connection or not command.startswith("curl "):
            return command
        self.connection.commands.append(command.removeprefix("curl "))
        return "curl " + " --next ".join(self.connection.commands)

    def _after(self, count: int) -> Callable[[bytes], bool]:
        decoder = LineDecoder() if Feature.JSON_LINES in self.offer.features else sse.Decoder()
        seen = 0

        def enough(data: bytes) -> bool:
            nonlocal seen
            seen += len(decoder.decode(data))
            return seen >= count

        return enough
