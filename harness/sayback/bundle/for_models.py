"""The twin of a finding that --for led to. A model's real weights never go into a bundle."""

from contextlib import suppress

from sayback.errors import UsageError
from sayback.models.ref import Model
from sayback.models.store import ModelStore, cached_twin_path, ref_in_report
from sayback.models.twin.spec import TwinSpec, twin_of
from sayback.models.twin.weights import CONTEXT
from sayback.models.user_model import user_model
from sayback.results.record import Report, Result
from sayback.settings import Settings
from sayback.targets import ollama, reaper


def source_of(report: Report, result: Result) -> tuple[str, ...]:
    """The value of --for that gives the run's twin, if that is still there as it was."""
    for given in report.selection.for_models if _is_twins(result) else ():
        with suppress(UsageError):
            model = user_model(given)
            if model.name == ref_in_report(result.model).name:
                fingerprint = twin_of(model).fingerprint
                if report.fixtures.get(result.model, fingerprint) == fingerprint:
                    return (given,)
    return ()


def files_for(report: Report, result: Result) -> dict[str, bytes]:
    if not _is_twins(result):
        return {}
    model = _twin(report, result)
    files = {model.path.name: model.path.read_bytes()}
    if ollama.model_name(model) in result.repro:
        files[ollama.modelfile_name(model)] = ollama.modelfile(model, f"./{model.path.name}").encode()
    return files


def _is_twins(result: Result) -> bool:
    return ref_in_report(result.model).kind is TwinSpec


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
