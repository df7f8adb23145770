"""The official anthropic client as a second reader."""

from sayback.driver import replay
from sayback.exchange import Reply, Route


def message(reply: Reply, route: Route) -> replay.Message:
    """A stream goes through the client's helper, which accumulates it."""
    anthropic = replay.package("anthropic")
    http = replay.library_of(anthropic.DefaultHttpxClient)
    connection = http.Client(transport=replay.transport(http, lambda _: reply), trust_env=False)
    request = {"model": "", "messages": [], "max_tokens": 1}
    with (
        replay.judged(),
        anthropic.Anthropic(api_key="none", base_url=replay.NOWHERE, http_client=connection, max_retries=0) as client,
    ):
        if route.streamed:
            with client.messages.stream(**request) as stream:
                answer = stream.get_final_message()
        else:
            answer = client.messages.create(**request)
        blocks, usage = answer.content, answer.usage
        cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        return replay.Message(
            text="".join(block.text for block in blocks if block.type == "text"),
            reasoning="".join(block.thinking for block in blocks if block.type == "thinking"),
            calls=[(block.name, block.input) for block in blocks if block.type == "tool_use"],
            counts=(usage.input_tokens + cached, usage.output_tokens),
        )
