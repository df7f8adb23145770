"""Choosing the finding, and gathering its files."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from sayback.bundle.scripts import scripts_of
from sayback.errors import UsageError, suggestion
from sayback.models.catalogue import build, fingerprint_of
from sayback.models.spec import Spec
from sayback.results import gfm
from sayback.results.digest import Fact, facts_of, finding_of, raw_reply, script_line
from sayback.results.markdown import fact_line
from sayback.results.record import Report, Result
from sayback.results.text import encodable
from sayback.results.verdict import findings, matches
from sayback.targets import ollama

_ABOUT = {
    "reproduce.sh": "shows the fault",
    "serve.sh": "the launch line",
    "request.sh": "the request, as a command",
    "request": "the request, as it was sent",
    "reply": "the raw reply; a byte that is not UTF-8 is written as `\\xNN`",
    "server.log": "the end of the engine's log",
    "result.json": "the result, as sayback recorded it",
    ".gguf": "the model",
    ".Modelfile": "installs the model in Ollama",
    ".py": "the glue that the script runs",
}
_ECHO = (
    "The model's weights are built, not trained: it says what its prompt held 256 tokens earlier, and a cue such as "
    "`[[END]]` stands for one token. So the prompt fixes every token that the engine samples."
)


def chosen(report: Report, pattern: str) -> Result:
    """The failure that an id, or a leading part of one, names. Of one check's failures, the one that reports show."""
    failures = [result for result in report.results if result.outcome in ("fail", "known")]
    if not failures:
        raise UsageError("the report holds no failure, so there is nothing to bundle")
    exact = [result for result in failures if result.id == pattern]
    groups = findings(exact or [result for result in failures if matches(pattern or "*", result.id)])
    if len(groups) == 1:
        return finding_of(groups[0]).symptoms[0].result
    checks = [group[0].check or group[0].id for group in groups or findings(failures)]
    listing = "\n".join(["Name one of:", *(f"  {check}" for check in checks)])
    if groups:
        raise UsageError(f"a bundle holds one finding, and {len(groups)} checks failed", listing)
    if any(matches(pattern, result.id) for result in report.results):
        raise UsageError(f"{pattern} did not fail in this report", listing)
    near = suggestion(pattern, [*checks, *(result.id for result in failures)])
    raise UsageError(f"the report holds no result {pattern!r}", near or listing)


def files_of(report: Report, result: Result, specs: Mapping[str, Spec]) -> dict[str, bytes]:
    texts: dict[str, str] = {}
    for number, evidence in enumerate(result.evidence, 1):
        turn = f"-{number}" if len(result.evidence) > 1 else ""
        texts |= {f"request{turn}.txt": evidence.request, f"reply{turn}.txt": raw_reply(evidence)}
    texts |= {"server.log": f"{result.log}\n"} if result.log else {}
    texts |= {"result.json": json.dumps(asdict(result), indent=1) + "\n"}
    files = scripts_of(result) | _model(report, result, specs)
    files |= {name: encodable(text).encode() for name, text in texts.items()}
    return {"README.md": "\n\n".join(filter(None, _readme(report, result, files))).encode() + b"\n", **files}


def _model(report: Report, result: Result, specs: Mapping[str, Spec]) -> dict[str, bytes]:
    """Built again, and held to the fingerprint of the file that the run used."""
    used, spec = report.fixtures.get(result.model), specs.get(result.model)
    if used:
        spec = next((each for each in (spec, *specs.values()) if each and fingerprint_of(each) == used), None)
        if not spec:
            raise UsageError(
                f"the run used another {result.model}.gguf than this sayback builds: its fingerprint was {used}",
                "Give the run's own spec with --fixture, or run again with this version of sayback.",
            )
    if not spec or (result.repro and not used):  # a request went to a model of the user's own
        return {}
    with tempfile.TemporaryDirectory() as folder:
        model = replace(build(spec, Path(folder, f"{spec.name}.gguf")), name=result.model)
        files = {model.path.name: model.path.read_bytes()}
    name = ollama.modelfile_name(model)
    if name in result.launch or (not result.launch and ollama.model_name(model) in result.repro):
        files[name] = ollama.modelfile(model, f"./{model.path.name}").encode()
    return files


def _readme(report: Report, result: Result, files: Mapping[str, bytes]) -> Iterator[str]:
    script = script_line(result)
    model = next((name for name in files if name.endswith(".gguf")), "")
    facts = [Fact("engine", str(report.target)), *[Fact("tokens sampled", script)] * bool(script), *facts_of(result)]
    yield f"# {gfm.code(result.id)}"
    yield f"{gfm.prose(result.claim)} {gfm.source(result.source)}".strip()
    yield "\n".join(map(fact_line, facts))
    yield _ECHO if script and result.model.startswith("echo") else ""
    yield "" if model else "The model was the reporter's own, and is not included."
    if "reproduce.sh" in files:
        variables = [name for name in ("ENGINE", "PORT") if any(f"{name}=${{".encode() in f for f in files.values())]
        choices = {"ENGINE": " Set `ENGINE` to the path of your own build.", "PORT": " `PORT` chooses the port."}
        yield "## Reproduce"
        serve = "" if "ENGINE" in variables else f" First serve {gfm.code(model) or 'the model'} at the script's URL."
        yield f"This needs no sayback.{serve}{''.join(choices[name] for name in variables)}"
        yield gfm.block("bash reproduce.sh", "sh")
        yield "The fault shows only now and then, so repeat the request." if result.rate else ""
    yield "## Files"
    about = {name: next((text for part, text in _ABOUT.items() if part in name), "") for name in files}
    yield gfm.table(["File", "Holds"], ([gfm.code(name, cell=True), text] for name, text in about.items()))
