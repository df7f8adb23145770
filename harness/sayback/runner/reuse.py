"""Today's OLD is yesterday's NEW. Raw results are kept for each model, under a key of all that bears on them."""

import hashlib
import os
import platform
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import psutil

from sayback.checks.catalogue import Case, is_shipped, shipped
from sayback.engine.session import session_with
from sayback.errors import Failure, SaybackError
from sayback.exchange import WHOLE
from sayback.files import read_text, sha256_of, write_atomically
from sayback.models.gguf_header import header_bytes
from sayback.models.real import RealSpec
from sayback.models.ref import ECHO, ModelRef
from sayback.models.store import specs_with
from sayback.models.user_model import UserModel, user_models
from sayback.paths import FIXTURES, GOLDEN, PACKAGE, SUITES, cache_folder
from sayback.protocols.client import minimal_request
from sayback.results.loading import load_report
from sayback.results.record import Report, Result
from sayback.selection import Selection
from sayback.system import WINDOWS
from sayback.targets import launch
from sayback.targets.kinds import Starter
from sayback.targets.resolve import Resolved

_KEPT_FOR = 14 * 86_400  # seconds since a file was last used
_LARGE, _SETTLED = 2**20, 3  # bytes; and seconds, since a file's times may be coarse
_PROGRAMS = ("llama-server", "ollama", "localai-backend")  # the kinds of target that need no interpreter
_WEIGHTS_IN_A_FOLDER = (".safetensors", ".bin", ".pt", ".pth", ".gguf")
# They say what runs, or how it is judged afterwards. Any other setting, also a future one, is part of the key.
_OF_NO_EFFECT = (
    "target", "label", "suites", "apis", "all", "for_models", "require", "strict", "known", "config", "build_command",
    "build_target", "speed_tolerance",
)  # fmt: skip


@dataclass(frozen=True)
class KeptResults:
    target: Resolved
    files: dict[Path, list[Case]] = field(default_factory=dict)  # the cases that each file is for

    @classmethod
    def of(cls, target: Resolved, cases: Sequence[Case]) -> "KeptResults":
        """Real weights are never taken from here, nor the user's own checks, which may import anything."""
        groups: dict[ModelRef, list[Case]] = defaultdict(list)
        for case in cases:
            if is_shipped(case.function) and case.place.model.kind is not RealSpec:
                groups[case.place.model].append(case)
        if not groups or not (engine := _engine_key(target)):
            return cls(target)
        specs = specs_with(target.settings.fixtures)
        own = {model.name: _model_key(model) for model in user_models(target.settings.for_models)}
        files = {}
        for ref, group in groups.items():
            model = own.get(ref.name) if ref.kind else (ref.name in specs and specs[ref.name].fingerprint)
            key = _digest(_own_key(), engine, model, sorted(case.id for case in group))
            files[cache_folder() / "results" / f"{key}.json"] = group
        return cls(target, files)

    def taken(self, selection: Selection) -> list[Report]:
        """Parts of the target's report. A damaged file is as good as none."""
        parts = []
        for path, cases in self.files.items():
            with suppress(SaybackError, OSError):
                part = load_report(path)
                if {case.id for case in cases} <= {result.id for result in part.results}:
                    info = self.target.info(part.target.version, part.target.setup)
                    parts.append(replace(part, target=info, selection=selection, seconds=0, reused=len(part.results)))
                    path.touch()
        return parts

    def keep(self, report: Report) -> None:
        """A cache that cannot be written costs only time."""
        if report.partial or report.obstacle or not self.files:
            return
        by_model = defaultdict(list)
        for result in report.results:
            if result.check in shipped().checks:
                by_model[result.model].append(result)
        with suppress(SaybackError, OSError):
            for path, cases in self.files.items():
                ref = cases[0].place.model
                if not any(map(_may_be_chance, by_model[str(ref)])):
                    write_atomically(path, _part_of(report, ref, by_model[str(ref)]).dumps(indent=None))
            for path in (cache_folder() / "results").iterdir():
                if path.stat().st_mtime < time.time() - _KEPT_FOR:
                    path.unlink()


def _may_be_chance(result: Result) -> bool:
    """Whether a busy machine can cause it."""
    ended = result.unfolded()
    return ended.outcome == "error" or ended.fault == "hang" or ended.load_failed


def _part_of(report: Report, ref: ModelRef, results: Sequence[Result]) -> Report:
    return replace(
        report,
        results=tuple(results),
        fixtures={name: each for name, each in report.fixtures.items() if name == str(ref)},
        shapes={name: each for name, each in report.shapes.items() if name == str(ref.plain)},
        plan=report.plan.narrowed({result.id for result in results}),
        reused=0,
    )


