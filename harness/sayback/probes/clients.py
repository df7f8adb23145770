"""The official clients as second readers. Each is fed the bytes that sayback's own bounded client received."""

import json
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import httpx

from sayback.errors import CLIENT_READS, Declined, Failure, Harm, SaybackError
from sayback.exchange import Api, Chunk, Reply, Route, Vector
from sayback.probes.embed import Embed
from sayback.probes.tools import calls_in, json_value

Answer = Callable[[dict[str, Any]], Reply]  # takes the fields of the client's own request
_NOWHERE = "http://replay.invalid"
_MODULES = {Api.OPENAI: "openai.resources", Api.RESPONSES: "openai.resources.responses", Api.MESSAGES: "anthropic"}


@dataclass(frozen=True)
class ClientMessage:
    """What a client makes of a reply."""

    text: str
    reasoning: str
    calls: list[tuple[str, object]]
    counts: tuple[int | None, int | None] | None  # the prompt's tokens and the reply's

    @classmethod
    def of(cls, reply: Reply) -> "ClientMessage":
        counts = (reply.usage.prompt_tokens, reply.usage.completion_tokens) if reply.usage else None
        return cls(reply.text, reply.choice.reasoning, calls_in(reply), counts)


def preload(apis: Sequence[Api]) -> None:
    """Import the clients before forks would each do so: one takes a second and 30 MB."""
    for api in apis or [Api.OPENAI]:
        with suppress(ImportError):
            if api in _MODULES:
                import_module(_MODULES[api])


def _package(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise Declined(f"the {name} package is not installed", f"The extra `{name}` has it.") from None


def _transport(http: Any, answer: Answer) -> Any:
    def respond(request: Any) -> Any:
        reply = answer(json.loads(request.content))
        return http.Response(200, content=reply.body, headers={"content-type": reply.content_type})

    return http.MockTransport(respond)


@contextmanager
def judged() -> Iterator[None]:
    """Whatever a client raises on the bytes fails the check."""
    try:
        yield
    except (Failure, SaybackError):
        raise
    except Exception as error:
        if isinstance(error.__cause__, Failure | SaybackError):
            raise error.__cause__ from None
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raised = f"{type(error).__name__}: {str(error) or f'`{frame.line}` in {frame.name}'}"
        raise Failure(expected=CLIENT_READS, observed=raised, harm=Harm.SERVER_ERROR) from None


@dataclass(frozen=True)
class Extracted:
    text: str
    finish_reasons: list[str | None]
    usage: tuple[int | None, ...] | None


def openai_generation(reply: Reply, route: Route) -> Extracted:
    with _client("openai", "OpenAI", lambda _: reply) as client:
        if route.chat:
            answer = client.chat.completions.create(model="", messages=[], stream=route.streamed)
        else:
            answer = client.completions.create(model="", prompt="", stream=route.streamed)
        chunks = list(answer) if route.streamed else [answer]
        choices = [choice for chunk in chunks for choice in chunk.choices or ()]
        texts = [_text_of(choice, route) for choice in choices]
        counts = [(u.prompt_tokens, u.completion_tokens, u.total_tokens) for chunk in chunks if (u := chunk.usage)]
        reasons = [choice.finish_reason for choice in choices if choice.finish_reason][-1:] or [None]
        return Extracted("".join(filter(None, texts)), reasons, counts[-1] if counts else None)


def _text_of(choice: Any, route: Route) -> Any:
    if not route.chat:
        return choice.text
    return choice.delta.content if route.streamed else choice.message.content


def openai_embeddings(embed: Embed, text: str) -> Reply:
    """The client chooses the encoding, so its own request goes to the target."""

    def answer(fields: dict[str, Any]) -> Reply:
        return embed(text, encoding_format=fields.get("encoding_format", "float"))

    with _client("openai", "OpenAI", answer) as client:
        data = client.embeddings.create(model="", input=text).data
        return Reply((Chunk(b"", vectors=tuple(Vector(tuple(map(float, item.embedding))) for item in data)),))


def openai_response(reply: Reply, route: Route) -> ClientMessage:
    """Of the Responses API. A stream goes through the client's helper, which accumulates it."""
    with _client("openai", "OpenAI", lambda _: reply) as client:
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
        return ClientMessage(
            text=answer.output_text,
            reasoning="".join(part.text for parts in thoughts for part in parts),
            calls=[(item.name, json_value(item.arguments)) for item in answer.output if item.type == "function_call"],
            counts=answer.usage and (answer.usage.input_tokens, answer.usage.output_tokens),
        )


@contextmanager
def _client(module: str, name: str, answer: Answer) -> Iterator[Any]:
    """OpenAI's or Anthropic's. Their releases differ in which HTTP library they are built on."""
    official = _package(module)
    http = sys.modules[official.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0]]
    connection = http.Client(transport=_transport(http, answer), trust_env=False)
    options = {"api_key": "none", "base_url": _NOWHERE, "http_client": connection, "max_retries": 0}
    with judged(), getattr(official, name)(**options) as client:
        yield client


def anthropic_message(reply: Reply, route: Route) -> ClientMessage:
    """A stream goes through the client's helper, which accumulates it."""
    request = {"model": "", "messages": [], "max_tokens": 1}
    with _client("anthropic", "Anthropic", lambda _: reply) as client:
        if route.streamed:
            with client.messages.stream(**request) as stream:
                answer = stream.get_final_message()
        else:
            answer = client.messages.create(**request)
        blocks, usage = answer.content, answer.usage
        cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        return ClientMessage(
            text="".join(block.text for block in blocks if block.type == "text"),
            reasoning="".join(block.thinking for block in blocks if block.type == "thinking"),
            calls=[(block.name, block.input) for block in blocks if block.type == "tool_use"],
            counts=(usage.input_tokens + cached, usage.output_tokens),
        )


def ollama_message(reply: Reply, route: Route) -> ClientMessage:
    """The client leaves it to its user to join a stream."""
    client, text, reasoning, calls, counts = _ollama_client(reply), "", "", [], None
    with judged():
        if route.chat:
            answer = client.chat(model="m", messages=[], stream=route.streamed)
        else:
            answer = client.generate(model="m", prompt="", stream=route.streamed)
        for line in list(answer) if route.streamed else [answer]:
            if route.chat:
                text += line.message.content or ""
                reasoning += line.message.thinking or ""
                calls += [(call.function.name, call.function.arguments) for call in line.message.tool_calls or ()]
            else:
                text += line.response or ""
                reasoning += line.thinking or ""
            if line.done:
                counts = (line.prompt_eval_count, line.eval_count or 0)
    return ClientMessage(text, reasoning, calls, counts)


def ollama_embeddings(reply: Reply, route: Route) -> list[list[float]]:
    client = _ollama_client(reply)
    with judged():
        if route is Route.EMBEDDINGS:
            rows = client.embed(model="m", input="").embeddings
        else:
            rows = [client.embeddings(model="m", prompt="").embedding]
        return [list(row) for row in rows]


def _ollama_client(reply: Reply) -> Any:
    return _package("ollama").Client(host=_NOWHERE, transport=_transport(httpx, lambda _: reply), trust_env=False)
