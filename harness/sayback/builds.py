"""Installing an engine without judging it. A target such as `llama.cpp@9222` does the same by itself.

`python -m sayback.builds PACKAGE VERSION` prints the target string of the engine's place in the cache.
"""

import shlex
import sys
from pathlib import Path

import click

from sayback.errors import NoVerdict, SaybackError, UsageError
from sayback.redaction import redact
from sayback.settings import Settings
from sayback.targets.by_name import installable
from sayback.targets.install import commits, packages

PACKAGES = tuple(sorted(packages.PACKAGES))


def target_of(package: str, version: str, checkout: Path | None = None, build_command: str = "") -> str:
    """The target string of a package's version, or of a commit of `checkout`."""
    if package not in PACKAGES:
        raise UsageError(f"there is no package {package!r}", f"Packages: {', '.join(PACKAGES)}.")
    if (checkout and package != "llama.cpp") or (build_command and not checkout):
        raise UsageError("a build command needs a checkout, and a checkout is for llama.cpp")
    if checkout:
        return f"{packages.LLAMA_CPP.kind}:{commits.build(checkout, version, build_command or commits.BUILD_COMMAND)}"
    try:
        engine = installable(Settings(shlex.quote(f"{package}@{version}")))
        return f"{engine.kind}:{engine.place()}"
    except packages.UnknownVersion as error:  # to callers of this module, it is one more engine that cannot be had
        raise NoVerdict(error.message, error.hint) from None


@click.command()
@click.argument("package", type=click.Choice(PACKAGES))
@click.argument("version")
@click.option("--checkout", type=Path, help="Take VERSION as a commit of this llama.cpp checkout, and build it.")
@click.option("--build-command", default="", help="A shell command that makes build/bin/llama-server.")
def main(package: str, version: str, checkout: Path | None, build_command: str) -> None:
    """Install or build an engine unless it is in the cache, and print its target string."""
    try:
        click.echo(target_of(package, version, checkout, build_command))
    except SaybackError as error:
        click.echo(redact(f"sayback: {error}"), err=True)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()
