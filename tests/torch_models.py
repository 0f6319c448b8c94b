"""Vision transformers with random weights, as transformers itself saves them."""

import shutil
from importlib.util import find_spec

from tests.s3_server import require

_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
_VISION = {**_SMALL, "image_size": 64, "patch_size": 16}
_BOTH = {"vision_config": _VISION, "text_config": {**_SMALL, "vocab_size": 50}}
MODELS = {  # the class that saves each, and its configuration
    "dinov2_with_registers": ("Dinov2WithRegistersModel", {**_VISION, "image_size": 56, "patch_size": 14}),
    "dinov3_vit": ("DINOv3ViTModel", {**_VISION, "num_register_tokens": 2}),
    "vit": ("ViTForImageClassification", _VISION),
    "grey vit": ("ViTModel", {**_VISION, "num_channels": 1}),
    "deit": ("DeiTModel", _VISION),
    "beit": ("BeitModel", _VISION),
    "vit_mae": ("ViTMAEForPreTraining", {**_VISION, "decoder_hidden_size": 32, "decoder_num_hidden_layers": 1}),
    "ijepa": ("IJepaModel", _VISION),
    "swin": (
        "SwinModel",
        {"image_size": 64, "embed_dim": 8, "depths": [1] * 3, "num_heads": [1] * 3, "window_size": 4},
    ),
    "clip": ("CLIPModel", _BOTH),
    "clip tower": ("CLIPVisionModelWithProjection", _VISION),
    "siglip": ("SiglipModel", _BOTH),
    "siglip tower": ("SiglipVisionModel", _VISION),
    "convnext": ("ConvNextModel", {"hidden_sizes": [8] * 4, "depths": [1] * 4}),
    "multispectral vit": ("ViTModel", {**_VISION, "num_channels": 12}),
}


def require_torch():
    require(find_spec("torch") and find_spec("transformers"), "The extra `torch`")


def write_text_model(folder, tiny_siglip):
    """A SigLIP that both backbones read."""
    write_model(folder, "siglip")
    shutil.copy(tiny_siglip / "spiece.model", folder)
    return str(folder)


def write_model(folder, name, dtype="float32"):
    """Returns the model that it has saved there."""
    import torch
    import transformers

    architecture, settings = getattr(transformers, MODELS[name][0]), MODELS[name][1]
    torch.manual_seed(0)
    model = architecture(architecture.config_class(**settings)).eval()
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    return model
