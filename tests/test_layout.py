"""The rules that docs/how-it-works.md gives for the source."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import sk_aic
from sk_aic._families import FAMILIES

PACKAGE = Path(sk_aic.__file__).parent
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in PACKAGE.rglob("*.py")
}
LAYERS = (
    *("_types", "_words", "_limits", "_control", "_criteria", "_linalg", "_subsets", "_compiled"),
    *("_families", "_options", "_design", "_fitters", "_search", "_inference", "_plan", "_stages"),
    *("_results", "_report", "_selector", "_bootstrap", "_displays", "__init__"),
)


def imports_of(tree):
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.ImportFrom | ast.Import) else []:
            yield f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name


def own_imports_of(tree):
    for name in imports_of(tree):
        if name.startswith("sk_aic."):
            inner = name.removeprefix("sk_aic.")
            parent = inner.rpartition(".")[0]
            yield next(
                m
                for m in (inner, f"{inner}.__init__", parent, f"{parent}.__init__", "__init__")
                if m in TREES
            )


def test_imports_point_one_way():
    graph = {module: set(own_imports_of(tree)) for module, tree in TREES.items()}
    TopologicalSorter(graph).prepare()  # raises on a circle

    def layer(module):
        return LAYERS.index(module.split(".")[0])

    assert [(m, used) for m in graph for used in graph[m] if layer(used) > layer(m)] == []


def test_no_other_file_names_a_family():
    named = [
        (module, node.value)
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and node.value in FAMILIES
    ]
    assert [pair for pair in named if not pair[0].startswith("_families.")] == []


def test_one_file_reaches_into_numba():
    inside = ("llvmlite", "numba.core.cgutils", "numba.core.codegen", "numba.core.compiler")
    users = [m for m, tree in TREES.items() if any(n.startswith(inside) for n in imports_of(tree))]
    assert users == ["_compiled.machine"]
