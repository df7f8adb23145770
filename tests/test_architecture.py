"""The direction of imports."""

import ast
from graphlib import TopologicalSorter

import pytest

from sayback.paths import PACKAGE

# Each may import only those before it.
LAYERS = """
    adapters c_interface models results policy render protocols targets engine probes checks plugin runner
    fuzzing drift matrix bundle cli builds github_action __main__
""".split()  # noqa: SIM905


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


def layer_of(module):
    """The words of the domain are the lowest layer. A package that is in no layer fails the test."""
    top = module.split(".")[1]
    return LAYERS.index(top) if top in LAYERS or (PACKAGE / top).is_dir() else -1


@pytest.mark.parametrize("module", sorted(set(MODULES) - {"sayback"}))
def test_no_import_runs_upward(module):
    used = set(imports(MODULES[module])) - {"sayback"}
    assert [name for name in used if layer_of(name) > layer_of(module)] == []
