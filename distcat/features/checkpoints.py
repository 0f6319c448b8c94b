"""A model as PyTorch is given it: one safetensors file, with the configuration in its header.

Only JSON and tensors are read. A model's Python files and pickles are never fetched or opened.
"""

import json
from typing import Any

from distcat.features.backbones import BACKBONES, backbone_of
from distcat.features.models import WEIGHTS, explained, model_files
from distcat.settings import FeatureSettings

FILES = ("config.json", WEIGHTS)
PREPROCESSOR = "preprocessor_config.json"
REMEDIES = (
    f"Give --model a folder that holds a vision transformer's {' and '.join(FILES)}, "
    "or use --preset classic, which needs no model. Any other model's vectors can be given to --embeddings."
)
_TOWER = "vision_model."  # How the weights of an image-text model's vision tower begin.
# With these, and with its private keys, a configuration has transformers fetch or import code.
_NAMING_CODE = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config")

Checkpoints = dict[str, bytes]  # by the setting that names each model


def has_graph(config: dict[str, Any]) -> bool:
    """Whether it is the DINOv2 that `dinov2_graph` builds."""
    plain = {"hidden_act": "gelu", "patch_size": BACKBONES["dinov2"].patch, "num_channels": 3}
    return config.get("model_type") == "dinov2" and all(config.get(key, own) == own for key, own in plain.items())


def read_checkpoints(settings: FeatureSettings) -> Checkpoints:
    """Of each model that the backbone runs."""
    names = [name for name in ("model", "text_model") if name in backbone_of(settings).reads]
    return {
        name: read_checkpoint(getattr(settings, name), settings.position_grid, is_text_model=name == "text_model")
        for name in names
    }


def read_checkpoint(model: str, position_grid: int | None = None, *, is_text_model: bool = False) -> bytes:
    import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
    from safetensors import safe_open
    from safetensors.numpy import save

    with explained(model, REMEDIES), model_files(model, FILES) as (config_file, weights_file):
        config = json.loads(config_file.read_bytes(), object_hook=_without_code)
        # The ONNX graphs take no notice of a preprocessor's file, and a GPU must give the same features.
        preprocessor = {} if is_text_model or has_graph(config) else _preprocessor(model)
        with safe_open(weights_file, "numpy") as stored:
            names = stored.keys()
            tower = [name for name in names if name.startswith(_TOWER)]
            weights = {name: stored.get_tensor(name) for name in tower or names}
        if position_grid and has_graph(config):
            _coarsen_positions(config, weights, position_grid)
        return save(weights, {"distcat": json.dumps([config, preprocessor])})


def _coarsen_positions(config: dict[str, Any], weights: dict[str, Any], side: int) -> None:
    from distcat.features.dinov2_graph import POSITIONS, coarse_positions

    [name] = (name for name in weights if name.endswith(POSITIONS))
    weights[name] = coarse_positions(weights[name].astype("float32"), side)
    config["image_size"] = side * BACKBONES["dinov2"].patch


def configuration(checkpoint: bytes) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's and its preprocessor's."""
    header = json.loads(checkpoint[8 : 8 + int.from_bytes(checkpoint[:8], "little")])
    config, preprocessor = json.loads(header["__metadata__"]["distcat"], object_hook=_without_code)
    return config, preprocessor


def _without_code(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in _NAMING_CODE and not key.startswith("_")}


def _preprocessor(model: str) -> dict[str, Any]:
    try:
        with model_files(model, [PREPROCESSOR]) as (file,):
            return json.loads(file.read_bytes())
    except FileNotFoundError:
        return {}
