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
from sayback.models.ref import Model
from sayback.models.spec import Spec
from sayback.models.store import ModelStore, build_with, cached_twin_path, ref_in_report
from sayback.models.twin.spec import TwinSpec, twin_of
from sayback.models.twin.weights import CONTEXT
from sayback.models.user_model import user_model
from sayback.policy.verdict import findings
from sayback.render.findings import finding_of, raw_reply
from sayback.results.ids import matches
from sayback.results.record import FAILED, Report, Result
from sayback.settings import Settings
from sayback.targets import ollama, reaper
from sayback.text import encodable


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


def _no_choice(
    report: Report, pattern: str, failures: Sequence[Result], groups: Sequence[Sequence[Result]]
) -> UsageError:
    checks = [group[0].check_or_id for group in groups or findings(failures)]
    listing = "\n".join(["Name one of:", *(f"  {check}" for check in checks)])
    if groups:
        return UsageError(f"a bundle holds one finding, and {len(groups)} checks failed", listing)
    if any(matches(pattern, result.id) for result in report.results):
        return UsageError(f"{pattern} did not fail in this report", listing)
    near = suggestion(pattern, [*checks, *(result.id for result in failures)])
    return UsageError(f"the report holds no result {pattern!r}", near or listing)


def files_of(subject: Subject, specs: Mapping[str, Spec]) -> dict[str, bytes]:
    report, result = subject.report, subject.result
    texts: dict[str, str] = {}
    for number, evidence in enumerate(result.evidence, 1):
        turn = f"-{number}" if len(result.evidence) > 1 else ""
        texts |= {f"request{turn}.txt": evidence.request, f"reply{turn}.txt": raw_reply(evidence)}
    if result.log:
        texts["server.log"] = f"{result.log}\n"
    texts["result.json"] = json.dumps(asdict(result), indent=1) + "\n"
    if subject.good_reply:
        texts["good-reply.txt"] = subject.good_reply
    models = _model(report, result, specs)
    model = next((name for name in models if name.endswith(".gguf")), "")
    texts["ISSUE.md"] = issue(subject, model, can_tell=bool(result.repro and subject.fault.signs))
    files = scripts_of(result, subject.fault) | models
    files |= {name: encodable(text).encode() for name, text in texts.items()}
    return {"README.md": readme(subject, files, model).encode(), **files}


def _model(report: Report, result: Result, specs: Mapping[str, Spec]) -> dict[str, bytes]:
    """Built again, and held to the fingerprint of the file that the run used."""
    ref = ref_in_report(result.model)
    if ref.kind:
        return _twin_files(report, result) if ref.kind is TwinSpec else {}
    used, spec = report.fixtures.get(result.model), specs.get(ref.name)
    if used:
        spec = next((each for each in (spec, *specs.values()) if each and each.fingerprint == used), None)
        if not spec:
            raise UsageError(
                f"the run used another {result.model}.gguf than this sayback builds: its fingerprint was {used}",
                "Give the run's own spec with --fixture, or run again with this version of sayback.",
            )
    if not spec or (result.repro and not used):  # a request went to a model of the user's own
        return {}
    with tempfile.TemporaryDirectory() as folder:
        model = replace(build_with(ref.launches, spec, Path(folder)), name=result.model)
        files = {path.name: path.read_bytes() for path in (model.path, *model.companions.values())}
    if ollama.modelfile_name(model) in result.launch or (
        not result.launch and ollama.model_name(model) in result.repro
    ):
        files |= _modelfile(model)
    return files


def source_of(report: Report, result: Result) -> tuple[str, ...]:
    """The value of --for that gives the run's twin, if that is still there as it was."""
    ref = ref_in_report(result.model)
    if ref.kind is not TwinSpec:
        return ()
    for given in report.selection.for_models:
        with suppress(UsageError):
            model = user_model(given)
            if model.name == ref.name:
                fingerprint = twin_of(model).fingerprint
                if report.fixtures.get(result.model, fingerprint) == fingerprint:
                    return (given,)
    return ()


def _twin_files(report: Report, result: Result) -> dict[str, bytes]:
    model = _twin(report, result)
    files = {model.path.name: model.path.read_bytes()}
    if ollama.model_name(model) in result.repro:
        files |= _modelfile(model)
    return files


def _modelfile(model: Model) -> dict[str, bytes]:
    return {ollama.modelfile_name(model): ollama.modelfile(model, f"./{model.path.name}").encode()}


def _twin(report: Report, result: Result) -> Model:
    if source := source_of(report, result):
        return ModelStore(Settings(for_models=source), reaper.scratch()).model(ref_in_report(result.model))
    fingerprint = report.fixtures.get(result.model, "")
    path = cached_twin_path(result.model, fingerprint)
    is_plain = fingerprint.isalnum() and path.stem == result.model  # a report may come from anyone
    if not (is_plain and path.is_file()):
        hint = "Make the bundle in the folder that the run was made in, with the model as it was then."
        raise UsageError(f"{result.model}.gguf is not in the cache, and its model is gone or has changed", hint)
    return Model(result.model, path, context=CONTEXT)


def save(files: Mapping[str, bytes], path: Path) -> None:
    if path.suffix.lower() == ".zip":
        write_atomically(path, _zipped(files, path.stem))
        return
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} exists, and is no empty folder", "Name a new folder, or a file that ends in .zip.")
    with replacing(path) as draft:
        draft.mkdir()
        for name, data in files.items():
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