def _engine_key(target: Resolved) -> str:
    """Nothing, if sayback cannot know the engine's files. It is started, since only then are its libraries known."""
    settings = target.settings
    if target.starter is not Starter.SAYBACK or settings.in_process or settings.any_model:
        return ""
    try:
        files = _own_files(target)
        if not files:
            return ""
        with session_with(target) as session:
            engine = session.engine(ECHO)
            route = next(route for route in WHOLE if route in engine.client.offer.routes)
            if session.send(ECHO, minimal_request(route)).problem or not (engine.process and session.setup):
                return ""
            files += _mapped_by(engine.process.popen.pid)
            setup = replace(session.setup, build="")
        files += _named_in([*launch.words(setup.flags), *setup.variables, *setup.files, *settings.fixtures])
        files += target.golden_files
        options = {name: value for name, value in asdict(settings).items() if name not in _OF_NO_EFFECT}
        return _digest(_contents(files), setup, options, bool(settings.for_models))
    except (Failure, SaybackError, OSError, StopIteration, psutil.Error):
        return ""


def _own_files(target: Resolved) -> list[Path]:
    """A script, or an interpreter that sayback did not set up, may read anything."""
    kind, _, line = target.settings.target.partition(":")
    folder = target.installable.install() if target.installable else None
    installed = list(_files_in(folder)) if folder else []
    if target.installable and target.installable.kind:
        return installed
    program = Path(launch.command(line, target.settings, kind)[0]) if line else None
    if program and folder and program.is_relative_to(folder):
        return installed
    if not program or kind not in _PROGRAMS:
        return []
    with program.open("rb") as file:
        return [*installed, program] if file.read(4).startswith((b"\x7fELF", b"MZ")) else []


def _mapped_by(pid: int) -> list[Path]:
    """Libraries, back ends and drivers. macOS does not tell, so there only what sayback installed gets this far."""
    if sys.platform == "darwin":
        return []
    engine = psutil.Process(pid)
    paths = {
        Path(each.path) for process in (engine, *engine.children(recursive=True)) for each in process.memory_maps()
    }
    return [path for path in paths if path.is_absolute() and path.is_file()]


def _model_key(model: UserModel) -> str:
    """Of weights, only their header bears on what is kept."""
    args, projector = model.deployment.args, model.deployment.projector and model.projector
    headers = [header_bytes(each.header) for each in (model, projector) if each and each.header]
    weights = [*(model.header.parts if model.header else ()), *model.deployment.files]
    weights += [path for path in model.files if path.parent == model.path and path.suffix in _WEIGHTS_IN_A_FOLDER]
    beside = [path for path in [*model.files, *_named_in(args)] if path not in weights and path.is_file()]
    about = model.recipe, model.trouble, args, _contents(beside), model.template and _contents([model.template])
    return _digest([hashlib.sha256(each).hexdigest() for each in headers], about)


def _named_in(flags: Sequence[str]) -> list[Path]:
    words = [*flags, *re.split(r"[\s=:,'\"]+", " ".join(flags))]
    return [path for path in map(Path, words) if os.path.isfile(path)]  # noqa: PTH113  (a word may be too long)


@cache
def _own_key() -> str:
    """sayback's code and checks, what they import, and this machine."""
    files = [file for folder in (PACKAGE, SUITES, FIXTURES, GOLDEN) for file in _files_in(folder)]
    packages = sorted(f"{each.name} {each.version}" for each in distributions())
    processor = Path("/proc/cpuinfo")
    features = re.findall(r"(?m)^(?:flags|Features).*", processor.read_text())[:1] if processor.exists() else []
    return _digest(_contents(files), packages, sys.version, platform.machine(), features)


def _files_in(folder: Path) -> Iterator[Path]:
    if folder.is_file():  # the interpreter of an environment
        folder = folder.parents[1]
    return (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)


def _contents(files: Iterable[Path]) -> list[tuple[str, str]]:
    """Without their folders, so that a build which was moved is still the same."""
    return sorted({(path.name, _noted_sha256(path)) for path in set(files)})


def _noted_sha256(path: Path) -> str:
    """That of a large file is noted under the time of its last change, which only Windows lets a program set."""
    status = path.stat()
    if status.st_size < _LARGE or WINDOWS or status.st_ctime > time.time() - _SETTLED:
        return sha256_of(path)
    stamp = _digest(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    note = cache_folder() / "results" / f"{stamp}.sha256"
    with suppress(SaybackError):
        return read_text(note)
    digest = sha256_of(path)
    with suppress(SaybackError):
        write_atomically(note, digest)
    return digest


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
