"""The `sayback` command. Each subcommand imports its machinery when it runs, so that `--help` answers at once."""

import signal
import sys
from typing import Any

import click

from sayback import __version__
from sayback.cli.fixtures import fixtures
from sayback.cli.listing import list_checks
from sayback.cli.run import run
from sayback.cli.say import say
from sayback.errors import SaybackError
from sayback.redaction import redact
from sayback.results.text import visible


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SaybackError as error:
            click.echo(visible(redact(f"sayback: {error}"), keep="\n"), err=True)
            sys.exit(error.exit_code)
        except KeyboardInterrupt:
            click.echo("sayback: interrupted", err=True)
            sys.exit(3)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="sayback")
def main() -> None:
    """Judge an LLM inference engine with tiny models whose every token is known.

    Exit status: 0 nothing unexpected, 1 a check failed, 2 wrong usage, 3 no verdict.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)


for command in (run, say, fixtures, list_checks):
    main.add_command(command)
