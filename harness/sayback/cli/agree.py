"""`sayback agree`."""

import click

from sayback.cli.options import TARGETS


@click.command(epilog=TARGETS)
@click.argument("table")
@click.argument("targets", nargs=-1, required=True, metavar="TARGET TARGET...")
def agree(table: str, targets: tuple[str, ...]) -> None:
    """Record golden logits for your own miniatures, from builds that agree.

    They are for the models of TABLE that the NumPy pass does not reach, and go into a file beside it.
    """
    from sayback.models.miniatures import agreed
    from sayback.runner.agreement import agreement

    models = agreement(table, targets)
    agreed.save(table, models)
    for model in models:
        click.echo(f"{model.model}: {model.source} agree")
    click.echo(f"Wrote {agreed.path_for(table)}")
