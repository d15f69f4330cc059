"""The benchmarks take too long to run in the tests, so this checks the names that they use."""

import ast
import importlib
from pathlib import Path

import pytest

from benchmarks import baselines

ROOT = Path(__file__).parent.parent
SOURCE_PATHS = sorted((ROOT / "benchmarks").rglob("*.py"))
MODULE_NAMES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in SOURCE_PATHS
    # `pytriton_server` imports PyTriton, which has a separate virtual environment.
    if path.stem not in ("__init__", "pytriton_server")
]


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_benchmark_module_imports(module_name):
    importlib.import_module(module_name)


def test_referenced_baselines_exist():
    referenced_names = {
        node.attr
        for path in SOURCE_PATHS
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "baselines"
    }
    assert referenced_names
    assert referenced_names <= vars(baselines).keys()
