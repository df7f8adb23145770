"""One string picks a target. The configuration is applied here, once, where settings come in."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sayback import system
from sayback.config import Config, find_config
from sayback.errors import UsageError, suggestion
from sayback.models.miniatures import agreed
from sayback.models.remote import local_source
from sayback.models.store import ModelStore
from sayback.models.twin.spec import check_usable
from sayback.models.user_model import user_models
from sayback.redaction import MASK, public_name
from sayback.results.record import TargetInfo
from sayback.results.setup import Setup
from sayback.settings import Settings, options
from sayback.targets import launch, reaper
from sayback.targets.base import Target
from sayback.targets.by_name import Installable, archive_in, installable, is_by_name
from sayback.targets.command import CommandedServer
from sayback.targets.devices import asks_for_gpu, may_use_gpu
from sayback.targets.environment import chosen_devices, public_line
from sayback.targets.install.packages import PACKAGES
from sayback.targets.kinds import KINDS, SCHEMES, Starter, TargetKind
from sayback.targets.model_flags import ByModel, Flags, SplitFlags, split_flags
from sayback.targets.named import BUILD, Command, named_targets

_ELSEWHERE_IN_A_REPORT = ("target", "label", "suites", "require", "strict", "known", "apis", "all", "for_models")


@dataclass(frozen=True)
class Resolved:
    """Settings with all that a named target adds to them."""

    given: str  # the target, as the user wrote it
    settings: Settings
    command: Command | None = None
    config: Config = field(default_factory=Config)
    installable: Installable | None = None
    options: tuple[str, ...] = ()  # as the user gave them, without secrets

    def __str__(self) -> str:
        return self.settings.label or self.name

    @property
    def name(self) -> str:
        return public_line(self.given)

    @property
    def starter(self) -> Starter:
        return Starter.COMMAND if self.command else self._kind().starter

    @property
    def can_run_beside_another(self) -> bool:
        """Whether a second engine may run at the same time. A model of the user's own may not fit in memory twice."""
        settings = self.settings
        if self.starter is not Starter.SAYBACK or settings.in_process or settings.any_model:
            return False
        if any(map(asks_for_gpu, self.args_of_models)):
            return False
        if self.installable and self.installable.on_cpu and not asks_for_gpu(self._line):
            return True
        return not may_use_gpu(self._line)

    def info(self, version: str, setup: Setup | None) -> TargetInfo:
        """What a report says of the target, given what its engine told."""
        if setup and self.installable and self.installable.commit:
            setup = replace(setup, build=self.installable.commit)
        info, engine = TargetInfo(self.name, self.settings.label, version, setup, self.options), self.installable
        return replace(info, source=engine.source, libraries=engine.libraries) if engine else info

    @property
    def files(self) -> list[Path]:
        """What a run reads, and so no output may replace. Any word of the target may name a file."""
        settings, command = self.settings, self.command
        names = [settings.known, settings.config, str(self.config.path or ""), settings.texts, settings.target]
        names += [settings.model, settings.embedding_model, *settings.fixtures, *settings.bindings]
        names += map(str, self.golden_files)
        names += re.split(r"[\s=:,'\"]+", f"{settings.target} {settings.engine_args}")
        with suppress(ValueError):
            names += system.split(f"{settings.target.partition(':')[2]} {settings.engine_args}")
        names += [*command.generating, *command.embedding] if command else []
        own = [file for model in user_models(settings.for_models) for file in model.files]
        return [*(Path(name) for name in names if name), *own]

    @property
    def golden_files(self) -> list[Path]:
        """Those beside the user's tables of miniatures."""
        paths = [agreed.path_for(table) for table in self.settings.fixtures if Path(table).name]
        return [path for path in paths if path.is_file()]

    def changed(self, **values: Any) -> "Resolved":
        return replace(self, settings=replace(self.settings, **values))

    def open(self) -> Target:
        """An engine that is named by its version is installed. Nothing is started or contacted yet."""
        settings = self.settings
        self._check_options()
        if self.starter is Starter.NOBODY:
            return self._kind().open(settings.target, settings)
        line = settings.target.partition(":")[2]
        if self.starter is Starter.CODE:
            return self._kind().open(line, settings)
        _check_started(settings)
        if self.installable:
            place = self.installable.place()
            if self.installable.kind:
                line = shlex.join([str(place), *self.installable.flags])
        return self._by_model(line)

    def _check_options(self) -> None:
        """What the file of settings gives is for whichever target can use it, and so is not refused."""
        settings, of_the_file = self.settings, self.config.options
        if not 0 < settings.timeout <= 86_400:
            raise UsageError(
                f"--timeout must be a number of seconds above 0 and at most a day, not {settings.timeout:g}"
            )
        if settings.in_process and (self.command or settings.target.partition(":")[0] != "binding"):
            raise UsageError("--in-process is for the target `binding` alone")
        has_bindings = settings.bindings not in ((), of_the_file.get("bindings"))
        if has_bindings and (self.command or self._kind() not in (KINDS["libllama"], KINDS["exec"], KINDS["python"])):
            raise UsageError("--binding is judged only against a library", "Name one, as in libllama@9222.")
        if self.starter is Starter.NOBODY and settings.engine_args not in ("", of_the_file.get("engine_args")):
            raise UsageError("extra engine flags have no effect on a server that is already running")

    def _by_model(self, line: str) -> Target:
        """If some flags belong to one model, the engine is opened once for each set of them."""
        settings = self.settings
        with_keys = settings.any_model or bool(settings.for_models)
        in_line = SplitFlags()  # a command of the user's own is run as it is written
        if self.starter is Starter.SAYBACK:
            in_line = split_flags(launch.path_and_words(line), with_keys=with_keys)
        extra = split_flags(launch.words(settings.engine_args), with_keys=with_keys)
        if not (in_line.of_a_model or extra.of_a_model or self.args_of_models):
            return self._started(line, settings)
        if in_line.of_a_model:
            line = shlex.join(in_line.shared)

        def open_with(flags: Flags) -> Target:
            return self._started(line, replace(settings, engine_args=shlex.join([*extra.shared, *flags])))

        return ByModel(open_with, in_line.of_a_model + extra.of_a_model, settings)

    def _started(self, line: str, settings: Settings) -> Target:
        if self.command:
            return CommandedServer(self.command, settings)
        return self._kind().open(line, settings)

    def store(self, context: int = 0) -> ModelStore:
        """`context` is that of a model of the user's own."""
        from_files = False
        with suppress(UsageError):  # a conftest.py can supply a target under any name
            from_files = self.starter in (Starter.SAYBACK, Starter.COMMAND)
        return ModelStore(self.settings, reaper.scratch(), from_files=from_files, context=context)

    @property
    def _line(self) -> str:
        return " ".join([*chosen_devices(), self.settings.target, self.settings.engine_args])

    @property
    def args_of_models(self) -> list[str]:
        return list(filter(None, (" ".join(each.deployment.args) for each in user_models(self.settings.for_models))))

    def _kind(self) -> TargetKind:
        if self.installable and self.installable.kind:
            return KINDS[self.installable.kind]
        word = self.settings.target.partition(":")[0]
        if kind := SCHEMES.get(word.lower()) or KINDS.get(word):
            return kind
        if entry := named_targets(self.config).get(self.given):
            error = _unknown(self.settings.target, Config())
            raise entry.complaint(error.message, error.hint)
        raise _unknown(self.given, self.config)


