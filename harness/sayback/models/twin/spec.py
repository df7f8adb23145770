"""The twin of a user's model: whether it can have one, its file, and the prompts that make it speak."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from gguf import LlamaFileType, TokenType

from sayback.errors import Unsupported, UsageError
from sayback.models import gguf_keys
from sayback.models.gguf_header import Header
from sayback.models.gguf_keys import GGML, TEMPLATE
from sayback.models.ollama_store import OllamaRecipe
from sayback.models.ref import ModelRef
from sayback.models.spec import Purpose, Spec
from sayback.models.twin import turns, weights
from sayback.models.twin.chat_template import ChatTemplate
from sayback.models.twin.reference import Reference
from sayback.models.twin.sources import folder_keys, guessed_keys, read_template
from sayback.models.twin.turns import SAMPLE_TOOLS, Turn
from sayback.models.twin.vocabulary import FAMILIES, RealVocabulary
from sayback.models.twin.weights import DELAY, SPAN, CueLayout
from sayback.models.user_model import FOR_SUITES, MODEL, SPEED, TWIN_SUITES, UserModel, user_models
from sayback.models.vocabulary import FINGERPRINT_MARK

PAD = "@pad@"
_DESIGN = b"twin, first design"  # part of each fingerprint: raise it with any change to the weights or the added tokens
_CUE = re.compile(r"@([0-9a-f]{3})@")
_NO_TEMPLATE = "{% for message in messages %}{{ message.content or '' }}{% endfor %}"
_FEWEST_TOKENS = 256

_SAMPLES = (Turn("Yes."), Turn("Yes.", "Why not?"), Turn(calls=[("save", {"text": "Paris"})]))


@dataclass(frozen=True, eq=False)
class TwinSpec(Spec):
    kind = "twin"
    purpose = Purpose.GENERATE

    name: str
    header: Header = field(repr=False)  # the keys that the twin takes over
    recipe: OllamaRecipe | None = None
    is_guessed: bool = False  # its vocabulary is made up, because only a template was given
    context: int = weights.CONTEXT

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(_DESIGN + repr(self.recipe).encode(errors="replace"))
        for key, value in sorted(self.header.encoded.items()):
            digest.update(key.encode(errors="replace") + value)
        return digest.hexdigest()[:10]

    @cached_property
    def vocabulary(self) -> RealVocabulary:
        vocabulary = RealVocabulary(self.header)
        if len(vocabulary.tokens) < _FEWEST_TOKENS or not vocabulary.ends:
            raise UsageError(f"{self.header.path}: its vocabulary has no end token, or too few tokens to spell text")
        if PAD in vocabulary.specials:
            raise UsageError(f"{self.header.path}: this is a twin itself", "Give --for the model that it was made of.")
        return vocabulary

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.vocabulary)

    @property
    def has_template(self) -> bool:
        return bool(self.header.get(TEMPLATE, str, "").strip())

    @cached_property
    def template(self) -> ChatTemplate:
        """Without one of its own, one that knows plain content alone."""
        header, named = self.header, self.vocabulary.named
        source = header.get(TEMPLATE, str, "") if self.has_template else _NO_TEMPLATE
        return ChatTemplate(
            str(header.path), source, named("bos"), named("eos"), header.get(f"{TEMPLATE}.tool_use", str, "")
        )

    @cached_property
    def layout(self) -> CueLayout:
        return CueLayout(len(self.vocabulary.tokens))

    @property
    def signature(self) -> str:
        """The token that makes the twin say the same token."""
        return FINGERPRINT_MARK + self.fingerprint

    def cue_text(self, ids: Sequence[int], tail: int) -> str:
        """The text that makes the twin say these ids, if `tail` tokens follow it in the prompt."""
        high, low = zip(*(divmod(number, self.layout.base) for number in ids), strict=True)
        return self._plane(high, SPAN) + self._plane(low, DELAY - tail)

    def _plane(self, digits: Sequence[int], size: int) -> str:
        return "".join(map(self.cue, digits)) + PAD * (size - len(digits))

    @property
    def ruler(self) -> str:
        """The text that makes the twin's first token the cue n, if n tokens follow it in the prompt."""
        return self.cue_text(range(self.mark(0), self.mark(SPAN)), 0)

    def cue(self, digit: int) -> str:
        return f"@{digit:03x}@"

    def mark(self, digit: int) -> int:
        """The id of a cue, for the twin to say: `marks_in` finds it in any reply."""
        return self.layout.first_cue + digit

    def write(self, path: Path) -> None:
        added = [*map(self.cue, range(self.layout.base)), PAD, self.signature]
        own = {**self.header.encoded}
        if f"{GGML}token_type" not in own:
            own |= gguf_keys.encoded({f"{GGML}token_type": self.vocabulary.kinds})
        more: Mapping[str, Sequence[object]] = {
            f"{GGML}tokens": added,
            f"{GGML}token_type": [TokenType.USER_DEFINED.value] * len(added),
            f"{GGML}scores": [0.0] * len(added),
        }
        own |= {key: gguf_keys.extended(own[key], items) for key, items in more.items() if key in own}
        shape = {f"llama.{key}": value for key, value in {**weights.SHAPE, "vocab_size": self.layout.size}.items()}
        general = {"general.architecture": "llama", "general.file_type": LlamaFileType.MOSTLY_F16.value}
        tensors = {weights.info_of(name, each): [each] for name, each in weights.tensors(self.layout).items()}
        gguf_keys.write(path, gguf_keys.encoded(general | shape) | own, tensors)


