"""Imports run one way, and each part keeps its own secrets."""

import ast
import graphlib
import re

import pytest

from silo.tasks import TASKS
from support.needs import ROOT

LAYERS = [
    *("errors", "jobs", "variables", "phrases", "slice", "lazy", "options", "texts", "_loops", "loops"),
    *("run_loops", "text_loops", "schema", "arrays"),
    *("resources", "files", "format", "output", "sources", "encode", "chat", "dataset", "loader", "tasks", "report"),
    *("filters", "engine", "preparing", "derive", "inference", "serving", "recipe", "api", "torch", "lightning"),
    *("transformers", "sentence_transformers", "cli", "__main__"),
]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path.read_text()
    for path in sorted((ROOT / "silo").glob("*/**/*.py")) + sorted((ROOT / "silo").glob("*.py"))
}


def imported_by(module):
    """Those inside functions and those for type checkers count too."""
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (package + alias.name for alias in node.names)
            yield from (name if name in SOURCES else name.rpartition(".")[0] for name in names if name[:5] == "silo.")


# The package itself is the list of public names, and gives its parts nothing but the version.
IMPORTS = {module: set(imported_by(module)) - {"silo"} for module in SOURCES if module != "silo"}


def part(module):
    return module.split(".")[1]


def test_no_part_imports_a_later_one():
    pairs = [(module, other) for module, others in IMPORTS.items() for other in others]
    assert len(pairs) > 500
    assert [pair for pair in pairs if LAYERS.index(part(pair[1])) > LAYERS.index(part(pair[0]))] == []


def test_no_modules_import_each_other():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) >= set(IMPORTS)


@pytest.mark.parametrize(
    ("importer", "unknown"),
    [("engine", {"tasks", "encode", "sources"}), ("loader", {"tasks", "sources"}), ("dataset", {"tasks"})],
)
def test_what_a_part_does_not_know(importer, unknown):
    known = {part(other) for module, others in IMPORTS.items() if part(module) == importer for other in others}
    assert known and not known & unknown


@pytest.mark.parametrize(
    ("owner", "question"),
    [
        ("tasks", "|".join(rf"silo\.tasks\.{name}\b|(task|\.name) [!=]= \"{name}\"" for name in TASKS)),
    ],
)
def test_only_one_part_asks(owner, question):
    assert {part(module) for module in IMPORTS if re.search(question, SOURCES[module])} == {owner}


def test_only_the_parts_that_store_know_buckets():
    users = {
        module for module, others in IMPORTS.items() if any(name.startswith("silo.files.bucket") for name in others)
    }
    assert {part(module) for module in users if not module.startswith("silo.dataset.shards")} == {"files", "output"}
