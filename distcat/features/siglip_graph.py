"""SigLIP's two towers (Zhai et al., 2023) as ONNX graphs, built from their published weights."""

from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from distcat.features.transformer import (
    FUSED,
    Graph,
    Linear,
    Weights,
    add_back,
    centred,
    feed_forward,
    layer_of,
    normalised,
    within,
)

# A config.json leaves out what is at these values.
_DEFAULTS = {"num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6}


def image_tower(config: dict[str, Any], weights: Weights, *, int8: bool) -> ModelProto:
    """From `pixels` (side, side, 3) uint8 to `vector` (1, 1, width)."""
    graph, config, weights = Graph(int8=int8), _DEFAULTS | config["vision_config"], within(weights, "vision_model.")
    kernel, bias = layer_of(weights, "embeddings.patch_embedding")
    positions = weights["embeddings.position_embedding.weight"]
    (width, _, patch, _), grid = kernel.shape, round(len(positions) ** 0.5)

    # The network reads pixels from -1 to 1. That scaling is folded into the weights.
    kernel = kernel.transpose(0, 2, 3, 1).reshape(width, -1)
    x = graph.add("Reshape", "pixels", np.array([grid, patch, grid, patch * 3]))
    x = graph.add("Reshape", graph.add("Transpose", x, perm=[0, 2, 1, 3]), np.array([1, grid * grid, -1]))
    x = graph.add("MatMul", graph.add("Cast", x, to=TensorProto.FLOAT), centred(kernel / np.float32(127.5), 0).T)
    x = graph.add("Add", x, centred(positions + bias - kernel.sum(axis=1), -1))
    x = _encoder(graph, x, config, weights)

    graph.int8 = False  # Too little is left for rounding to save time.
    x = _attention_pooling(graph, x, config, layer_of(weights, "post_layernorm"), within(weights, "head."))
    graph.add("Identity", x, output="vector")
    pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, [grid * patch, grid * patch, 3])
    return graph.model("siglip-image", pixels, _vector(width))


def text_tower(config: dict[str, Any], weights: Weights, *, int8: bool) -> ModelProto:
    """From `tokens` (1, length) int64, padded to the whole length, to `vector` (1, 1, width)."""
    graph, config, weights = Graph(int8=int8), _DEFAULTS | config["text_config"], within(weights, "text_model.")
    table, positions = (centred(weights[f"embeddings.{kind}_embedding.weight"], -1) for kind in ("token", "position"))
    x = graph.add("Cast", graph.add("Gather", table.astype(np.float16), "tokens"), to=TensorProto.FLOAT)
    x = _encoder(graph, graph.add("Add", x, positions), config, weights)

    graph.int8 = False
    last, head = graph.add("Gather", x, np.array([-1]), axis=1), layer_of(weights, "head")
    [x] = normalised(graph, last, layer_of(weights, "final_layer_norm"), [head], config["layer_norm_eps"])
    graph.add("Identity", x, output="vector")
    tokens = helper.make_tensor_value_info("tokens", TensorProto.INT64, [1, len(positions)])
    return graph.model("siglip-text", tokens, _vector(len(head[1])))


def _encoder(graph: Graph, x: str, config: dict[str, Any], weights: Weights) -> str:
    epsilon = config["layer_norm_eps"]
    for number in range(config["num_hidden_layers"]):
        w = within(weights, f"encoder.layers.{number}.")
        unscaled = np.ones_like(w["layer_norm1.weight"])
        layers = [layer_of(w, f"self_attn.{part}_proj") for part in "qkv"]
        parts = normalised(graph, x, layer_of(w, "layer_norm1"), layers, epsilon)
        y = graph.add("MultiHeadAttention", *parts, num_heads=config["num_attention_heads"], domain=FUSED)
        x = add_back(graph, x, y, layer_of(w, "self_attn.out_proj"), unscaled)
        inner = layer_of(w, "layer_norm2"), layer_of(w, "mlp.fc1"), layer_of(w, "mlp.fc2")
        x = feed_forward(graph, x, *inner, unscaled, epsilon, "FastGelu")
    return x


def _attention_pooling(graph: Graph, x: str, config: dict[str, Any], norm: Linear, w: Weights) -> str:
    """One learned query attends to all the patches, and a feed-forward layer follows."""
    epsilon = config["layer_norm_eps"]
    (query, *others) = zip(*(np.split(w[f"attention.in_proj_{part}"], 3) for part in ("weight", "bias")), strict=True)
    keys, values = normalised(graph, x, norm, others, epsilon)
    probe = w["probe"] @ query[0].T + query[1]
    y = graph.add("MultiHeadAttention", probe, keys, values, num_heads=config["num_attention_heads"], domain=FUSED)
    [x] = graph.linear(y, layer_of(w, "attention.out_proj"))
    y = graph.add("LayerNormalization", x, *layer_of(w, "layernorm"), epsilon=epsilon)
    [y] = graph.linear(y, layer_of(w, "mlp.fc1"))
    [y] = graph.linear(graph.add("FastGelu", y, domain=FUSED), layer_of(w, "mlp.fc2"))
    return graph.add("Add", x, y)


def _vector(width: int) -> Any:
    return helper.make_tensor_value_info("vector", TensorProto.FLOAT, [1, 1, width])
