"""SigLIP's towers, from a name on the hub or a folder."""

import base64
import json
from functools import partial
from pathlib import Path
from typing import Literal

from distcat.features.models import WEIGHTS, prepared
from distcat.features.siglip import TOKENISER

FILES = ("config.json", WEIGHTS, "spiece.model")
REMEDY = f"Give --text-model a folder that holds a SigLIP model's {', '.join(FILES)}."

Tower = Literal["image", "text"]


def prepare_tower(model: str, tower: Tower, precision: str = "int8") -> bytes:
    """The serialised ONNX graph. The text tower's holds its tokeniser too."""
    convert = partial(_convert, tower, precision)
    return prepared(model, FILES, convert, code="siglip_graph", variant=(tower, precision), remedy=REMEDY)


def _convert(tower: Tower, precision: str, files: list[Path]) -> bytes:
    from onnx.helper import set_model_props
    from safetensors import safe_open

    from distcat.features.siglip_graph import image_tower, text_tower

    config = json.loads(files[0].read_bytes())
    if config.get("model_type") != "siglip":
        raise ValueError(f"its model_type is {config.get('model_type')}, not siglip")
    prefix, build = ("vision_model.", image_tower) if tower == "image" else ("text_model.", text_tower)
    with safe_open(files[1], "numpy") as stored:
        names = [name for name in stored.keys() if name.startswith(prefix)]  # noqa: SIM118 (it is no mapping)
        weights = {name: stored.get_tensor(name).astype("float32", copy=False) for name in names}
    graph = build(config, weights, int8=precision == "int8")
    if tower == "text":
        set_model_props(graph, {TOKENISER: base64.b64encode(files[2].read_bytes()).decode()})
    return graph.SerializeToString()
