"""`sayback fixtures`."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sayback.errors import UsageError
from sayback.files import write_atomically

if TYPE_CHECKING:
    from sayback.models.ref import Model
    from sayback.models.spec import Spec


@click.command()
@click.argument("folder", type=Path, metavar="DIR")
@click.argument("specs", nargs=-1, metavar="[SPEC]...")
@click.option("--fixture", "more", multiple=True, metavar="SPEC", help="The same as a SPEC argument.")
@click.option("--for", "for_models", multiple=True, metavar="MODEL", help="Also write this model's twin. Repeatable.")
@click.option(
    "--format", "form", type=click.Choice(["gguf", "hf"]), help="GGUF files (the default), or Hugging Face folders."
)
def fixtures(
    folder: Path, specs: tuple[str, ...], more: tuple[str, ...], for_models: tuple[str, ...], form: str | None
) -> None:
    """Write the model files, and show how to serve them.

    Each SPEC is a TOML file of your own, or a model's name in a result's id, such as mini-llama+adapter. The default is
    all standard fixtures.
    """
    from sayback.models.hf_folder import has_folder
    from sayback.models.ref import ModelRef
    from sayback.models.store import build_with, specs_in, standard_specs
    from sayback.models.twin.spec import twins_of
    from sayback.targets.resolve import sources_of

    refs = map(ModelRef.of_fixture, (*specs, *more))
    asked_for = [(spec, ref.launches) for ref in refs for spec in specs_in(ref.name)]
    launches = {spec.name: each for spec, each in asked_for}
    chosen = [spec for spec, _ in asked_for] or standard_specs()
    twins = twins_of(sources_of(for_models))
    chosen += twins
    if len({spec.name for spec in chosen}) < len(chosen):
        raise UsageError("two specs have the same name, so one file would replace the other", "Give each a `name`.")
    if form == "hf":
        _write_folders(chosen if asked_for or twins else list(filter(has_folder, chosen)), folder)
        return
    models = {spec.name: build_with(launches.get(spec.name, ()), spec, folder) for spec in chosen}
    for spec in chosen:
        _finish(models[spec.name], spec.fingerprint, folder)
    _tell_how_to_serve(models, twins, for_models, folder)


def _finish(model: "Model", fingerprint: str, folder: Path) -> None:
    """Name its file, and write its Modelfile beside that."""
    from sayback.targets import ollama

    click.echo(f"{model.path}  {model.path.stat().st_size // 1000} kB  fingerprint {fingerprint}")
    if why := ollama.why_not_alike(model):
        click.echo(f"  It has no Modelfile: {why}.")
    else:
        modelfile = folder / ollama.modelfile_name(model)
        write_atomically(modelfile, ollama.modelfile(model, f"./{model.path.name}"))


def _tell_how_to_serve(
    models: Mapping[str, "Model"], twins: Sequence["Spec"], for_models: Sequence[str], folder: Path
) -> None:
    from sayback.models.ref import ECHO, ENCODER
    from sayback.targets import llama_cpp_python_server, llama_server

    if ECHO.name in models and ENCODER.name in models:
        click.echo("\nServe echo.gguf, and encoder.gguf for the embedding checks.")
        for title, program, flags in (
            ("llama-server", "llama-server", llama_server.serving_flags),
            ("llama-cpp-python's server", "python", llama_cpp_python_server.serving_flags),
        ):
            click.echo(f"\n{title}:")
            for model, port in ((models[ECHO.name], 8080), (models[ENCODER.name], 8081)):
                click.echo(f"  {program} {shlex.join(flags(model, str(model.path), port))}")
            click.echo("  sayback run http://127.0.0.1:8080 --embedding-url http://127.0.0.1:8081")
    for twin in twins:
        model = models[twin.name]
        click.echo(f"\nA twin, under the name {twin.name}, beside the others or alone:")
        click.echo(f"  llama-server {shlex.join(llama_server.serving_flags(model, str(model.path), 8080))}")
        asked = shlex.join(word for given in for_models for word in ("--for", given))
        click.echo(f"  sayback run http://127.0.0.1:8080 {asked} --suite template --suite tokenizer")
    click.echo(f"""
Ollama, while it runs (each model has a Modelfile beside it):
  for f in {shlex.quote(str(folder))}/*.Modelfile; do ollama create "sayback-$(basename "$f" .Modelfile)" -f "$f"; done
  sayback run http://127.0.0.1:11434

Any other server: load the files under their own names, keep their chat template, and give `sayback run` its URL.""")


def _write_folders(specs: Sequence["Spec"], folder: Path) -> None:
    from sayback.models.hf_folder import write_folder
    from sayback.models.ref import ECHO

    for spec in specs:
        write_folder(spec, folder / spec.name)
        click.echo(f"{folder / spec.name}  fingerprint {spec.fingerprint}")
    if any(spec.name == ECHO.name for spec in specs):
        path = shlex.quote(str(folder / ECHO.name))
        click.echo(f"""
Serve the echo model in float32, with the parser for Hermes-style tool calls:
  transformers serve {path} --dtype float32 --host 127.0.0.1 --port 8000
  vllm serve {path} --dtype float32 --enable-auto-tool-choice --tool-call-parser hermes --host 127.0.0.1 --port 8000
  sayback run http://127.0.0.1:8000 --model {path}""")
