"""Models by name, and their files."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from sayback.files import write_atomically
from sayback.launches import Launch
from sayback.models.echo import EchoSpec, LastIdSpec
from sayback.models.encoder import EncoderSpec
from sayback.models.miniatures import agreed, table
from sayback.models.reranker import RERANKER, RerankerSpec
from sayback.models.spec import Purpose, Spec
from sayback.models.spec_file import read_spec, standard_names

KINDS: tuple[type[Spec], ...] = (
    EchoSpec,
    LastIdSpec,
    EncoderSpec,
)
ECHO, ENCODER = "echo", "encoder"


@dataclass(frozen=True)
class Model:
    """A GGUF file for a target to load: a fixture, or a user's own model, which has no spec."""

    name: str
    path: Path
    embeds: bool = False
    context: int = 4096
    spec: Spec | None = None
    launches: tuple[Launch, ...] = ()  # a target that starts the engine so says that in `Engine.launches`
    companions: Mapping[Launch, Path] = field(default_factory=dict, hash=False)  # the files that those take


def load_spec(source: str | Path) -> Spec:
    """Read a spec from a TOML file, or a standard fixture's by its name."""
    if source in opt_in_specs():
        return opt_in_specs()[str(source)]
    return read_spec(source, {spec_class.kind: spec_class for spec_class in KINDS})


@cache
def standard(name: str) -> Spec:
    return load_spec(name)


def standard_specs() -> list[Spec]:
    return [standard(name) for name in standard_names()]


@cache
def opt_in_specs() -> dict[str, Spec]:
    """The models of the opt-in suites. They are written only for those, or when they are named."""
    return {**table.shipped(), RERANKER: RerankerSpec(name=RERANKER)}


def specs_in(source: str) -> Sequence[Spec]:
    """One, but for a table of miniatures."""
    if not table.is_table(source):
        return [load_spec(source)]
    agreed.beside((source,))  # a damaged file is refused before any engine is started
    return table.read_table(source)


def specs_with(sources: Sequence[str]) -> dict[str, Spec]:
    """The standard fixtures and the user's own, by name. The user's first echo spec stands in for the echo model."""
    own = [spec for source in sources for spec in specs_in(source)]
    specs = {spec.name: spec for spec in (*standard_specs(), *opt_in_specs().values(), *own)}
    specs[ECHO] = next((spec for spec in own if spec.kind == EchoSpec.kind), specs[ECHO])
    return specs


def model_of(spec: Spec, path: Path) -> Model:
    return Model(spec.name, path, spec.purpose is Purpose.EMBED, spec.context, spec)


def build(spec: Spec, path: str | Path) -> Model:
    """Write a spec's GGUF file. The same spec always gives the same bytes."""
    near = Path(path).parent  # in a run that is the scratch folder, which is removed even after SIGKILL
    usable = near.is_dir() and os.access(near, os.W_OK)
    with tempfile.TemporaryDirectory(prefix=".", dir=near if usable else None) as folder:
        draft = Path(folder, "draft.gguf")
        spec.write(draft)
        write_atomically(Path(path), draft.read_bytes())
    return model_of(spec, Path(path))
