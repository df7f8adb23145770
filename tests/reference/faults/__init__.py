"""The planted faults, one file a topic. Importing a file registers its faults."""

from reference.faults import (
    connections,
    embedding,
    framing,
    logprobs,
    objects,
    prompts,
    sampling,
    state,
    stops,
    tool_prompts,
    tools,
    usage,
    utf8,
)

__all__ = [
    "connections",
    "embedding",
    "framing",
    "logprobs",
    "objects",
    "prompts",
    "sampling",
    "state",
    "stops",
    "tool_prompts",
    "tools",
    "usage",
    "utf8",
]
