"""`sayback bundle`."""

import re
from pathlib import Path

import click


@click.command()
@click.argument("path", type=Path, metavar="REPORT")
@click.argument("pattern", default="", metavar="[ID]")
@click.option("-o", "--output", type=Path, metavar="PATH", help="A .zip file, or a new folder. Default: CHECK.zip.")
@click.option("--fixture", "fixtures", multiple=True, metavar="SPEC", help="The run's own fixture spec. Repeatable.")
def bundle(path: Path, pattern: str, output: Path | None, fixtures: tuple[str, ...]) -> None:
    """Pack the evidence for one finding, to attach to an upstream report.

    REPORT is the JSON of a run or a gate. ID is a failed check's id, or a result's. The bundle holds the model, the
    launch line, the request, the raw reply, the server's log, and a script that shows the fault without sayback.
    """
    from sayback.bundle.contents import chosen, files_of
    from sayback.bundle.saving import save
    from sayback.models.catalogue import specs_with
    from sayback.results.loading import load_findings
    from sayback.text import visible

    report = load_findings(path)
    result = chosen(report, pattern)
    files = files_of(report, result, specs_with(fixtures))
    output = output or Path(re.sub(r"\W+", "-", result.check_or_id, flags=re.ASCII).strip("-")[:100] + ".zip")
    save(files, output)
    click.echo(visible(f"{output}: {result.id}\n  {' '.join(files)}", keep="\n"))
