"""The public surface, and the direction of imports."""

import ast
from graphlib import TopologicalSorter

import pytest

import sayback
from sayback.paths import PACKAGE

# A package may import only those before it. The modules at the top are held by the test for cycles.
LAYERS = ["adapters", "models", "results", "targets", "bench", "plugin", "fuzzing", "matrix", "bundle", "drift", "cli"]


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in PACKAGE.rglob("*.py") if "suites" not in path.parts}


def imports(path):
    """Those inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sayback"):
            yield from (full if (full := f"{node.module}.{n.name}") in MODULES else node.module for n in node.names)


def test_imports_have_no_cycle():
    graph = {name: set(imports(path)) - {"sayback", name} for name, path in MODULES.items()}
    assert set(TopologicalSorter(graph).static_order()) == MODULES.keys()


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_a_layer_imports_none_above_it(layer):
    used = {name.split(".")[1] for path in (PACKAGE / layer).rglob("*.py") for name in imports(path) if "." in name}
    assert used & set(LAYERS[LAYERS.index(layer) + 1 :]) == set()


def test_released_names_stay():
    released = """
        BOS CHAT COMPLETION COUNT_BOS DICE END OMIT STREAMED WHOLE Batch Chunk Client Control Decode Delta EchoSpec
        Embed EncoderSpec Engine Failure LastIdSpec Model NoVerdict Offer Problem Reply Report Request Result Route Say
        SaybackError Settings Target Unsupported Usage UsageError build cases expect load_spec must observed run should
        spell NotRun
    """
    assert sorted(sayback.__all__) == sorted(released.split())
    assert all(getattr(sayback, name) is not None for name in sayback.__all__)
