"""Imports point one way, down the layers, and only a family knows which one it is."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

from subfit.families import FAMILIES
from tests.support import ROOT

PACKAGE = ROOT / "pipeline" / "subfit"
LAYERS = [
    "__main__ cli",
    "__init__ api simulate sklearn",
    "sets",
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
    "compiled",
    "arrays limits text",
]
SAMPLING = r"sampling'?(?::| ==) 'poisson'|'poisson', 'replacement'"
"""A way to subsample has a family's name."""
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}


def imported(file):
    """The dotted name of everything that the file imports, inside functions too."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def test_no_module_imports_from_a_layer_above_it():
    upward = []
    for file in PACKAGE.rglob("*.py"):
        depth = DEPTH[file.relative_to(PACKAGE).parts[0].removesuffix(".py")]  # a new module needs a layer
        ours = {name[1] for name in imported(file) if name[0] == "subfit" and name[1:]}
        upward += [(file.name, name) for name in ours if DEPTH.get(name, depth) < depth]
    assert upward == []


def test_few_modules_lie_at_the_top():
    assert len(list(PACKAGE.glob("*.py"))) <= 10


def test_imports_have_no_cycle():
    """`subfit` itself is left out: it imports the public names only when they are first used."""
    files = {
        file.relative_to(root).with_suffix("").parts: file
        for root in (ROOT / "pipeline", ROOT / "io")
        for file in root.rglob("*.py")
    }
    files = {tuple(part for part in name if part != "__init__"): file for name, file in files.items()}
    del files[("subfit",)]
    graph = {
        module: {tuple(n) if tuple(n) in files else tuple(n[:-1]) for n in imported(file)} & files.keys()
        for module, file in files.items()
    }
    assert sum(map(len, graph.values())) > len(graph)
    TopologicalSorter(graph).prepare()


def test_the_readers_never_import_the_pipeline():
    assert "subfit" not in {name[0] for file in (ROOT / "io").rglob("*.py") for name in imported(file)}


def family_tests(file):
    """The places where the file names a particular family in order to tell it from others."""
    text, names = file.read_text(encoding="utf-8"), "|".join(FAMILIES)
    if file.suffix == ".html":
        return re.findall(rf"""["'](?:{names})["']|\.family\b""", text)
    found = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Compare | ast.Match | ast.Dict | ast.Subscript | ast.Tuple | ast.List):
            code = re.sub(SAMPLING, "", ast.unparse(node))
            found += re.findall(rf"'(?:{names})'", code)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass", "type"):
            found += re.findall(r"\bfamily\b", ast.unparse(node))
    general = {"FAMILIES", "Block", "Terms", "Family", "base"}
    return found + [n for n in imported(file) if n[:2] == ["subfit", "families"] and n[2] not in general]


def test_nothing_outside_the_families_asks_which_one_it_has():
    """A family's own search may know its own class, and nothing else may."""
    found = {
        str(file.relative_to(PACKAGE)): places
        for file in (*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.html"))
        if "families" not in (folders := file.relative_to(PACKAGE).parts[:-1])
        and (places := [n for n in family_tests(file) if n[:3] != ["subfit", "families", *folders[1:2]]])
    }
    assert found == {}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "if job.model.family == 'mixture': pass"),
        ("a.py", "ORDINAL = ('cumulative', 'adjacent')"),
        ("a.py", "isinstance(model.family, Kind)"),
        ("a.py", "from subfit.families.categorical import Categorical"),
        ("a.html", "{% if model.family == name %}"),
    ],
)
def test_that_check_sees_a_branch(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert family_tests(tmp_path / name)
