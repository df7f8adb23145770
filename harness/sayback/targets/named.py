"""Named targets, as sayback.toml or [tool.sayback] describes them."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from sayback.config import Config, placed
from sayback.errors import UsageError, suggestion
from sayback.redaction import keep_secret
from sayback.settings import Settings
from sayback.targets.by_name import is_by_name
from sayback.targets.environment import variables_before
from sayback.targets.launch import words
from sayback.tomlfile import check_keys, convert, located

PLACEHOLDER = re.compile(r"\{(\w+)\}")
BUILD = "{build}"  # the folder of a commit's build
_PLACEHOLDERS = ("model", "port", "context", "name", "build")
_FORMS = ("url", "target", "command")
_COMMAND_KEYS = ("embedding_command", "env", "ready", "path", "format")
_FORMATS = ("gguf", "hf")


class _TargetTable(msgspec.Struct, frozen=True):
    """The keys of a [targets.NAME] table."""

    url: str = ""
    target: str = ""
    command: str | list[str] | None = None
    label: str = ""
    model: str = ""
    embedding_model: str = ""
    embedding_url: str = ""
    api_key_env: str = ""
    build_command: str = ""
    build_target: str = ""
    headers: dict[str, str] = {}
    engine_args: str | list[str] = []
    fixtures: tuple[str, ...] = ()
    timeout: float = float(Settings.timeout)
    any_model: bool = False
    suites: tuple[str, ...] = ()
    apis: tuple[str, ...] = ()
    all: bool = False
    for_models: tuple[str, ...] = msgspec.field(default=(), name="for")
    embedding_command: str | list[str] | None = None
    env: dict[str, str] = {}
    ready: str = ""
    path: str = "/v1"
    format: str = "gguf"

    def __post_init__(self) -> None:
        if not 0 < self.timeout <= 86_400:
            raise UsageError("'timeout' must be a number of seconds above 0 and at most a day")
        Settings(apis=self.apis)  # refuses an unknown API
        if self.format not in _FORMATS:
            raise UsageError(f"'format' must be one of {', '.join(_FORMATS)}")
        for name in self.env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name):
                raise UsageError(f"{name!r} in 'env' is not a variable's name")
        for key, path in (("ready", self.ready), ("path", self.path)):
            if path and not re.fullmatch(r"/[!-~]*", path):
                raise UsageError(f"{key!r} must be a path that starts with a slash", 'For example: "/health"')


@dataclass(frozen=True)
class Command:
    """How to start a server. Its words and variables still hold their placeholders."""

    generating: tuple[str, ...]
    embedding: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False)
    ready: str  # a path that answers GET with 200 once the server is ready
    path: str  # what comes before /chat/completions
    reads_gguf: bool  # or else {model} is a Hugging Face folder

    def built_in(self, folder: Path) -> "Command":
        def filled(words: Iterable[str]) -> tuple[str, ...]:
            return tuple(word.replace(BUILD, str(folder)) for word in words)

        env = dict(zip(self.env, filled(self.env.values()), strict=True))
        return replace(self, generating=filled(self.generating), embedding=filled(self.embedding), env=env)


@dataclass(frozen=True)
class NamedTarget:
    """One [targets.NAME] table. Values and variables are read only for the target in use."""

    values: Mapping[str, Any]
    place: str
    folder: Path

    def complaint(self, cause: str, hint: str = "") -> UsageError:
        return UsageError(f"{self.place}: {cause}", hint)

    def applied(self, settings: Settings) -> Settings:
        """The settings with this table's values wherever the user gave none. A launch command keeps its name."""
        table = self._table
        values: dict[str, Any] = {
            "label": table.label,
            "api_key_env": table.api_key_env,
            "build_command": table.build_command,
            "build_target": table.build_target,
            "timeout": table.timeout,
            "any_model": table.any_model,
            "fixtures": tuple(map(self._spec, table.fixtures)),
            "suites": table.suites,
            "apis": table.apis,
            "all": table.all and not settings.apis,  # or an --api on the command line would have no effect
            "for_models": tuple(placed(self._expanded(name), self.folder) for name in table.for_models),
        }
        for key in ("model", "embedding_model", "embedding_url"):
            if not getattr(settings, key):  # its variables need not be set otherwise
                values[key] = self._expanded(getattr(table, key))
        if "timeout" not in self.values:  # so that the file's own can apply
            del values["timeout"]
        unset = {key: value for key, value in values.items() if not settings.was_given(key)}
        headers = [f"{name}: {self._expanded(value)}" for name, value in table.headers.items()]
        return replace(
            settings,
            target=self._target() or settings.target,
            headers=(*headers, *settings.headers),
            engine_args=f"{shlex.join(self._words(table.engine_args))} {settings.engine_args}".strip(),
            **unset,
        )

    def command(self) -> Command | None:
        table = self._table
        if table.command is None:
            return None
        env = {name: self._expanded(value) for name, value in table.env.items()}
        generating = self._line("command", table.command, env)
        embedding: tuple[str, ...] = ()
        if table.embedding_command is not None:
            embedding = self._line("embedding_command", table.embedding_command, env)
        base = table.path.rstrip("/")
        return Command(generating, embedding, env, table.ready or f"{base}/models", base, table.format == "gguf")

    @cached_property
    def _table(self) -> _TargetTable:
        return convert(self.values, _TargetTable, self.place)

    def _target(self) -> str:
        url, target = self._expanded(self._table.url), self._expanded(self._table.target)
        if url and not re.match(r"(?i)(https?|grpc)://", url):
            raise self.complaint("'url' must start with http://, https:// or grpc://")
        kind, colon, line = ("", "", target) if is_by_name(target) else target.partition(":")
        if line.startswith("//") or not re.search(r"(^|[\s'\"])\.\.?[/@]", line):
            return url or target
        return kind + colon + shlex.join(map(self._placed, self._split(line)))

    def _line(self, key: str, given: str | list[str], env: Mapping[str, str]) -> tuple[str, ...]:
        line = self._words(given)
        used = {name for text in (*line, *env.values()) for name in PLACEHOLDER.findall(text)}
        for name in sorted(used.difference(_PLACEHOLDERS)):
            hint = suggestion(name, _PLACEHOLDERS) or f"Placeholders: {', '.join(_PLACEHOLDERS)}."
            raise self.complaint(f"{key!r} has the unknown placeholder {{{name}}}", hint)
        if not variables_before(line)[1] or not used.issuperset(("model", "port")):
            hint = 'For example: "my-server --model {model} --host 127.0.0.1 --port {port}"'
            raise self.complaint(f"{key!r} needs a program, {{model}} and {{port}}", hint)
        return line

    def _words(self, given: str | list[str]) -> tuple[str, ...]:
        """A command line, written as one string or as a list of words. A variable's value is never split."""
        split = self._split(given) if isinstance(given, str) else given
        return tuple(self._placed(self._expanded(word)) for word in split)

    def _split(self, line: str) -> list[str]:
        with located(self.place):
            return words(line)

    def _placed(self, word: str) -> str:
        if word.startswith((".@", "..@")):  # a commit of the checkout that the file lies in
            word = word.replace("@", "/@", 1)
        return str(self.folder / word) if word.startswith(("./", "../")) else word

    def _spec(self, source: str) -> str:
        return str(self.folder / source) if source.endswith(".toml") else source

    def _expanded(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            if not (found := os.environ.get(match[1])):
                raise self.complaint(f"the variable {match[1]} is not set")
            if re.search(r"(?i)key|token|secret|passw|auth", match[1]):
                keep_secret(found)
            return found

        if "\0" in text:
            raise self.complaint("a value holds a NUL character")
        return re.sub(r"\$\{(\w+)\}", value, text)


def named_targets(config: Config) -> dict[str, NamedTarget]:
    if not config.path:
        return {}
    return {name: _named_target(name, table, config.path) for name, table in config.targets.items()}


def _named_target(name: str, values: dict[str, Any], path: Path) -> NamedTarget:
    """Which keys a table has is checked for every target, in use or not."""
    target = NamedTarget(values, f"{path}, target {name!r}", path.absolute().parent)
    keys = _TargetTable.__struct_encode_fields__
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise UsageError(f"{path}: {name!r} cannot be a target's name", "Use letters, digits and . _ + -")
    if "api_key" in values:
        raise target.complaint("a key does not belong in this file", "Name its variable with api_key_env.")
    if values and all(isinstance(value, dict) and key not in keys for key, value in values.items()):
        raise target.complaint("it holds only tables", 'A name with a dot needs quotes: [targets."ollama-0.24"]')
    check_keys(values, keys, target.place)
    _check_form(target)
    return target


def _check_form(target: NamedTarget) -> None:
    forms = [key for key in _FORMS if key in target.values]
    if len(forms) != 1 or not target.values[forms[0]]:
        raise target.complaint("give exactly one of 'url', 'target' and 'command'")
    if forms != ["command"] and (stray := [key for key in _COMMAND_KEYS if key in target.values]):
        hint = "Write variables as NAME=value in 'engine_args'." if (stray[0], forms[0]) == ("env", "target") else ""
        raise target.complaint(f"{stray[0]!r} goes with 'command', not with {forms[0]!r}", hint)
