"""A bundle's README, and the text of an issue. Both are for a reader who has never heard of sayback."""

import re
from collections.abc import Iterator, Mapping

from sayback.bundle.subject import Subject
from sayback.models.user_model import MODEL
from sayback.render import gfm
from sayback.render.findings import Cause, Fact, at_fault, facts_of, finding_of, raw_reply, script_facts, script_line
from sayback.render.markdown import fact_line, reproduction
from sayback.render.shell import portable
from sayback.results.record import SETUP, Result
from sayback.text import clipped

_ABOUT = {
    "ISSUE.md": "the text of an issue",
    "reproduce.sh": "shows the fault",
    "reproduce.py": "the same, with no shell",
    "steps.json": "the launch and the requests, for reproduce.py",
    "verdict.py": "tells from the reply whether the fault shows",
    "fault.json": "what the fault looks like in a reply",
    "good-reply.txt": "the raw reply of a version without the fault",
    "serve.sh": "the launch line",
    "request.sh": "the request, as a command",
    "request": "the request, as it was sent",
    "reply": "the raw reply; a byte that is not UTF-8 is written as `\\xNN`",
    "server.log": "the end of the engine's log",
    "result.json": "the result, as sayback recorded it",
    ".gguf": "the model",
    ".Modelfile": "installs the model in Ollama",
    ".proto": "the protocol, for grpcurl",
    "": "the glue that the script runs",
}
_VARIABLES = {
    "ENGINE": "Set `ENGINE` to your own build of the program that it starts.",
    "PORT": "`PORT` chooses the port.",
}

_ABOUT_TWIN = (
    "The model has a real model's chat template and tokenizer keys, but its weights are built, not trained: cues such "
    "as `@01f@` in the prompt fix every token that the engine samples. So the fault needs no real weights."
)
_ABOUT_ECHO = (
    "The model's weights are built, not trained: it says what its prompt held 256 tokens earlier, and a cue such as "
    "`[[END]]` stands for one token. So the prompt fixes every token that the engine samples."
)
_LONGEST_REPLY = 3000


def why_no_request(result: Result) -> str:
    if result.repro or result.evidence:
        return ""
    if result.suite == SETUP:
        return "There is no request and no script: the finding is about how the engine was set up."
    if result.suite == MODEL:
        return "There is no request and no script: the report holds none. Texts that --texts gave are never included."
    return "There is no request and no script: the report holds none for this finding."


def readme(subject: Subject, files: Mapping[str, bytes], model: str) -> str:
    report, result = subject.report, subject.result
    facts = [Fact("engine", str(report.target)), *script_facts(result, "scripted tokens"), *facts_of(result)]
    about = {name: next(text for part, text in _ABOUT.items() if part in name) for name in files}
    parts = [
        f"# {gfm.code(result.id)}",
        gfm.claim(result.claim, result.source),
        "\n".join(map(fact_line, facts)),
        _ABOUT_ECHO if script_line(result) and model and result.model.startswith("echo") else "",
        _ABOUT_TWIN if model and result.model.startswith("twin-") else "",
        "" if model or not result.model else "The model was the reporter's own, and is not included.",
        why_no_request(result),
    ]
    if result.repro:
        parts += [*_steps(result, files, model), *_bisecting(subject)]
    rows = [[gfm.code(name, cell=True), text] for name, text in about.items()]
    parts += ["## Files", gfm.table(["File", "Holds"], rows)]
    return gfm.page(parts)


def _steps(result: Result, files: Mapping[str, bytes], model: str) -> Iterator[str]:
    sentences = ["This needs bash and Python 3, and no sayback."]
    if not result.launch and re.search(r"\b(grp)?curl ", result.repro):
        sentences.append(f"First serve {gfm.code(model) or 'the model'} at the script's address.")
    script = files.get("serve.sh") or files["request.sh"]
    sentences += [text for name, text in _VARIABLES.items() if f"\n{name}=".encode() in script]
    yield from ("## Reproduce", " ".join(sentences), gfm.block("bash reproduce.sh", "sh"))
    if "reproduce.py" in files:
        yield "In PowerShell, or anywhere without bash: `python reproduce.py ENGINE`."
    if result.rate:
        yield "The fault shows only now and then, so repeat the request."


def _bisecting(subject: Subject) -> Iterator[str]:
    if not subject.fault.signs:
        yield "The script cannot tell this fault from the reply, and exits 125. Compare it with the values above."
        return
    yield "It exits 1 if the fault shows, 0 if it does not, and 125 if that cannot be told. To find the commit:"
    build = "cmake -B build && cmake --build build -j --target llama-server || exit 125"
    if "llama-server" in subject.result.launch:
        yield gfm.block(f"git bisect run sh -c '{build}; ENGINE=build/bin/llama-server bash BUNDLE/reproduce.sh'", "sh")
    else:
        yield gfm.block("git bisect run sh -c 'BUILD || exit 125; bash BUNDLE/reproduce.sh'", "sh")


def issue(subject: Subject, model: str, *, can_tell: bool) -> str:
    """`model` is the name of the model's file, if the bundle holds it."""
    result = subject.result
    gist = Cause((finding_of([result]),)).gist
    title = result.check_or_id.rpartition("/")[2].replace("_", " ")
    versions = [f"- fails on: {gfm.code(str(subject.report.target))}"]
    if subject.good:
        versions.append(f"- works on: {gfm.code(subject.good)}")
    if device := subject.report.target.setup and subject.report.target.setup.device:
        versions.append(f"- device: {gfm.code(str(device))}")
    parts = [
        f"# {'Regression' if subject.good else 'Bug'} in {gfm.code(title)}: {gfm.code(clipped(gist, 160))}",
        "\n".join(versions),
        "## What should happen",
        gfm.claim(result.claim, result.source),
        "## What happens",
        "\n".join(map(fact_line, [*script_facts(result, "the model's tokens"), *facts_of(result)])),
        _reply("The reply", raw_reply(at_fault(result))),
        _reply("The reply of the version that works", subject.good_reply),
        "## To reproduce",
        f"The attached bundle holds {gfm.code(model)}." if model else "The model is not attached.",
        _ABOUT_ECHO if at_fault(result).script and result.model.startswith("echo") else "",
        _ABOUT_TWIN if result.model.startswith("twin-") else "",
        why_no_request(result),
        *reproduction(portable(result.launch), portable(result.repro)),
        "Its `reproduce.sh` exits 1 while the fault shows, so `git bisect run` can use it." if can_tell else "",
    ]
    return gfm.page(parts)


def _reply(title: str, text: str) -> str:
    return gfm.folded(title, gfm.block(clipped(text, _LONGEST_REPLY))) if text else ""
