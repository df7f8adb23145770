"""Flags that belong to one model, such as its projector. The user's own models get them, and sayback's do not."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from sayback.models.real import is_real
from sayback.models.ref import Model
from sayback.models.user_model import user_models
from sayback.redaction import public_name
from sayback.results.setup import Setup
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Engine, Target
from sayback.targets.environment import public_line

Flags = tuple[str, ...]
# As `_name` spells them: llama-server's flags and variables, and the settings of llama-cpp-python and LocalAI.
_OF_A_MODEL = re.compile(
    r"mm|mmu|mmproj|mmproj-url|clip-model-path|image-m(in|ax)-tokens"
    r"|md|model-draft|draftmodel|spec-draft-model|hfr?d|hfd-repo|hf-repo-draft|spec-draft-hf(-repo)?"
    r"|lora[\w-]*|control-vector(-[\w-]+)?"
)
_OF_ITS_KEYS = re.compile(r"override-kv|(kv-)?overrides|(rope|yarn)[\w-]+|pooling(-type)?")
_STARTS_A_SETTING = re.compile(r"--?[A-Za-z]|[A-Z_][A-Z0-9_]*=")


@dataclass(frozen=True)
class SplitFlags:
    shared: Flags = ()
    of_a_model: Flags = ()


def split_flags(words: Sequence[str], *, with_keys: bool = True) -> SplitFlags:
    """Flags that change a model's keys fit any model. Where the user has none, they are meant for sayback's."""
    settings = list(_settings(words))
    sees_pictures = any(_name(each[0]) == "clip-model-path" for each in settings)
    shared: list[str] = []
    of_a_model: list[str] = []
    for setting in settings:
        name = _name(setting[0])
        needs_a_draft = name == "spec-type" and "draft" in setting[-1]
        needs_a_projector = name == "chat-format" and sees_pictures
        changes_keys = with_keys and _OF_ITS_KEYS.fullmatch(name)
        if _OF_A_MODEL.fullmatch(name) or changes_keys or needs_a_draft or needs_a_projector:
            of_a_model += setting
        else:
            shared += setting
    return SplitFlags(tuple(shared), tuple(of_a_model))


def _settings(words: Sequence[str]) -> Iterator[list[str]]:
    """Each flag with its values, and each other word alone."""
    setting: list[str] = []
    for word in words:
        takes_values = bool(setting) and setting[0].startswith("-")
        if takes_values and not _STARTS_A_SETTING.match(word):
            setting.append(word)
            continue
        if setting:
            yield setting
        setting = [word]
    if setting:
        yield setting


def _name(word: str) -> str:
    """`--rope_scale=2`, `rope_scale=2` and `LLAMA_ARG_ROPE_SCALE=2` are all `rope-scale`. A path has no name."""
    if not (word.startswith("-") or "=" in word):
        return ""
    return word.partition("=")[0].removeprefix("LLAMA_ARG_").lstrip("-").lower().replace("_", "-")


class ByModel:
    """An engine that is opened once for each set of flags. Only one of them runs at a time."""

    def __init__(self, open_with: Callable[[Flags], Target], of_a_model: Flags, settings: Settings) -> None:
        self._of_a_model, self._settings = of_a_model, settings
        self._pooling = tuple(
            word for each in _settings(of_a_model) if _name(each[0]).startswith("pooling") for word in each
        )
        self._targets = {flags: open_with(flags) for flags in {(), self._pooling, of_a_model}}

    def load(self, model: Model) -> Engine:
        flags = self._flags_for(model)
        for others, target in self._targets.items():
            if others != flags:
                target.close()
        engine = self._targets[flags].load(model)
        if not engine.setup:
            return engine
        setup = _shared_part(engine.setup) if flags else engine.setup
        return replace(engine, setup=replace(setup, model_flags=public_line(shlex.join(self._of_a_model))))

    def close(self) -> None:
        for target in self._targets.values():
            target.close()

    def _flags_for(self, model: Model) -> Flags:
        """Beside a model that writes text, an embedding model gets only the flags that say how to pool."""
        if model.spec and not is_real(model):
            return ()
        settings = self._settings
        writes_text = [not each.embeds for each in user_models(settings.for_models)]
        if model.embeds and ((settings.any_model and settings.model) or any(writes_text)):
            return self._pooling
        return self._of_a_model


def _shared_part(setup: Setup) -> Setup:
    """So that a report says the same, whichever model came first."""
    flags = public_name(shlex.join(split_flags(launch.words(setup.flags)).shared))
    return replace(setup, flags=flags, variables=split_flags(setup.variables).shared)
