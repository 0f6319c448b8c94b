import ast
from pathlib import Path

import pytest

import distcat

ROOT = Path(distcat.__file__).parent
BASE = {"errors", "memory", "settings"}
MAY_IMPORT = {
    "features": BASE | {"features"},
    "methods": BASE | {"methods"},
    "storage": BASE | {"storage"},
    "cluster": BASE | {"cluster", "storage", "progress"},
    "stages": BASE | {"stages", "cluster", "storage", "progress", "features", "methods"},
}


def imports(layer):
    for file in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield node.module.split(".")
            elif isinstance(node, ast.Import):
                yield from (name.name.split(".") for name in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_one_way(layer):
    assert {parts[1] for parts in imports(layer) if parts[0] == "distcat" and parts[1:]} <= MAY_IMPORT[layer]


@pytest.mark.parametrize("layer", ["features", "methods"])
def test_the_algorithms_know_nothing_of_dask_or_storage(layer):
    assert not {parts[0] for parts in imports(layer)} & {"dask", "distributed", "zarr", "fsspec"}