def resolve(settings: Settings, *, judging: bool = False, latest: str = "") -> Resolved:
    """A command that is `judging` with the suites also takes the options and the models of the file of settings.

    `latest` is what `@latest` has already been found to mean, by the process that shares out the work.
    """
    resolved = replace(configured(settings, judging=judging), options=tuple(_options_of(settings)))
    settings = resolved.settings
    check_usable(settings.for_models, settings.suites)
    if not is_by_name(settings.target):
        return replace(resolved, installable=archive_in(settings.target))
    engine = installable(settings, latest, next(filter(asks_for_gpu, resolved.args_of_models), ""))
    resolved = replace(resolved, settings=replace(settings, label=settings.label or engine.label), installable=engine)
    return resolved if engine.kind else _as_built(resolved, engine)


def _as_built(commit: Resolved, engine: Installable) -> Resolved:
    """With the target that --build-target names, in this commit's folder."""
    wanted, folder = commit.settings.build_target, engine.folder
    assert folder
    settings = replace(commit.settings, target=wanted)
    settings = replace(settings, engine_args=f"{shlex.join(engine.flags)} {settings.engine_args}".strip())
    config = commit.config if commit.config.path else find_config(settings.config)
    entry = named_targets(config).get(wanted)
    settings, command = (entry.applied(settings), entry.command()) if entry else (settings, None)
    if BUILD not in f"{settings.target} {command} {command and command.env}":
        raise UsageError(f"--build-target does not use {BUILD}, so each commit would be the same engine")
    kind, colon, line = settings.target.partition(":")
    words = [word.replace(BUILD, str(folder)) for word in launch.words(line)]
    built = replace(
        commit,
        settings=replace(settings, target=kind + colon + shlex.join(words)),
        command=command and command.built_in(folder),
    )
    if not command and (kind not in KINDS or built.starter is Starter.CODE):
        kinds = ", ".join(name for name, each in KINDS.items() if each.starter is not Starter.CODE)
        raise UsageError("--build-target is a named command, or KIND:PATH", f"KIND is one of {kinds}.")
    return built


