"""The official openai client as a second reader."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sayback.driver import replay
from sayback.driver.embed import Embed
from sayback.driver.tools import json_value
from sayback.errors import Declined
from sayback.exchange import Chunk, Reply, Route, Vector


@dataclass(frozen=True)
class Extracted:
    text: str
    finish_reasons: list[str | None]
    usage: tuple[int | None, ...] | None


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


def response(reply: Reply, route: Route) -> replay.Message:
    """Of the Responses API. A stream goes through the client's helper, which accumulates it."""
    with _client(lambda _: reply) as client:
        if not hasattr(client, "responses"):
            raise Declined("this release of the openai package has no Responses API")
        if route.streamed:
            with client.responses.stream(model="", input="") as stream:
                # `get_final_response` knows only of response.completed.
                last = list(stream)[-1]
                answer = last.response if last.type == "response.incomplete" else stream.get_final_response()
        else:
            answer = client.responses.create(model="", input="")
        thoughts = [
            getattr(item, "content", None) or item.summary for item in answer.output if item.type == "reasoning"
        ]
        return replay.Message(
            text=answer.output_text,
            reasoning="".join(part.text for parts in thoughts for part in parts),
            calls=[(item.name, json_value(item.arguments)) for item in answer.output if item.type == "function_call"],
            counts=answer.usage and (answer.usage.input_tokens, answer.usage.output_tokens),
        )


@contextmanager
def _client(answer: replay.Answer) -> Iterator[Any]:
    openai = replay.package("openai")
    http = replay.library_of(openai.DefaultHttpxClient)
    connection = http.Client(transport=replay.transport(http, answer), trust_env=False)
    with (
        replay.judged(),
        openai.OpenAI(api_key="none", base_url=replay.NOWHERE, http_client=connection, max_retries=0) as client,
    ):
        yield client