def marks_in(text: str) -> list[int]:
    return [int(digit, 16) for digit in _CUE.findall(text)]


def why_no_twin(model: UserModel) -> str:
    if not model.header:
        return ""
    if model.embeds:
        return "an embedding model writes no text, and so has no twin"
    family = model.header.get(f"{GGML}model", str, "none")
    return "" if family in FAMILIES else f"a tokenizer of the kind {family[:20]!r} has no twin"


@cache
def twin_of(model: UserModel) -> TwinSpec:
    if model.header:  # `general.name` too, because llama.cpp picks some tokenizer rules by it
        taken = {
            key: value
            for key, value in model.header.encoded.items()
            if key.startswith((GGML, TEMPLATE)) or key == "general.name"
        }
        if _is_gemma4_by_another_name(model.header):
            taken |= gguf_keys.encoded({f"{GGML}model": "gemma4"})
    elif model.path.is_dir():
        taken = gguf_keys.encoded(folder_keys(model.path))
    else:
        source = model.template or model.path
        taken = gguf_keys.encoded(guessed_keys(str(source), read_template(source)))
    if model.template:
        taken = {key: value for key, value in taken.items() if not key.startswith(TEMPLATE)}
        taken |= gguf_keys.encoded({TEMPLATE: read_template(model.template)})
    header = Header(model.path, taken, (), has_weights=False)
    return TwinSpec(str(ModelRef(model.name, TwinSpec)), header, model.recipe, is_guessed=model.is_bare_template)


def _is_gemma4_by_another_name(header: Header) -> bool:
    """Ollama's files call its BPE `llama`. Ollama knows better by the architecture, which a twin does not keep."""
    names = (header.get(f"{GGML}model", str, ""), header.get(f"{GGML}pre", str, ""))
    return names == ("llama", "gemma4") and f"{GGML}merges" in header.encoded


def check_usable(for_models: Sequence[str], suites: Sequence[str]) -> None:
    """A single model is refused before any engine starts. Among several, an odd one just gets no verdict."""
    wanted, models = set(suites or FOR_SUITES), user_models(for_models)
    if len(models) != 1:
        return
    (model,) = models
    if model.header and model.has_weights and model.header.damage and wanted.intersection((MODEL, SPEED)):
        hint = "`--suite template --suite tokenizer` judges it by its header alone."
        raise UsageError(f"{model.path}: its weights cannot be loaded: {model.header.damage}", hint)
    if wanted.intersection(TWIN_SUITES) and not why_no_twin(model):
        twin = twin_of(model)
        _ = twin.vocabulary
        if "template" in wanted:
            check_template(twin)


def twins_of(for_models: Sequence[str]) -> list[TwinSpec]:
    twins = []
    for model in user_models(for_models):
        if why := model.trouble or why_no_twin(model):
            raise UsageError(model.trouble or f"{model.path}: {why}")
        twins.append(twin_of(model))
        check_template(twins[-1])
    return twins


@cache
def check_template(twin: TwinSpec) -> None:
    """Refuse one that cannot be rendered. A model may have none at all."""
    template, place = twin.template, twin.header.path
    if not twin.has_template and twin.is_guessed:
        raise UsageError(f"{place}: it has no chat template")
    if "{{" not in template.source and "{%" not in template.source:
        raise UsageError(f"{place}: its chat template holds no Jinja")
    for turn in _SAMPLES if twin.has_template else ():
        with suppress(Unsupported):
            turns.written(template, turn, SAMPLE_TOOLS if turn.calls else ())
