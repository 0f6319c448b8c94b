"""A DINOv2 and a SigLIP with random weights, small enough to write in a test."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from sentencepiece import SentencePieceTrainer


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


def write_tiny_siglip(folder, *, seed=0, width=32, layers=2) -> Path:
    """Write the files that `--text-model` reads into `folder`, and return it."""
    random, folder, weights = np.random.default_rng(seed), Path(folder), {}
    folder.mkdir(parents=True, exist_ok=True)

    def layer(name, *shape):
        is_norm = len(shape) == 1
        weights[f"{name}.weight"] = (
            random.uniform(0.8, 1.2, shape) if is_norm else random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        )
        weights[f"{name}.bias"] = random.normal(0, 0.02, shape[0])

    for tower in "vision_model", "text_model":
        for prefix in (f"{tower}.encoder.layers.{number}" for number in range(layers)):
            for part in "q", "k", "v", "out":
                layer(f"{prefix}.self_attn.{part}_proj", width, width)
            layer(f"{prefix}.mlp.fc1", 2 * width, width)
            layer(f"{prefix}.mlp.fc2", width, 2 * width)
            layer(f"{prefix}.layer_norm1", width)
            layer(f"{prefix}.layer_norm2", width)
    for name in "vision_model.post_layernorm", "vision_model.head.layernorm", "text_model.final_layer_norm":
        layer(name, width)
    for name in "head.attention.out_proj", "head.mlp.fc1", "head.mlp.fc2":
        layer(f"vision_model.{name}", width, width)
    layer("text_model.head", width, width)
    layer("vision_model.embeddings.patch_embedding", width, 3, 16, 16)
    shapes = {
        "vision_model.embeddings.position_embedding.weight": (16, width),
        "vision_model.head.probe": (1, 1, width),
        "vision_model.head.attention.in_proj_weight": (3 * width, width),
        "vision_model.head.attention.in_proj_bias": (3 * width,),
        "text_model.embeddings.token_embedding.weight": (64, width),
        "text_model.embeddings.position_embedding.weight": (48, width),
    }
    weights |= {name: random.normal(0, 0.2, shape) for name, shape in shapes.items()}
    save_file({name: value.astype(np.float32) for name, value in weights.items()}, folder / "model.safetensors")

    tower = {"num_hidden_layers": layers, "num_attention_heads": 2}
    (folder / "config.json").write_text(
        json.dumps({"model_type": "siglip", "vision_config": tower, "text_config": tower})
    )
    with (folder / "spiece.model").open("wb") as file:
        sentences = iter(["the quick brown fox jumps over a lazy dog 0123456789"])
        SentencePieceTrainer.train(
            sentence_iterator=sentences, model_writer=file, model_type="char", vocab_size=40, minloglevel=2
        )
    return folder
