"""The planted faults, one file a topic. Importing a file registers its faults."""

from reference.faults import (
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
