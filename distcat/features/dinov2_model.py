"""DINOv2's graph, from a name on the hub or a folder. Any other model is left to PyTorch."""

import json
from pathlib import Path

from distcat.errors import DistcatError
from distcat.features.checkpoints import FILES, REMEDIES, has_graph, read_checkpoint
from distcat.features.dinov2_central import late_patches
from distcat.features.models import prepared
from distcat.settings import FeatureSettings


class _NoGraph(DistcatError):
    """The model is not a plain DINOv2."""


def prepare_model(settings: FeatureSettings) -> bytes:
    """The serialised ONNX graph, or else a checkpoint. The same weights always give the same bytes."""
    late = late_patches(settings).tolist() if settings.late_patches else None
    variant = settings.precision, late, settings.position_grid

    def convert(files: list[Path]) -> bytes:
        return _convert(files, settings)

    try:
        return prepared(settings.model, FILES, convert, code="dinov2_graph", variant=variant, remedy=REMEDIES)
    except _NoGraph:
        return read_checkpoint(settings.model)


def _convert(files: list[Path], settings: FeatureSettings) -> bytes:
    from safetensors.numpy import load_file

    from distcat.features.dinov2_graph import POSITIONS, build_model, coarse_positions

    config = json.loads(files[0].read_bytes())
    if not has_graph(config):
        raise ValueError("features.late_patches needs a plain DINOv2") if settings.late_patches else _NoGraph
    weights = {name.removeprefix("dinov2."): value.astype("float32") for name, value in load_file(files[1]).items()}
    if settings.position_grid:
        weights[POSITIONS] = coarse_positions(weights[POSITIONS], settings.position_grid)
    late = late_patches(settings) if settings.late_patches else None
    return build_model(config, weights, late, int8=settings.precision == "int8").SerializeToString()
