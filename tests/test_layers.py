import ast
import re
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import distcat
from distcat.features.backbones import BACKBONES, Backbone, Entry, Features

ROOT = Path(distcat.__file__).parent
BASE = {"errors", "memory", "progress", "settings"}
BELOW_THE_STAGES = BASE | {"cluster", "sources", "storage", "features", "methods"}
MAY_IMPORT = {
    "methods": BASE | {"methods"},
    "features": BASE | {"features", "methods", "vocabulary"},
    "vocabulary": BASE | {"features", "methods"},
    "storage": BASE | {"storage", "methods"},
    "sources": BASE | {"sources", "storage"},
    "cluster": BELOW_THE_STAGES,
    "stages": BELOW_THE_STAGES,  # and so no stage imports another
    "sizing": BELOW_THE_STAGES | {"sizing", "stages"},
    "results": BELOW_THE_STAGES | {"results", "stages", "vocabulary"},
    "papers": BELOW_THE_STAGES | {"papers", "presets", "results", "stages"},
}


def imports(layer):
    for file in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{name.name}".split(".") for name in node.names)
            elif isinstance(node, ast.Import):
                yield from (name.name.split(".") for name in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_one_way(layer):
    assert {parts[1] for parts in imports(layer) if parts[0] == "distcat" and parts[1:]} <= MAY_IMPORT[layer]


@pytest.mark.parametrize("layer", ["features", "methods"])
def test_the_algorithms_know_nothing_of_dask_or_storage(layer):
    assert not {parts[0] for parts in imports(layer)} & {"dask", "distributed", "zarr", "fsspec"}


def test_each_file_of_stages_is_a_stage_that_the_pipeline_calls_in_order():
    [function] = [
        node for node in ast.parse((ROOT / "pipeline.py").read_text()).body if "categorise" in vars(node).values()
    ]
    calls = sorted((node for node in ast.walk(function) if isinstance(node, ast.Call)), key=lambda call: call.lineno)
    stages = {file.stem for file in (ROOT / "stages").glob("[!_]*.py")}
    called = [call.func.id for call in calls if getattr(call.func, "id", "") in stages]
    assert ["scan", *called] == "scan extract dedupe codebook encode index shortlist match cut assign".split()  # noqa: SIM905
    assert stages == {"scan", *called}


def test_only_features_asks_which_backbone_a_run_has():
    asking = re.compile(rf"features\.kind\b(?!\")|\.kind [=!]= \"({'|'.join(BACKBONES)})")
    files = [file for file in ROOT.rglob("*.py") if file.parent.name != "features"]
    assert [file.name for file in files if asking.search(file.read_text())] == []


def test_the_backbone_of_the_architecture_page_sorts_an_archive(sort, archive, tmp_path, monkeypatch):
    example = re.search(r"```python\n(.*?)```", (ROOT.parent / "docs/architecture.md").read_text(), re.S)[1]
    module = types.SimpleNamespace(Backbone=Backbone, Features=Features, Image=Image, np=np)
    exec(textwrap.dedent(example), vars(module))
    monkeypatch.setitem(sys.modules, "distcat.features.colours", module)
    monkeypatch.setitem(BACKBONES, "keypoints", Entry("colours:Colours", 1, ()))
    assert sort(archive, tmp_path / "run", settings={"match.inliers": 4}).evaluate()["accuracy"] > 0.6
