"""Imports point one way."""

import ast
import re
from pathlib import Path

import cupymix
from cupymix import _search
from tests.support import ROOT

PACKAGE = Path(cupymix.__file__).parent
FEATURES = {"cluster", "distances", "falkon", "indexing", "linalg", "neighbors", "octree", "paper"}
LAYERS = [
    {"_version", "_files"},
    {"_cuda"},
    {"_arrays"},
    {"_metrics"},
    {"_pairs", "_estimators"},
    {"_groups", "_operators", "_search", "_triangular"},
    {"distances", "indexing", "linalg"},
    {"neighbors"},
    {"cluster", "falkon", "octree"},
    {"paper"},
    {"_pairwise", "_io", "_build", "distributed", "torch"},
    {"experiments"},
    {"cli"},
    {"__init__", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imports(path):
    """For each name from cupymix, the parts of its path under the package."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from ([*module.split(".")[1:], "__init__"] for module in modules if module.split(".")[0] == "cupymix")


def test_each_part_imports_only_from_the_layers_below_it():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for imported, *_ in imports(path):
            assert imported == part or LEVEL[imported] < LEVEL[part], f"{path} imports {imported}"


def test_no_feature_imports_a_private_module_of_another():
    for feature in FEATURES:
        for path in (PACKAGE / feature).rglob("*.py"):
            for part, *names in imports(path):
                is_private = part in FEATURES - {feature} and any(name.startswith("_") for name in names[:-1])
                assert not is_private, f"{path} imports {part}.{names[0]}"


def test_features_see_only_the_interface_of_the_search():
    interface = {*_search.__all__, "inputs", "reference", "labelling", "merging", "farthest"}
    for feature in *FEATURES, "distributed":
        for path in (PACKAGE / feature).rglob("*.py"):
            assert {names[0] for part, *names in imports(path) if part == "_search"} <= interface, path


def test_cuda_stays_in_its_own_files_and_one_module_knows_nvrtc():
    texts = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}
    assert [name for name, text in texts.items() if "__global__" in text] == []
    assert [name for name, text in texts.items() if "import nvrtc" in text] == ["_cuda/compiler.py"]


def test_no_test_module_imports_another():
    for path in (ROOT / "tests").rglob("*.py"):
        assert not re.search(r"(?m)^\s*(from|import) .*\b(test_\w+|conftest)\b", path.read_text()), path
