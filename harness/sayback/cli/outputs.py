"""The options that save a report, a comparison or a grid, in each format."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import click

from sayback.cli.options import F
from sayback.errors import UsageError
from sayback.files import check_writable, write_atomically


class Record(Protocol):
    def dumps(self) -> str: ...


@dataclass(frozen=True)
class Outputs:
    package: str
    paths: Mapping[str, Path]  # by format

    def write(self, subject: Record) -> None:
        """Save every file that can be saved, the record first, before reporting any that could not."""
        errors = []
        for name, path in self.paths.items():
            text = subject.dumps() if name == "json" else import_module(f"{self.package}.{name}").render(subject)
            try:
                write_atomically(path, text)
            except UsageError as error:
                errors.append(error.message)
        if errors:
            raise UsageError("\n".join(errors))

    def spare(self, *inputs: Path) -> None:
        """Refuse to write over a file that the command reads."""
        read = {path.resolve() for path in inputs}
        for name, path in self.paths.items():
            if path.resolve() in read:
                raise UsageError(f"{path}: --{name} would replace a file that this command reads", "Choose another.")


@dataclass(frozen=True)
class Formats:
    """Each format but JSON is the function `render` in the module of its name in `package`."""

    package: str
    helps: Mapping[str, str]

    def options(self, command: F) -> F:
        for name, help_text in reversed(list(self.helps.items())):
            click.option(f"--{name}", f"{name}_path", type=Path, metavar="FILE", help=help_text)(command)
        return command

    def take(self, values: dict[str, Any]) -> Outputs:
        """Remove the output files from a command's option values, and refuse any that cannot be written."""
        paths = {name: path for name in self.helps if (path := values.pop(f"{name}_path", None))}
        taken: dict[Path, str] = {}
        for name, path in paths.items():
            check_writable(path)
            if (first := taken.setdefault(path.resolve(), name)) != name and (path.is_file() or not path.exists()):
                raise UsageError(f"{path}: --{first} and --{name} name the same file")
        return Outputs(self.package, paths)


_RESULTS = Formats(
    "sayback.render",
    {
        "json": "Save the record, from which every other format can be made.",
        "junit": "Save JUnit XML, for a CI system.",
        "markdown": "Save Markdown that fits a pull request comment or a job summary.",
        "html": "Save one self-contained page, with a picture of each failure.",
    },
)
output_options, take_outputs = _RESULTS.options, _RESULTS.take
