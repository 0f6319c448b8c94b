"""DINOv2's graph, from a name on the hub or a folder."""

import json
from pathlib import Path

from distcat.features.dinov2_central import late_patches
from distcat.features.models import WEIGHTS, prepared
from distcat.settings import FeatureSettings

FILES = ("config.json", WEIGHTS)
REMEDIES = (
    f"Give --model a folder that holds a DINOv2 model's {' and '.join(FILES)}, "
    "or use --preset classic, which needs no model."
)


def prepare_model(settings: FeatureSettings) -> bytes:
    """The serialised ONNX graph for these settings. The same weights always give the same bytes."""
    variant = settings.precision, late_patches(settings).tolist() if settings.late_patches else None

    def convert(files: list[Path]) -> bytes:
        return _convert(files, settings)

    return prepared(settings.model, FILES, convert, code="dinov2_graph", variant=variant, remedy=REMEDIES)


def _convert(files: list[Path], settings: FeatureSettings) -> bytes:
    from safetensors.numpy import load_file

    from distcat.features.dinov2_graph import build_model

    config = json.loads(files[0].read_bytes())
    for key, wanted, default in (("model_type", "dinov2", None), ("hidden_act", "gelu", "gelu")):
        if config.get(key, default) != wanted:
            raise ValueError(f"its {key} is {config.get(key)}, not {wanted}")
    weights = {name.removeprefix("dinov2."): value.astype("float32") for name, value in load_file(files[1]).items()}
    late = late_patches(settings) if settings.late_patches else None
    return build_model(config, weights, late, int8=settings.precision == "int8").SerializeToString()
