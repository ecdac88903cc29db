import ast
from graphlib import TopologicalSorter
from pathlib import Path

import capsnet

ROOT = Path(capsnet.__file__).parent
LAYERS = [
    *("errors", "text", "launch", "files", "messages", "options", "report", "kernels", "routing"),
    *("data", "nn", "models", "inference", "training", "diagnosis", "explorer", "studies", "cli"),
    "__main__",
]


def module_name(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in ROOT.rglob("*.py")}


def imports_of(path):
    """Including those inside functions, and those for type checkers."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("capsnet"):
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in MODULES else node.module


GRAPH = {name: set(imports_of(path)) for name, path in MODULES.items() if name != "capsnet"}


def test_a_package_imports_only_those_below_it():
    def layer(module):
        return LAYERS.index(module.split(".")[1])

    upward = [(a, b) for a, imported in GRAPH.items() for b in imported if layer(b) > layer(a)]
    assert not upward


def test_no_files_import_each_other():
    assert set(TopologicalSorter(GRAPH).static_order()) == set(GRAPH)
