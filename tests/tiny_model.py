"""A DINOv2 with random weights, small enough to write in a test."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


def write_tiny_model(folder, *, seed=0, width=64, layers=2, swiglu=False, outliers=False) -> Path:
    """Write the files that `--model` reads into `folder`, and return it."""
    random = np.random.default_rng(seed)
    weights = {
        "embeddings.cls_token": random.normal(0, 0.02, (1, 1, width)),
        "embeddings.position_embeddings": random.normal(0, 0.02, (1, 1 + 16 * 16, width)),
    }

    def linear(name, *shape):
        weights[f"{name}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        weights[f"{name}.bias"] = random.normal(0, 0.02, shape[0])

    def norm(name):
        weights[f"{name}.weight"] = random.uniform(0.8, 1.2, width)
        weights[f"{name}.bias"] = random.normal(0, 0.02, width)

    linear("embeddings.patch_embeddings.projection", width, 3, 14, 14)
    norm("layernorm")
    for layer in (f"encoder.layer.{number}" for number in range(layers)):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            linear(f"{layer}.attention.{part}", width, width)
        hidden = (int(4 * width * 2 / 3) + 7) // 8 * 8 if swiglu else 4 * width
        linear(f"{layer}.mlp.{'weights_in' if swiglu else 'fc1'}", hidden * (1 + swiglu), width)
        linear(f"{layer}.mlp.{'weights_out' if swiglu else 'fc2'}", width, hidden)
        if outliers:  # one outsized unit that hardly anything reads, as the larger published models have
            weights[f"{layer}.mlp.{'weights_in' if swiglu else 'fc1'}.weight"][0] *= 300
            weights[f"{layer}.mlp.{'weights_out' if swiglu else 'fc2'}.weight"][:, 0] /= 300
        for half in (1, 2):
            norm(f"{layer}.norm{half}")
            weights[f"{layer}.layer_scale{half}.lambda1"] = random.uniform(0.5, 1, width)

    config = {
        "model_type": "dinov2",
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "patch_size": 14,
        "image_size": 224,
        "use_swiglu_ffn": swiglu,
    }
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: value.astype(np.float32) for name, value in weights.items()}, folder / "model.safetensors")
    return folder
