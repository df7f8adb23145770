"""Choosing the finding, gathering its files, and saving them. A model's real weights never go into a bundle."""

import io
import json
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from sayback.bundle.pages import issue, readme
from sayback.bundle.scripts import scripts_of
from sayback.bundle.subject import Subject
from sayback.errors import UsageError, suggestion
from sayback.files import replacing, write_atomically
from sayback.launches import VARIANTS
from sayback.models.derived.files import DerivedFiles
from sayback.models.derived.spec import DerivedSpec, ProjectorSpec, derived_of
from sayback.models.ref import Model, ModelRef
from sayback.models.spec import Spec
from sayback.models.store import ModelStore, build_with, cached_twin_path, ref_in_report
from sayback.models.twin.spec import TwinSpec, twin_of
from sayback.models.twin.weights import CONTEXT
from sayback.models.user_model import UserModel, user_models
from sayback.policy.comparison import Comparison
from sayback.policy.verdict import findings
from sayback.render.findings import finding_of, raw_reply
from sayback.results.ids import matches
from sayback.results.record import FAILED, SETUP, Report, Result, TargetInfo
from sayback.settings import Settings
from sayback.targets import ollama, reaper
from sayback.text import encodable

_GIVE_IT = "Give the model, as it was then, with --for MODEL."


def findings_in(record: Report | Comparison, pattern: str) -> Report:
    """Of a gate, NEW's results where it differed, unless the pattern names only a failure that both sides share."""
    if isinstance(record, Report):
        return record
    differing = tuple(each.new for each in (*record.regressions, *record.changes))

    def is_named_in(results: Sequence[Result]) -> bool:
        return any(result.outcome in FAILED and matches(pattern, result.id) for result in results)

    if pattern and not is_named_in(differing) and is_named_in(record.new.results):
        return record.new
    return replace(record.new, results=differing)


def passed_on(record: Report | Comparison, result: Result) -> TargetInfo | None:
    """A gate's OLD, if that passed."""
    if isinstance(record, Report):
        return None
    passed = {each.id for each in (*record.regressions, *record.changes) if each.old.outcome == "pass"}
    return record.old.target if result.id in passed else None


def chosen(report: Report, pattern: str) -> Result:
    """The failure that an id, or a leading part of one, names. Of one check's failures, the one that reports show."""
    failures = [result for result in report.results if result.outcome in FAILED]
    if not failures:
        raise UsageError("the report holds no failure, so there is nothing to bundle")
    exact = [result for result in failures if result.id == pattern]
    groups = findings(exact or [result for result in failures if matches(pattern or "*", result.id)])
    if len(groups) == 1:
        return finding_of(groups[0]).symptoms[0].result
    raise _no_choice(report, pattern, failures, groups)


def _no_choice(report: Report, pattern: str, failures: list[Result], groups: list[list[Result]]) -> UsageError:
    checks = [group[0].check_or_id for group in groups or findings(failures)]
    listing = "\n  ".join(["Name one of:", *checks])
    if groups:
        return UsageError(f"a bundle holds one finding, and {len(groups)} checks failed", listing)
    if any(matches(pattern, result.id) for result in report.results):
        return UsageError(f"{pattern} did not fail in this report", listing)
    near = suggestion(pattern, [*checks, *(result.id for result in failures)])
    return UsageError(f"the report holds no result {pattern!r}", near or listing)


def files_of(subject: Subject, specs: Mapping[str, Spec], source: tuple[str, ...]) -> dict[str, bytes]:
    """`source` is what `source_of` gives. A measurement is left out, since it may be one of the user's texts."""
    report, result = subject.report, replace(subject.result, measured=None, folded=None)
    texts: dict[str, str] = {}
    for number, evidence in enumerate(result.evidence, 1):
        turn = f"-{number}" if len(result.evidence) > 1 else ""
        texts |= {f"request{turn}.txt": evidence.request, f"reply{turn}.txt": raw_reply(evidence)}
    if result.log:
        texts["server.log"] = f"{result.log}\n"
    texts["result.json"] = json.dumps(asdict(result), indent=1) + "\n"
    if subject.good_reply:
        texts["good-reply.txt"] = subject.good_reply
    models = _model_files(report, result, specs, source)
    model = next((name for name in models if name.endswith(".gguf")), "")
    texts["ISSUE.md"] = issue(subject, model, can_tell=bool(result.repro and subject.fault.signs))
    files = scripts_of(result, subject.fault) | models
    files |= {name: encodable(text).encode() for name, text in texts.items()}
    return {"README.md": readme(subject, files, model).encode(), **files}


def _model_files(
    report: Report, result: Result, specs: Mapping[str, Spec], source: tuple[str, ...]
) -> dict[str, bytes]:
    """Built again, and held to the fingerprint of the file that the run used."""
    ref = ref_in_report(result.model)
    if result.suite == SETUP:
        return {}
    if ref.kind in (DerivedSpec, ProjectorSpec) or isinstance(specs.get(ref.name), DerivedSpec):
        return _derived_files(report, result, source)
    if ref.kind is TwinSpec:
        return _twin_files(report, result, source)
    if ref.kind:
        return {}
    return _fixture_files(report, result, specs)


