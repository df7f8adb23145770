"""Named targets, as sayback.toml or [tool.sayback] describes them."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sayback.errors import UsageError, suggestion
from sayback.files import read_text
from sayback.redaction import keep_secret
from sayback.settings import Settings
from sayback.targets.by_name import is_by_name
from sayback.targets.environment import variables_before
from sayback.targets.launch import words
from sayback.tomlfile import Table, read_toml

PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PLACEHOLDERS = ("model", "port", "context", "name")
_FORMS = ("url", "target", "command")
_TEXTS = ("label", "model", "embedding_model", "embedding_url", "api_key_env", "build_command")
_COMMAND_KEYS = ("embedding_command", "env", "ready", "path", "format")
_FORMATS = ("gguf", "hf")
_SELECTING = ("suites", "apis", "all", "for")
_KEYS = (*_FORMS, *_TEXTS, "headers", "engine_args", "fixtures", "timeout", "any_model", *_SELECTING, *_COMMAND_KEYS)


@dataclass(frozen=True)
class Command:
    """How to start a server. Its words and variables still hold their placeholders."""

    generating: tuple[str, ...]
    embedding: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False)
    ready: str  # a path that answers GET with 200 once the server is ready
    path: str  # what comes before /chat/completions
    format: str = "gguf"  # with "hf", {model} is a Hugging Face folder


@dataclass(frozen=True)
class Entry:
    """One [targets.NAME] table. Variables are read only for the target in use, so the rest need not be set."""

    table: Table
    folder: Path

    def applied(self, settings: Settings) -> Settings:
        """The settings with this entry's values wherever the user gave none. A launch command keeps its name."""
        table, default = self.table, Settings()
        values: dict[str, Any] = {
            "label": table.get("label", str, ""),
            "api_key_env": table.get("api_key_env", str, ""),
            "build_command": table.get("build_command", str, ""),
            "timeout": table.get("timeout", float, float(default.timeout)),
            "any_model": table.get("any_model", bool, False),
            "fixtures": tuple(self._spec(source) for source in table.strings("fixtures")),
            **self._selection(settings),
        }
        if not 0 < values["timeout"] <= 86_400:
            raise table.complaint("'timeout' must be a number of seconds above 0 and at most a day")
        for key in ("model", "embedding_model", "embedding_url"):
            if not getattr(settings, key):  # its variables need not be set otherwise
                values[key] = self._text(table, key)
        unset = {key: value for key, value in values.items() if not settings.was_given(key)}
        headers = table.table("headers")
        flags = [self._placed(word) for word in self._words("engine_args")]
        return replace(
            settings,
            target=self._target() or settings.target,
            headers=(*(f"{name}: {self._text(headers, name)}" for name in headers.values), *settings.headers),
            engine_args=f"{shlex.join(flags)} {settings.engine_args}".strip(),
            **unset,
        )

    def command(self) -> Command | None:
        table = self.table
        if "command" not in table.values:
            return None
        variables = table.table("env")
        env = {name: self._text(variables, name) for name in variables.values}
        if odd := [name for name in env if not re.fullmatch(r"[A-Za-z_]\w*", name)]:
            raise variables.complaint(f"{odd[0]!r} is not a variable's name")
        paths = {key: table.get(key, str, "/v1" if key == "path" else "") for key in ("ready", "path")}
        for key, path in paths.items():
            if path and not re.fullmatch(r"/[!-~]*", path):
                raise table.complaint(f"{key!r} must be a path that starts with a slash", 'For example: "/health"')
        base = paths["path"].rstrip("/")
        embedding = self._line("embedding_command", env) if "embedding_command" in table.values else ()
        if (kind := table.get("format", str, "gguf")) not in _FORMATS:
            raise table.complaint(f"'format' must be one of {', '.join(_FORMATS)}")
        return Command(self._line("command", env), embedding, env, paths["ready"] or f"{base}/models", base, kind)

    def _selection(self, settings: Settings) -> dict[str, Any]:
        """An --api on the command line replaces `all` too, or it would have no effect."""
        table = self.table
        values = {"suites": tuple(table.strings("suites")), "apis": tuple(table.strings("apis"))}
        try:
            Settings(apis=values["apis"])
        except UsageError as error:
            raise table.complaint(error.message, error.hint) from None
        values["for_models"] = tuple(self._model(_expanded(table, name)) for name in table.strings("for"))
        return {**values, "all": table.get("all", bool, False) and not settings.apis}

    def _target(self) -> str:
        url, target = self._text(self.table, "url"), self._text(self.table, "target")
        if url and not re.match(r"(?i)(https?|grpc)://", url):
            raise self.table.complaint("'url' must start with http://, https:// or grpc://")
        kind, colon, line = ("", "", target) if is_by_name(target) else target.partition(":")
        if line.startswith("//") or not re.search(r"(^|[\s'\"])\.\.?[/@]", line):
            return url or target
        return kind + colon + shlex.join(map(self._placed, self._split(line)))

    def _line(self, key: str, env: Mapping[str, str]) -> tuple[str, ...]:
        line = tuple(map(self._placed, self._words(key)))
        used = {name for text in (*line, *env.values()) for name in PLACEHOLDER.findall(text)}
        for name in sorted(used.difference(_PLACEHOLDERS)):
            hint = suggestion(name, _PLACEHOLDERS) or f"Placeholders: {', '.join(_PLACEHOLDERS)}."
            raise self.table.complaint(f"{key!r} has the unknown placeholder {{{name}}}", hint)
        if not variables_before(line)[1] or not used.issuperset(("model", "port")):
            hint = 'For example: "my-server --model {model} --host 127.0.0.1 --port {port}"'
            raise self.table.complaint(f"{key!r} needs a program, {{model}} and {{port}}", hint)
        return line

    def _words(self, key: str) -> list[str]:
        """A command line, written as one string or as a list of words. A variable's value is never split."""
        given = self.table.strings(key)
        split = self._split(given[0]) if isinstance(self.table.values.get(key), str) else given
        return [_expanded(self.table, word) for word in split]

    def _split(self, line: str) -> list[str]:
        try:
            return words(line)
        except UsageError as error:
            raise self.table.complaint(error.message) from None

    def _placed(self, word: str) -> str:
        if word.startswith((".@", "..@")):  # a commit of the checkout that the file lies in
            word = word.replace("@", "/@", 1)
        return str(self.folder / word) if word.startswith(("./", "../")) else word

    def _model(self, name: str) -> str:
        """A path starts at the file's folder. What is not there may be the name of an Ollama model."""
        return str(self.folder / name) if name and os.access(self.folder / name, os.F_OK) else name

    def _spec(self, source: str) -> str:
        return str(self.folder / source) if source.endswith(".toml") else source

    @staticmethod
    def _text(table: Table, key: str) -> str:
        return _expanded(table, table.get(key, str, ""))


