"""Flags that belong to one model, such as its projector. The user's own models get them, and sayback's do not."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from sayback.errors import Declined, UsageError
from sayback.models.deployment import CONTEXT_FLAG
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
_OF_ITS_SIZE = re.compile(rf"{CONTEXT_FLAG}|-ct[kv]|--cache[-_]type[-_][kv]|-np|--parallel")
_STARTS_A_SETTING = re.compile(r"--?[A-Za-z]|[A-Z_][A-Z0-9_]*=")


@dataclass(frozen=True)
class SplitFlags:
    shared: Flags = ()
    of_a_model: Flags = ()


def split_flags(words: Sequence[str], *, with_keys: bool = True) -> SplitFlags:
    """Flags that change a model's keys fit any model. Where the user has none, they are meant for sayback's."""
    settings = _settings(words)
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


def _settings(words: Sequence[str]) -> list[list[str]]:
    """Each flag with its values, and each other word alone."""
    settings: list[list[str]] = []
    for word in words:
        follows_a_flag = settings and settings[-1][0].startswith("-")
        if follows_a_flag and not _STARTS_A_SETTING.match(word):
            settings[-1].append(word)
        else:
            settings.append([word])
    return settings


def _name(word: str) -> str:
    """`--rope_scale=2`, `rope_scale=2` and `LLAMA_ARG_ROPE_SCALE=2` are all `rope-scale`. A path has no name."""
    if not (word.startswith("-") or "=" in word):
        return ""
    return word.partition("=")[0].removeprefix("LLAMA_ARG_").lstrip("-").lower().replace("_", "-")


class ByModel:
    """An engine that is opened once for each set of flags. Only one of them runs at a time."""

    def __init__(self, open_with: Callable[[Flags], Target], of_a_model: Flags, settings: Settings) -> None:
        self._open_with, self._of_a_model, self._settings = open_with, of_a_model, settings
        self._pooling = _only(of_a_model, lambda setting: _name(setting[0]).startswith("pooling"))
        self._targets = {flags: open_with(flags) for flags in {(), self._pooling, of_a_model}}

    def load(self, model: Model) -> Engine:
        flags = self._flags_for(model) + _own_flags(model)
        for others, target in self._targets.items():
            if others != flags:
                target.close()
        if flags not in self._targets:
            try:
                self._targets[flags] = self._open_with(flags)
            except UsageError as error:  # one odd model does not stop the others
                raise Declined(f"this target does not take the model's args: {error.message}") from None
        engine = self._targets[flags].load(model)
        if not engine.setup:
            return engine
        setup = _without(engine.setup, flags) if flags else engine.setup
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


def _own_flags(model: Model) -> Flags:
    """A twin or a miniature gets those that do not count on the real model's files or sizes."""
    if is_real(model):
        return model.args
    return _only(
        split_flags(model.args).shared, lambda setting: not _OF_ITS_SIZE.fullmatch(setting[0].partition("=")[0])
    )


def _only(flags: Sequence[str], is_kept: Callable[[list[str]], bool]) -> Flags:
    return tuple(word for setting in _settings(flags) if is_kept(setting) for word in setting)


def _without(setup: Setup, flags: Flags) -> Setup:
    """So that a report says the same, whichever model came first. A model's flags are the last ones."""
    names = [setting[0].partition("=")[0] for setting in _settings(flags)]
    kept = _settings(launch.words(setup.flags))
    while kept and kept[-1][0].partition("=")[0] in names:
        names.remove(kept.pop()[0].partition("=")[0])
    variables = tuple(each for each in setup.variables if each.partition("=")[0] not in names)
    return replace(setup, flags=public_name(shlex.join(chain(*kept))), variables=variables)
