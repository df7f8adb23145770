"""What the small models that generate text have in common: their tokens and their chat template."""

from collections.abc import Sequence
from dataclasses import dataclass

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
