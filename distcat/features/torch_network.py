"""A vision transformer as transformers' own code builds it, with one way to ask any of them for its tokens."""

import math
from typing import Any

import torch
import transformers
from safetensors.torch import load
from transformers.utils import constants

from distcat.features.checkpoints import configuration

_ANY_GRID = ("dinov2", "dinov2_with_registers", "dinov3_vit")  # The others were trained at one size, and get that.
_HALVES = constants.IMAGENET_STANDARD_MEAN, constants.IMAGENET_STANDARD_STD
_IMAGENET = constants.IMAGENET_DEFAULT_MEAN, constants.IMAGENET_DEFAULT_STD
_USUAL_STATISTICS = {  # for a model that comes without a preprocessor's file; ImageNet's for the rest
    **dict.fromkeys(["vit", "deit", "beit", "ijepa", "siglip_vision_model"], _HALVES),
    "clip_vision_model": (constants.OPENAI_CLIP_MEAN, constants.OPENAI_CLIP_STD),
}


class Network:
    """Raises ValueError for a model that it cannot run."""

    def __init__(self, checkpoint: bytes, device: torch.device, dtype: torch.dtype) -> None:
        described, preprocessor = configuration(checkpoint)
        self._config = config = _vision_config(described)
        self.patch: int = config.patch_size
        self.side: int | None = None if config.model_type in _ANY_GRID else config.image_size
        self.model, self._lacks_pooler = _model(config, load(checkpoint), dtype)
        self.model.to(device)
        mean, deviation = (torch.tensor(values, device=device) * 255 for values in _statistics(config, preprocessor))
        self._mean, self._deviation = mean, deviation

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        """From (n, h, w, 3) uint8 to (n, 1 + patches, width) float32 of unit length.

        The first token stands for the whole picture, and the patches follow row by row.
        """
        config, options = self._config, {}
        patches = (pixels.shape[1] // self.patch) * (pixels.shape[2] // self.patch)
        values = (pixels - self._mean) / self._deviation
        if config.num_channels == 1:
            values = values.mean(-1, keepdim=True)
        if config.model_type == "vit_mae":  # It shuffles the patches into the order of this.
            options["noise"] = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
        output = self.model(pixel_values=values.permute(0, 3, 1, 2).to(self.model.dtype), **options)
        tokens = output.last_hidden_state
        if tokens.ndim != 3:
            raise ValueError(f"a {config.model_type} gives no sequence of patch tokens")
        if config.model_type == "clip_vision_model":  # It normalises its class token alone.
            tokens = getattr(self.model, "vision_model", self.model).post_layernorm(tokens)
        if tokens.shape[1] < patches:  # Swin and its like merge patches as they go.
            patches = math.isqrt(tokens.shape[1]) ** 2
        if tokens.shape[1] > patches:  # A class token, and perhaps registers.
            whole = tokens[:, 0]
        elif self._lacks_pooler or (whole := getattr(output, "pooler_output", None)) is None:
            whole = tokens.mean(1)
        return torch.nn.functional.normalize(torch.cat([whole[:, None], tokens[:, -patches:]], 1).float(), dim=-1)


def _vision_config(described: dict[str, Any]) -> Any:
    kind = described.get("model_type")
    if not kind or kind not in transformers.CONFIG_MAPPING:
        raise ValueError(
            f"its model_type is {kind}, which transformers {transformers.__version__} does not have, "
            "and a model's own code is never run"
        )
    config = None
    if described.keys() & {"patch_size", "vision_config"}:  # Others may ask the hub about their parts.
        config = transformers.CONFIG_MAPPING[kind].from_dict(described)
        config = getattr(config, "vision_config", config)
    sizes = [getattr(config, name, None) for name in ("patch_size", "image_size", "num_channels")]
    if config is None or type(config) not in transformers.MODEL_MAPPING or not all(type(n) is int for n in sizes):
        raise ValueError(f"its model_type is {kind}, which is not a vision transformer of square pictures")
    if config.num_channels not in (1, 3):
        raise ValueError(f"it reads {config.num_channels} bands, and pictures are decoded to RGB")
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    return config


def _model(config: Any, weights: dict[str, torch.Tensor], dtype: torch.dtype) -> tuple[Any, bool]:
    """And whether its pooler is untrained. Given no name or folder, transformers reads no file."""
    choices = transformers.MODEL_MAPPING[type(config)]
    architecture: Any = choices[0] if isinstance(choices, tuple) else choices
    transformers.logging.set_verbosity_error()  # It would list the weights of a classifier's head, on every worker.
    transformers.logging.disable_progress_bar()
    model, report = architecture.from_pretrained(
        None, config=config, state_dict=weights, dtype=dtype, output_loading_info=True, ignore_mismatched_sizes=True
    )
    unloaded = [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]
    missing = sorted(name for name in unloaded if "mask_token" not in name)
    if needed := [name for name in missing if not name.startswith("pooler.")]:  # They would be left random.
        raise ValueError(f"its weights lack {len(needed)} that its config.json describes, such as {needed[0]}")
    return model.eval(), bool(missing)


def _statistics(config: Any, preprocessor: dict[str, Any]) -> tuple[Any, Any]:
    """The mean and deviation that it expects of values from 0 to 1."""
    if not preprocessor.get("do_normalize", True):
        return 0.0, 1.0
    mean, deviation = _USUAL_STATISTICS.get(config.model_type, _IMAGENET)
    return preprocessor.get("image_mean") or mean, preprocessor.get("image_std") or deviation
