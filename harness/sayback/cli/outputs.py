"""The options that save a report, a comparison or a grid, in each format."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

import click

from sayback.cli.ending import explained
from sayback.cli.options import F
from sayback.errors import NoVerdict, UsageError
from sayback.files import check_spared, check_writable, write_atomically

if TYPE_CHECKING:
    from rich.text import Text


class Record(Protocol):
    def dumps(self) -> str: ...


@dataclass(frozen=True)
class Outputs:
    renderer: str
    paths: Mapping[str, Path]  # by format

    @property
    def record(self) -> str:
        """The JSON file, if one is saved that can be read again."""
        path = self.paths.get("json")
        return str(path) if path and (path.is_file() or not path.exists()) else ""

    def write(self, subject: Record) -> None:
        """Save every file that can be saved, the record first, before reporting any that could not."""
        errors = []
        for name, path in self.paths.items():
            try:
                text = subject.dumps() if name == "json" else resolve_name(self.renderer.format(name))(subject)
                write_atomically(path, text)
            except Exception as error:
                errors.append(error)
        if unexpected := [error for error in errors if not isinstance(error, UsageError)]:
            raise unexpected[0]
        if errors:
            raise UsageError("\n".join(map(str, errors)))

    def publish(self, subject: Record, lines: Iterable["Text"]) -> None:
        """Files first, so that they are there even if nothing can be printed; and the lines even if a file fails."""
        from sayback.cli import console

        try:
            self.write(subject)
        finally:
            console.show(lines)

    @contextlib.contextmanager
    def or_else(self, stand_in: Callable[[NoVerdict | None], Record]) -> Iterator[None]:
        """If the work ends without a record, save one that says why, so that no earlier file is taken for its own.

        `stand_in` gets None after an interrupt.
        """
        try:
            yield
        except UsageError:
            raise
        except KeyboardInterrupt:
            self.write(stand_in(None))
            raise
        except Exception as caught:
            error = explained(caught)
            self.write(stand_in(error if isinstance(error, NoVerdict) else NoVerdict(error.message, error.hint)))
            raise

    def spare(self, *inputs: Path) -> None:
        """Refuse to write over a file that the command reads."""
        for name, path in self.paths.items():
            check_spared(path, f"--{name}", inputs)


@dataclass(frozen=True)
class Formats:
    """Each format but JSON has a function, which `renderer` names once the format is filled in."""

    renderer: str
    helps: Mapping[str, str]

    def options(self, command: F) -> F:
        for name, help_text in reversed(list(self.helps.items())):
            click.option(f"--{name}", f"{name}_path", type=Path, metavar="FILE", help=help_text)(command)
        return command

    def take(self, values: dict[str, Any], usual: Mapping[str, Path] | None = None) -> Outputs:
        """Remove the output files from a command's option values, or with none take the `usual` ones."""
        paths = {name: path for name in self.helps if (path := values.pop(f"{name}_path", None))}
        paths = paths or dict(usual or {})
        taken: dict[Path, str] = {}
        for name, path in paths.items():
            check_writable(path)
            if (first := taken.setdefault(path.resolve(), name)) != name and (path.is_file() or not path.exists()):
                raise UsageError(f"{path}: --{first} and --{name} name the same file")
        return Outputs(self.renderer, paths)


_RESULTS = Formats(
    "sayback.render.{}:render",
    {
        "json": "Save the record, from which every other format can be made.",
        "junit": "Save JUnit XML, for a CI system.",
        "markdown": "Save Markdown that fits a pull request comment or a job summary.",
        "html": "Save one self-contained page, with pictures of what went wrong.",
    },
)
output_options, take_outputs = _RESULTS.options, _RESULTS.take
details_option = click.option("--details", is_flag=True, help="Show every finding in full, with its reproduction.")
