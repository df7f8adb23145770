"""`sayback fixtures`."""

import shlex
from pathlib import Path

import click

from sayback.errors import UsageError


@click.command()
@click.argument("folder", type=Path, metavar="DIR")
@click.argument("specs", nargs=-1, metavar="[SPEC]...")
@click.option("--spec", "--fixture", "more", multiple=True, metavar="SPEC", help="The same as a SPEC argument.")
def fixtures(folder: Path, specs: tuple[str, ...], more: tuple[str, ...]) -> None:
    """Write the model files, and show how to serve them.

    Each SPEC is a TOML file of your own, or a standard fixture's name. The default is all standard fixtures.
    """
    from sayback.models.catalogue import ECHO, ENCODER, build, fingerprint_of, standard_specs
    from sayback.models.spec import load_spec
    from sayback.targets.llama_server import serving_flags

    chosen = [load_spec(source) for source in (*specs, *more)] or standard_specs()
    if len({spec.name for spec in chosen}) < len(chosen):
        raise UsageError("two specs have the same name, so one file would replace the other", "Give each a `name`.")
    models = {spec.name: build(spec, folder / f"{spec.name}.gguf") for spec in chosen}
    for spec in chosen:
        path = models[spec.name].path
        click.echo(f"{path}  {path.stat().st_size // 1000} kB  fingerprint {fingerprint_of(spec)}")
    if ECHO in models and ENCODER in models:
        echo, encoder = (shlex.quote(str(models[name].path)) for name in (ECHO, ENCODER))
        click.echo(f"""
Serve echo.gguf, and encoder.gguf for the embedding checks.

llama-server:
  llama-server {shlex.join(serving_flags(models[ECHO], str(models[ECHO].path), 8080))}
  llama-server {shlex.join(serving_flags(models[ENCODER], str(models[ENCODER].path), 8081))}
  sayback run http://127.0.0.1:8080 --embedding-url http://127.0.0.1:8081

llama-cpp-python's server:
  python -m llama_cpp.server --model {echo} --n_ctx 4096 --n_threads 1 --port 8080
  python -m llama_cpp.server --model {encoder} --embedding true --n_threads 1 --port 8081
  sayback run http://127.0.0.1:8080 --embedding-url http://127.0.0.1:8081

Any other server: load the files under their own names, keep their chat template, and give `sayback run` its URL.""")