def _fixture_files(report: Report, result: Result, specs: Mapping[str, Spec]) -> dict[str, bytes]:
    ref = ref_in_report(result.model)
    spec = specs.get(ref.name)
    if used := report.fixtures.get(result.model):
        spec = next((each for each in (spec, *specs.values()) if each and each.fingerprint == used), None)
        if not spec:
            raise UsageError(
                f"the run used another {result.model}.gguf than this sayback builds: its fingerprint was {used}",
                "Give the run's own spec with --fixture, or run again with this version of sayback.",
            )
    elif not spec or result.repro:  # a request went to a model of the user's own
        return {}
    with tempfile.TemporaryDirectory() as folder:
        model = replace(build_with(ref.launches, spec, Path(folder)), name=result.model)
        files = _files_in(Path(folder), model)
    if result.launch:
        is_for_ollama = ollama.modelfile_name(model) in result.launch
    else:
        is_for_ollama = ollama.model_name(model) in result.repro
    return files | _modelfile(model) if is_for_ollama else files


def source_of(report: Report, result: Result, given: tuple[str, ...]) -> tuple[str, ...]:
    """The values of --for that give the run's twin or miniature: those given now, or else the run's if they do."""
    ref, used = ref_in_report(result.model), report.fixtures.get(result.model)
    if ref.kind not in (TwinSpec, DerivedSpec, ProjectorSpec):
        return ()
    if given:
        if not _gives(given, ref, used):
            hint = f"It needs the name {ref.name}, and the header and template that it had then."
            raise UsageError("--for is not the model that the run used", hint)
        return given
    recorded = report.selection.for_models
    for names in (*((name,) for name in recorded), recorded):  # a model's name can depend on the others
        with suppress(UsageError):
            if _gives(names, ref, used):
                return names
    return ()


def _gives(names: tuple[str, ...], ref: ModelRef, fingerprint: str | None) -> bool:
    made = [_made_for(model, ref) for model in user_models(names) if model.name == ref.name]
    return any(fingerprint in (None, spec.fingerprint) for spec in made)


def _made_for(model: UserModel, ref: ModelRef) -> Spec:
    if ref.kind is ProjectorSpec and model.projector:
        return derived_of(model, ProjectorSpec)
    if ref.kind is TwinSpec or not model.lists_tensors:
        return twin_of(model)
    return derived_of(model).in_variant(next((each for each in ref.launches if each in VARIANTS), None), {})


def _twin_files(report: Report, result: Result, source: tuple[str, ...]) -> dict[str, bytes]:
    if source:
        model = ModelStore(Settings(for_models=source), reaper.scratch()).model(ref_in_report(result.model))
    else:
        fingerprint = report.fixtures.get(result.model, "")
        model = Model(result.model, cached_twin_path(result.model, fingerprint), context=CONTEXT)
        is_plain = fingerprint.isalnum() and model.path.stem == result.model  # a report may come from anyone
        if not (is_plain and model.path.is_file()):
            raise UsageError(f"{result.model}.gguf is not in the cache, and its model has moved or changed", _GIVE_IT)
    files = {model.path.name: model.path.read_bytes()}
    return files | _modelfile(model) if ollama.model_name(model) in result.repro else files


def _derived_files(report: Report, result: Result, source: tuple[str, ...]) -> dict[str, bytes]:
    """In the shapes that the run's engine wanted."""
    ref = ref_in_report(result.model)
    if ref.kind and not source:
        raise UsageError(f"the header that {result.model}.gguf was derived from has moved or changed", _GIVE_IT)
    with tempfile.TemporaryDirectory() as folder:
        spec = ModelStore(Settings(for_models=source), Path(folder)).model(ref.plain).spec
        assert isinstance(spec, DerivedSpec)
        model = DerivedFiles(Path(folder), report.shapes).written(spec, ref)
        if model.spec and report.fixtures.get(result.model, model.spec.fingerprint) != model.spec.fingerprint:
            hint = "Run again with this version of sayback."
            raise UsageError(f"the run used another {result.model}.gguf than this sayback builds", hint)
        files = _files_in(Path(folder), model)
    return files | _modelfile(model) if ollama.model_name(model) in result.repro + result.launch else files


def _files_in(folder: Path, model: Model) -> dict[str, bytes]:
    """The model's own file comes first."""
    paths = [model.path, *sorted(filter(Path.is_file, folder.rglob("*")))]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in dict.fromkeys(paths)}


def _modelfile(model: Model) -> dict[str, bytes]:
    return {ollama.modelfile_name(model): ollama.modelfile(model, f"./{model.path.name}").encode()}


def save(files: Mapping[str, bytes], path: Path) -> None:
    if path.suffix.lower() == ".zip":
        write_atomically(path, _zipped(files, path.stem))
        return
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} exists, and is no empty folder", "Name a new folder, or a file that ends in .zip.")
    with replacing(path) as draft:
        draft.mkdir()
        for name, data in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_bytes(data)
            (draft / name).chmod(_mode(name))


def _zipped(files: Mapping[str, bytes], folder: str) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(f"{folder}/{name}")
            entry.external_attr = (0o100000 | _mode(name)) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _mode(name: str) -> int:
    return 0o755 if name.endswith(".sh") else 0o644
