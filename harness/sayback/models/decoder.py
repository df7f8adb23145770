"""What the small models that generate text have in common: their tokens and their chat template."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sayback.errors import UsageError
from sayback.models.spec import Purpose, Spec, check_choice

CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
FINGERPRINTED = (
    "architecture", "tokenizer", "context", "bos", "end_tokens", "controls", "template", "ollama_template",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class DecoderSpec(Spec):
    purpose = Purpose.GENERATE

    name: str
    architecture: str = "llama"
    tokenizer: str = "bpe"
    context: int = 4096
    bos: str = "<s>"
    end_tokens: Sequence[str] = ("<|im_end|>",)  # declared as EOS, EOT and EOM, in that order
    controls: Sequence[str] = ("<|im_start|>",)  # further control tokens, which the file does not declare as ends
    template: str = CHATML
    ollama_template: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("architecture", self.architecture, ("llama", "qwen2"))
        check_choice("tokenizer", self.tokenizer, ("bpe", "spm"))
        if not 1 <= len(self.end_tokens) <= 3:
            raise UsageError("end_tokens must hold one to three tokens: GGUF can declare EOS, EOT and EOM")
        if self.bos in self.end_tokens:
            raise UsageError(f"{self.bos!r} cannot be both bos and an end token")
        if any(len(text) < 2 for text in (self.bos, *self.end_tokens, *self.controls)):
            raise UsageError("a control token needs at least two characters")
        if not 1024 <= self.context <= 32768:
            raise UsageError(f"context must be from 1024 to 32768, not {self.context}")


@cache
def _compiled(source: str) -> Template:
    return ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)


def render_prompt(spec: DecoderSpec, messages: Sequence[Mapping[str, Any]]) -> str:
    """The prompt for these messages, without a leading BOS."""
    try:
        text = _compiled(spec.template).render(
            messages=messages, add_generation_prompt=True, bos_token=spec.bos, eos_token=spec.end_tokens[0]
        )
    except (TemplateError, TypeError) as error:
        raise UsageError(f"{spec.name}: its chat template does not render: {error}") from None
    return text.removeprefix(spec.bos)


def template_tail(spec: DecoderSpec) -> str:
    """What the template puts after the user's last message."""
    _, message, rest = render_prompt(spec, [{"role": "user", "content": "(message)"}]).rpartition("(message)")
    if not message:
        raise UsageError(f"{spec.name}: its chat template leaves out the user's message")
    return rest
