"""The official openai client as a second reader. It is fed the bytes that sayback's bounded client received."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from sayback.driver.embed import Embed
from sayback.errors import Declined, Failure, Harm, SaybackError
from sayback.exchange import Chunk, Reply, Route, Vector


@dataclass(frozen=True)
class Extracted:
    text: str
    finish_reasons: list[str | None]
    usage: tuple[int | None, ...] | None


def preload() -> None:
    """Import the client before forks would each do so: it takes a second and 30 MB."""
    with suppress(ImportError):
        import_module("openai.resources")


def generation(reply: Reply, route: Route) -> Extracted:
    with _client(lambda _: reply) as client:
        if route.chat:
            answer = client.chat.completions.create(model="", messages=[], stream=route.streamed)
        else:
            answer = client.completions.create(model="", prompt="", stream=route.streamed)
        chunks = list(answer) if route.streamed else [answer]
        choices = [choice for chunk in chunks for choice in chunk.choices or ()]
        texts = [(c.delta if route.streamed else c.message).content if route.chat else c.text for c in choices]
        counts = [(u.prompt_tokens, u.completion_tokens, u.total_tokens) for chunk in chunks if (u := chunk.usage)]
        reasons = [choice.finish_reason for choice in choices if choice.finish_reason][-1:] or [None]
        return Extracted("".join(filter(None, texts)), reasons, counts[-1] if counts else None)


def embeddings(embed: Embed, text: str) -> Reply:
    """The client chooses the encoding, so its own request goes to the target."""
    with _client(lambda fields: embed(text, encoding_format=fields.get("encoding_format", "float"))) as client:
        data = client.embeddings.create(model="", input=text).data
        return Reply((Chunk(b"", vectors=tuple(Vector(tuple(map(float, item.embedding))) for item in data)),))


@contextmanager
def _client(answer: Callable[[dict[str, Any]], Reply]) -> Iterator[Any]:
    try:
        import openai
    except ImportError:
        raise Declined("the openai package is not installed", "The extra `openai` has it.") from None
    # Releases of the client differ in which HTTP library they are built on.
    http = sys.modules[openai.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0]]

    def respond(request: Any) -> Any:
        reply = answer(json.loads(request.content))
        return http.Response(200, content=reply.body, headers={"content-type": reply.content_type})

    transport = http.Client(transport=http.MockTransport(respond), trust_env=False)
    try:
        with openai.OpenAI(
            api_key="none", base_url="http://replay.invalid", http_client=transport, max_retries=0
        ) as client:
            yield client
    except (Failure, SaybackError):
        raise
    except Exception as error:
        if isinstance(error.__cause__, Failure | SaybackError):
            raise error.__cause__ from None
        raised = f"{type(error).__name__}: {error}"
        raise Failure(expected="the client reads it", observed=raised, harm=Harm.SERVER_ERROR) from None