def _options_of(settings: Settings) -> Iterator[str]:
    for option in options():
        if option.name in _ELSEWHERE_IN_A_REPORT or not settings.was_given(option.name):
            continue
        value = getattr(settings, option.name)
        if option.type is bool:
            yield f"--{option.flag}"
            continue
        for each in value if option.type is tuple else [value]:
            text = f"{each:g}" if option.type is float else str(each)
            if option.name == "headers":
                text = f"{text.partition(':')[0] if ':' in text else MASK}: {MASK}"
            yield f"--{option.flag}={public_line(text)}"


def configured(given: Settings, *, judging: bool) -> Resolved:
    """The command line comes first, then a named target, and then the top of the file."""
    may_be_named = not re.search("[:@]", given.target)
    needs_the_file = judging or may_be_named or given.config or given.for_models
    config = find_config(given.config) if needs_the_file else Config()
    entry = named_targets(config).get(given.target)
    settings = entry.applied(given) if entry else given
    if judging:
        settings = config.applied(settings)
    sources = tuple(local_source(config.source_of(name)) for name in settings.for_models)
    return Resolved(given.target, replace(settings, for_models=sources), entry.command() if entry else None, config)


def sources_of(for_models: tuple[str, ...]) -> tuple[str, ...]:
    """The values of --for as a run has them, for a command without a target."""
    return configured(Settings(for_models=for_models), judging=False).settings.for_models if for_models else ()


def _unknown(target: str, config: Config) -> UsageError:
    kind, _, rest = target.partition(":")
    near = "A URL starts with http://." if re.match(r"\d+(/|$)", rest) else suggestion(kind, [*config.targets, *KINDS])
    if package := next((name for name in PACKAGES if re.match(rf"{re.escape(name)}($|[ :=-]+[bv]?\d)", target)), ""):
        near = f"To have it installed, write {package}@VERSION or {package}@latest."
    forms = f"Targets: a URL, NAME@VERSION, or KIND:PATH where KIND is one of {', '.join(KINDS)}."
    named = f"{config.path} names {', '.join(config.targets)}." if config.targets else ""
    return UsageError(f"unknown target {public_name(target)!r}", f"{near} {forms} {named}".strip())


def _check_started(settings: Settings) -> None:
    if settings.embedding_url:
        raise UsageError("--embedding-url is for a running server", "An engine that sayback starts loads each model.")
    if settings.any_model:
        hint = "For an engine that sayback starts, give --model FILE.gguf or --embedding-model FILE.gguf."
        files = [path for path in (settings.model, settings.embedding_model) if path]
        if not files:
            raise UsageError("--any-model has no model to judge with", hint)
        if absent := [path for path in files if not Path(path).expanduser().exists()]:
            raise UsageError(f"{absent[0]}: no such file", hint)
