"""`sayback add`."""

from os.path import relpath
from pathlib import Path

import click


@click.command()
@click.argument("source")
@click.option("--name", default="", metavar="NAME", help="What reports call it. Default: from SOURCE.")
@click.option("--config", default="", metavar="FILE", help="Default: the nearest sayback.toml, or else a new one.")
def add(source: str, name: str, config: str) -> None:
    """Save a model's header, without its weights, and list it in sayback.toml.

    SOURCE is a GGUF file, a .jinja template, a name that `ollama list` shows, a URL, or hf://OWNER/REPO/FILE. Of a
    remote file only the header is read. Commit what it writes: `run` and `gate` then judge for every model there.
    """
    from sayback.config import Config, find_config
    from sayback.models.adding import add_model
    from sayback.text import visible

    is_new = config.lower().endswith(".toml") and not Path(config).expanduser().exists()
    added = add_model(source, name, Config(Path(config).expanduser()) if is_new else find_config(config))
    size, file, listing = added.file.stat().st_size // 1000 + 1, relpath(added.file), relpath(added.config)
    click.echo(visible(f"{added.name}: saved {file} ({size} kB), and listed it in {listing}"))
