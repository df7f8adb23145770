"""Choosing the finding, and gathering its files."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from sayback.bundle.for_models import files_for
from sayback.bundle.issue import issue
from sayback.bundle.readme import readme
from sayback.bundle.scripts import scripts_of
from sayback.bundle.subject import Subject
from sayback.errors import UsageError, suggestion
from sayback.models.spec import Spec
from sayback.models.store import build_with, ref_in_report
from sayback.policy.verdict import findings
from sayback.render.findings import finding_of, raw_reply
from sayback.results.ids import matches
from sayback.results.record import FAILED, Report, Result
from sayback.targets import ollama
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
    checks = [group[0].check_or_id for group in groups or findings(failures)]
    listing = "\n".join(["Name one of:", *(f"  {check}" for check in checks)])
    if groups:
        raise UsageError(f"a bundle holds one finding, and {len(groups)} checks failed", listing)
    if any(matches(pattern, result.id) for result in report.results):
        raise UsageError(f"{pattern} did not fail in this report", listing)
    near = suggestion(pattern, [*checks, *(result.id for result in failures)])
    raise UsageError(f"the report holds no result {pattern!r}", near or listing)


def files_of(subject: Subject, specs: Mapping[str, Spec]) -> dict[str, bytes]:
    report, result = subject.report, subject.result
    texts: dict[str, str] = {}
    for number, evidence in enumerate(result.evidence, 1):
        turn = f"-{number}" if len(result.evidence) > 1 else ""
        texts |= {f"request{turn}.txt": evidence.request, f"reply{turn}.txt": raw_reply(evidence)}
    texts |= {"server.log": f"{result.log}\n"} if result.log else {}
    texts |= {"result.json": json.dumps(asdict(result), indent=1) + "\n"}
    texts |= {"good-reply.txt": subject.good_reply} if subject.good_reply else {}
    models = _model(report, result, specs)
    model = next((name for name in models if name.endswith(".gguf")), "")
    texts["ISSUE.md"] = issue(subject, model, can_tell=bool(result.repro and subject.fault.signs))
    files = scripts_of(result, subject.fault) | models
    files |= {name: encodable(text).encode() for name, text in texts.items()}
    return {"README.md": readme(subject, files).encode(), **files}


def _model(report: Report, result: Result, specs: Mapping[str, Spec]) -> dict[str, bytes]:
    """Built again, and held to the fingerprint of the file that the run used."""
    ref = ref_in_report(result.model)
    if ref.kind:
        return files_for(report, result)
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
    name = ollama.modelfile_name(model)
    if name in result.launch or (not result.launch and ollama.model_name(model) in result.repro):
        files[name] = ollama.modelfile(model, f"./{model.path.name}").encode()
    return files
