"""Imports point one way, down the layers."""

import ast

from tests.support import ROOT

LAYERS = [
    "__main__ cli",
    "__init__ api simulate",
    "engine",
    "results",
    "analysis",
    "document",
    "job",
    "estimators",
    "inference",
    "execution",
    "numerics",
    "design",
    "families",
    "arrays limits text",
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}


def imported(file):
    """The dotted name of everything that the file imports, inside functions too."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def test_no_module_imports_from_a_layer_above_it():
    package, upward = ROOT / "pipeline" / "subfit", []
    for file in package.rglob("*.py"):
        depth = DEPTH[file.relative_to(package).parts[0].removesuffix(".py")]  # a new module needs a layer
        ours = {name[1] for name in imported(file) if name[0] == "subfit" and name[1:]}
        upward += [(file.name, name) for name in ours if DEPTH.get(name, depth) < depth]
    assert upward == []


def test_the_readers_never_import_the_pipeline():
    assert "subfit" not in {name[0] for file in (ROOT / "io").rglob("*.py") for name in imported(file)}
