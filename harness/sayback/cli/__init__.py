"""The `sayback` command. Each subcommand imports its machinery when it runs, so that `--help` answers at once."""

import gc
import signal
import sys
from importlib import import_module
from typing import Any

import click

from sayback import __version__
from sayback.cli.ending import exiting_on_errors
from sayback.errors import suggestion

# Each command lives in the module of its name, as a function of that name.
_GROUPS = {
    "For each bump": ("add", "gate", "known", "bundle", "bisect"),
    "One engine": ("run", "snapshot", "fuzz", "golden", "say"),
    "Saved reports": ("report", "matrix"),
    "Checks and models": ("list", "fixtures", "agree"),
}
_COMMANDS = tuple(name for names in _GROUPS.values() for name in names)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name, self.get_command(ctx, name).get_short_help_str(100)) for name in names])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            raise click.UsageError(f"No such command {cmd_name!r}. {suggestion(cmd_name, _COMMANDS)}".strip(), ctx)
        name = "listing" if cmd_name == "list" else cmd_name
        command: click.Command = getattr(import_module(f"sayback.cli.{name}"), name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if hasattr(sys.stdout, "reconfigure"):  # its encoding may lack a character of a reply
            sys.stdout.reconfigure(errors="backslashreplace")
        with exiting_on_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with exiting_on_errors():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="sayback")
def main() -> None:
    """Judge an LLM inference engine with tiny models whose every token is known.

    Exit status: 0 nothing unexpected, 1 a check failed, 2 wrong usage, 3 no verdict.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(50_000)  # most objects here are modules and results, which live to the end
