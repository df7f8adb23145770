"""`sayback fixtures --format hf`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from sayback.models.catalogue import ECHO
from sayback.models.hf_folder import write_folder
from sayback.models.spec import Spec


def write_folders(specs: Sequence[Spec], folder: Path) -> None:
    for spec in specs:
        write_folder(spec, folder / spec.name)
        click.echo(f"{folder / spec.name}  fingerprint {spec.fingerprint}")
    if any(spec.name == ECHO for spec in specs):
        path = shlex.quote(str(folder / ECHO))
        click.echo(f"""
Serve the echo model in float32, with the parser for Hermes-style tool calls:
  transformers serve {path} --dtype float32 --host 127.0.0.1 --port 8000
  vllm serve {path} --dtype float32 --enable-auto-tool-choice --tool-call-parser hermes --host 127.0.0.1 --port 8000
  sayback run http://127.0.0.1:8000""")
