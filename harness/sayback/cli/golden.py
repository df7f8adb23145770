"""`sayback golden record` and `sayback golden check`."""

import contextlib
import math
import sys
from pathlib import Path
from typing import Any

import click

from sayback.cli.options import TARGETS, F, settings_options, take_settings
from sayback.cli.outputs import output_options, take_outputs
from sayback.errors import UsageError
from sayback.files import check_writable, write_atomically
from sayback.settings import options

_SETTINGS = (
    "label", "config", "embedding_url", "headers", "api_key_env", "engine_args", "timeout", "in_process",
    "build_command", "build_target",
)  # fmt: skip
_DEFAULT = Path("golden.json")


def _shared_options(command: F) -> F:
    decorators = (
        click.argument("target", default="binding"),
        click.option(
            "--model",
            "--embedding-model",
            "own_model",
            default="",
            metavar="FILE|NAME",
            help="Your GGUF file, or a running server's name for the model.",
        ),
        click.option("--texts", type=Path, metavar="FILE", help="The inputs, one a line."),
        click.option("--golden", "store", type=Path, metavar="FILE", help=f"Texts and vectors. Default: {_DEFAULT}."),
        click.option(
            "--values", "pair", type=Path, metavar="FILE", help="In its place: the vectors alone, one a line."
        ),
        click.option("--context", type=click.IntRange(1), metavar="TOKENS", help="Default: the file's, up to 4096."),
        settings_options(without=[option.name for option in options() if option.name not in _SETTINGS]),
    )
    for decorator in reversed(decorators):
        decorator(command)
    return command


@click.group()
def golden() -> None:
    """Record your own model's embeddings, and check them for drift."""


@golden.command(epilog=TARGETS)
@_shared_options
def record(
    own_model: str, texts: Path | None, store: Path | None, pair: Path | None, context: int | None, **values: Any
) -> None:
    """Embed each text, and save the vectors as golden. Without --texts, those in the golden file are used again."""
    from sayback.cli import console
    from sayback.drift import judging, layouts
    from sayback.drift.judging import Embedder
    from sayback.text import plural, visible

    path = _place(texts, store, pair)
    if not texts and not path.exists():
        raise UsageError("there are no texts to embed", "Give a file with one input a line as --texts.")
    before = layouts.Golden(layouts.read_texts(texts), ()) if texts else layouts.read_golden(path)
    if path.resolve() in (Path(read).resolve() for read in (texts, own_model) if read):
        raise UsageError(f"{path}: the vectors would replace a file that this command reads", "Choose another.")
    check_writable(path)
    embedder = Embedder(take_settings(values), own_model, context, recorded=before.model)
    with contextlib.closing(embedder), console.progress("recording") as progress:
        recorded = judging.record(embedder, before.texts, progress)
    write_atomically(path, layouts.values_text(recorded) if pair else layouts.golden_text(recorded))
    vectors = f"{plural(len(recorded.vectors), 'vector')} of {len(recorded.vectors[0])} values"
    click.echo(visible(f"{path}: {vectors}, from {recorded.model} on {recorded.target}"))


@golden.command(epilog=TARGETS)
@_shared_options
@click.option(
    "--tolerance",
    type=float,
    help="The largest error of an element. Default: 0.001 of the golden norm, or 0.005 for a quantized GGUF file.",
)
@click.option("--normalize", is_flag=True, help="Compare at unit length, as an index with cosine distance does.")
@output_options
@click.option("-v", "--verbose", is_flag=True, help="Show the figures of every text.")
def check(texts: Path | None, store: Path | None, pair: Path | None, tolerance: float | None, **values: Any) -> None:
    """Embed each text again, and compare with its golden vector."""
    from sayback.cli import console
    from sayback.drift import judging, layouts, terminal
    from sayback.drift.judging import Embedder
    from sayback.policy.verdict import verdict_of
    from sayback.results.vectors import VectorRule
    from sayback.targets.resolve import resolve

    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise UsageError(f"--tolerance must be a finite number of 0 or more, not {tolerance:g}")
    outputs, settings, path = take_outputs(values), take_settings(values), _place(texts, store, pair)
    standard = layouts.read_pair(texts, pair) if texts and pair else layouts.read_golden(path)
    if texts and not pair and layouts.read_texts(texts) != standard.texts:
        raise UsageError(f"{texts} does not hold the texts of {path}", "Leave --texts out, or record again.")
    embedder = Embedder(settings, values["own_model"], values["context"], recorded=standard.model)
    outputs.spare(path, texts or path, Path(embedder.name), *resolve(settings).files)
    if embedder.sha256 and standard.sha256 not in ("", embedder.sha256):
        click.echo("sayback: the model's file is not the one that was recorded, so drift may be its own", err=True)
    with contextlib.closing(embedder), console.progress("checking") as progress:
        checked = judging.check(
            embedder, standard, VectorRule(tolerance, values["normalize"], embedder.quantized), progress
        )
    outputs.publish(checked.report, terminal.render(checked, verbose=values["verbose"]))
    sys.exit(verdict_of(checked.report).exit_code)


def _place(texts: Path | None, store: Path | None, pair: Path | None) -> Path:
    """Where the vectors are kept."""
    if store and pair:
        raise UsageError("--golden and --values are two layouts for the same vectors", "Give one of them.")
    if pair and not texts:
        raise UsageError("--values holds no texts", "Give the file with one input a line as --texts.")
    return pair or store or _DEFAULT
