"""`sayback bundle`."""

import re
from pathlib import Path

import click


@click.command()
@click.argument("path", type=Path, metavar="REPORT")
@click.argument("pattern", default="", metavar="[ID]")
@click.option("-o", "--output", type=Path, metavar="PATH", help="A .zip file, or a new folder. Default: CHECK.zip.")
@click.option("--fixture", "fixtures", multiple=True, metavar="SPEC", help="The run's own fixture spec. Repeatable.")
@click.option("--for", "for_models", multiple=True, metavar="MODEL", help="The run's model, if it is elsewhere now.")
@click.option("--bad", default="", metavar="TARGET", help="The engine with the fault, to shrink the request on.")
@click.option("--good", default="", metavar="TARGET", help="An engine without the fault.")
def bundle(
    path: Path,
    pattern: str,
    output: Path | None,
    fixtures: tuple[str, ...],
    for_models: tuple[str, ...],
    bad: str,
    good: str,
) -> None:
    """Pack the evidence for one finding, to attach to an upstream report.

    REPORT is the JSON of a run or a gate. ID is a failed check's id, or a result's. The bundle holds the text of an
    issue, the model, the smallest request that still fails, the raw reply, and a script for `git bisect run` that needs
    no sayback. Releases that the report names, such as llama.cpp@9222, need no --bad or --good.
    """
    from sayback.bundle.contents import chosen, files_of, findings_in, passed_on, save, source_of
    from sayback.bundle.pages import why_no_request
    from sayback.bundle.subject import subject_of
    from sayback.models.store import specs_with
    from sayback.policy.loading import load_record
    from sayback.settings import Settings
    from sayback.targets.resolve import sources_of
    from sayback.text import visible

    record = load_record(path)
    report = findings_in(record, pattern)
    result = chosen(report, pattern)
    source = source_of(report, result, sources_of(for_models))
    shared = Settings(fixtures=fixtures, suites=(result.suite,), for_models=source)
    subject = subject_of(report, result, passed_on(record, result), bad, good, shared)
    files = files_of(subject, specs_with(fixtures), source)
    output = output or Path(re.sub(r"\W+", "-", result.check_or_id, flags=re.ASCII).strip("-")[:100] + ".zip")
    save(files, output)
    click.echo(visible(f"{output}: {result.id}\n  {' '.join(files)}", keep="\n"))
    if why := why_no_request(result):
        click.echo(why)
    elif subject.untried and result.repro:
        click.echo(visible(f"The request was not made smaller: {subject.untried}", keep="\n"))
