"""The official ollama client as a second reader."""

from typing import Any

import httpx

from sayback.driver import replay
from sayback.exchange import Reply, Route


def message(reply: Reply, route: Route) -> replay.Message:
    """The client leaves it to its user to join a stream."""
    client = _client(reply)
    with replay.judged():
        if route.chat:
            answer = client.chat(model="m", messages=[], stream=route.streamed)
        else:
            answer = client.generate(model="m", prompt="", stream=route.streamed)
        lines = list(answer) if route.streamed else [answer]
        said = [line.message if route.chat else line for line in lines]
        calls = [call.function for each in said if route.chat for call in each.tool_calls or ()]
        counts = [(line.prompt_eval_count, line.eval_count or 0) for line in lines if line.done]
        return replay.Message(
            text="".join((each.content if route.chat else each.response) or "" for each in said),
            reasoning="".join(each.thinking or "" for each in said),
            calls=[(call.name, call.arguments) for call in calls],
            counts=counts[-1] if counts else None,
        )


def embeddings(reply: Reply, route: Route) -> list[list[float]]:
    client = _client(reply)
    with replay.judged():
        if route is Route.EMBEDDINGS:
            rows = client.embed(model="m", input="").embeddings
        else:
            rows = [client.embeddings(model="m", prompt="").embedding]
        return [list(row) for row in rows]


def _client(reply: Reply) -> Any:
    transport = replay.transport(httpx, lambda _: reply)
    return replay.package("ollama").Client(host=replay.NOWHERE, transport=transport, trust_env=False)
