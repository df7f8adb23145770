"""The text of an issue for the engine's tracker."""

from sayback.bundle.subject import Subject
from sayback.render import gfm
from sayback.render.causes import Cause
from sayback.render.findings import at_fault, facts_of, finding_of, raw_reply, script_facts
from sayback.render.markdown import fact_line, reproduction
from sayback.render.shell import portable
from sayback.text import clipped

TWIN = (
    "The model has a real model's chat template and tokenizer keys, but its weights are built, not trained: cues such "
    "as `@01f@` in the prompt fix every token that the engine samples. So the fault needs no real weights."
)
ECHO = (
    "The model's weights are built, not trained: it says what its prompt held 256 tokens earlier, and a cue such as "
    "`[[END]]` stands for one token. So the prompt fixes every token that the engine samples."
)
_LONGEST_REPLY = 3000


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
        f"{gfm.prose(result.claim)} {gfm.source(result.source)}".strip(),
        "## What happens",
        "\n".join(map(fact_line, [*script_facts(result, "the model's tokens"), *facts_of(result)])),
        _reply("The reply", raw_reply(at_fault(result))),
        _reply("The reply of the version that works", subject.good_reply),
        "## To reproduce",
        f"The attached bundle holds {gfm.code(model)}." if model else "The model is not attached.",
        ECHO if at_fault(result).script and result.model.startswith("echo") else "",
        TWIN if result.model.startswith("twin-") else "",
        *reproduction(portable(result.launch), portable(result.repro)),
        "Its `reproduce.sh` exits 1 while the fault shows, so `git bisect run` can use it." if can_tell else "",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _reply(title: str, text: str) -> str:
    return gfm.folded(title, gfm.block(clipped(text, _LONGEST_REPLY))) if text else ""
