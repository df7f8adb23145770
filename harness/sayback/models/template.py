"""What a fixture's chat template renders: the prompt that an engine ought to build."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sayback.errors import UsageError
from sayback.models.decoder import DecoderSpec


@cache
def _compiled(source: str) -> Template:
    return ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)


def render(spec: DecoderSpec, messages: Sequence[Mapping[str, Any]]) -> str:
    """The prompt for these messages, without a leading BOS."""
    try:
        text = _compiled(spec.template).render(
            messages=messages, add_generation_prompt=True, bos_token=spec.bos, eos_token=spec.end_tokens[0]
        )
    except (TemplateError, TypeError) as error:
        raise UsageError(f"{spec.name}: its chat template does not render: {error}") from None
    return text.removeprefix(spec.bos)


def tail(spec: DecoderSpec) -> str:
    """What the template puts after the user's last message."""
    _, message, rest = render(spec, [{"role": "user", "content": "(message)"}]).rpartition("(message)")
    if not message:
        raise UsageError(f"{spec.name}: its chat template leaves out the user's message")
    return rest
