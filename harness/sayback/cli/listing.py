"""`sayback list`."""

import json
from typing import Any

import click

from sayback.cli.options import selection_options
from sayback.settings import Settings


@click.command("list")
@click.option("--suite", "suites", multiple=True, metavar="NAME", help="List only this suite. Repeatable.")
@click.option("--api", "apis", multiple=True, metavar="NAME", help="List this API's checks. Default: openai.")
@click.option("--all", "everything", is_flag=True, help="List those of every API and every opt-in suite.")
@click.option("--for", "for_models", multiple=True, metavar="MODEL", help="Also list those for this model. Repeatable.")
@selection_options
@click.option("--ids", is_flag=True, help="Print the id of every result, one a line.")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
@click.option("--markdown", is_flag=True, help="Print a Markdown page, by default of every check.")
def listing(
    suites: tuple[str, ...],
    apis: tuple[str, ...],
    everything: bool,
    for_models: tuple[str, ...],
    ids: bool,
    as_json: bool,
    markdown: bool,
    **values: Any,
) -> None:
    """List the checks, with claim, level and source."""
    from sayback.policy.verdict import findings
    from sayback.render.markdown import checklist
    from sayback.runner.cases import blank_results
    from sayback.selection import Selection
    from sayback.targets.resolve import configured

    everything = everything or (markdown and not (suites or apis))
    target = configured(Settings(suites=suites, apis=apis, all=everything, for_models=for_models), judging=True)
    selection = Selection.of(
        target.settings, keyword=values["keyword"], checks=values["checks"] or target.config.checks
    )
    results = blank_results(selection, target.settings)
    groups = sorted(findings(results), key=lambda group: group[0].suite)
    if ids:
        click.echo("\n".join(sorted(result.id for result in results)))
    elif as_json:
        keys = ("check", "suite", "level", "claim", "source", "revision")
        rows = [{**{key: getattr(group[0], key) for key in keys}, "ids": [r.id for r in group]} for group in groups]
        click.echo(json.dumps(rows, indent=1))
    elif markdown:
        click.echo(checklist(groups))
    else:
        for first, *_ in groups:
            click.echo(f"{click.style(first.check, bold=True)}  [{first.level}]\n    {first.claim}\n    {first.source}")