@dataclass(frozen=True)
class Config:
    entries: Mapping[str, Entry] = field(default_factory=dict)
    place: str = ""


def read_config(given: str) -> Config:
    """The file that was given, or else the nearest one, from the current folder upwards."""
    for path in [Path(given).expanduser()] if given else _candidates():
        if not given and path.name == "pyproject.toml" and not _mentions_sayback(path):
            continue
        table = read_toml(path)
        if path.name == "pyproject.toml" or "tool" in table.values:
            if not given and "sayback" not in table.table("tool").values:
                continue
            table = Table(table.table("tool").get("sayback", dict, {}), f"{path}, [tool.sayback]")
        table.allow(["targets"])
        targets = table.table("targets")
        for name in targets.values:
            if not re.fullmatch(r"\w[\w.+-]*", name):
                raise targets.complaint(f"{name!r} cannot be a target's name", "Use letters, digits and . _ + -")
        named = {name: Table(targets.get(name, dict), f"{path}, target {name!r}") for name in targets.values}
        return Config({name: Entry(_checked(each), path.absolute().parent) for name, each in named.items()}, str(path))
    return Config()


def _candidates() -> list[Path]:
    folders = (Path.cwd(), *Path.cwd().parents)
    paths = (folder / name for folder in folders for name in ("sayback.toml", "pyproject.toml"))
    return [path for path in paths if os.access(path, os.F_OK) and path.is_file()]


def _mentions_sayback(path: Path) -> bool:
    """Another project's file, which may be unreadable or invalid, must not stop a run."""
    try:
        return "sayback" in read_text(path)
    except UsageError:
        return False


def _checked(table: Table) -> Table:
    if "api_key" in table.values:
        raise table.complaint("a key does not belong in this file", "Name its variable with api_key_env.")
    if table.values and all(isinstance(value, dict) and key not in _KEYS for key, value in table.values.items()):
        raise table.complaint("it holds only tables", 'A name with a dot needs quotes: [targets."ollama-0.24"]')
    table.allow(_KEYS)
    forms = [key for key in _FORMS if key in table.values]
    if len(forms) != 1 or not table.values[forms[0]]:
        raise table.complaint("give exactly one of 'url', 'target' and 'command'")
    if forms != ["command"] and (stray := [key for key in _COMMAND_KEYS if key in table.values]):
        hint = "Write variables as NAME=value in 'engine_args'." if (stray[0], forms[0]) == ("env", "target") else ""
        raise table.complaint(f"{stray[0]!r} goes with 'command', not with {forms[0]!r}", hint)
    return table


def _expanded(table: Table, text: str) -> str:
    def value(match: re.Match[str]) -> str:
        if not (found := os.environ.get(match[1])):
            raise table.complaint(f"the variable {match[1]} is not set")
        if re.search(r"(?i)key|token|secret|passw|auth", match[1]):
            keep_secret(found)
        return found

    if "\0" in text:
        raise table.complaint("a value holds a NUL character")
    return re.sub(r"\$\{(\w+)\}", value, text)
