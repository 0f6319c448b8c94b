"""DINOv2 (Oquab et al., 2023) as an ONNX graph, built from its published weights, for pictures of any shape."""

from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from distcat.features.dinov2 import PATCH
from distcat.features.transformer import (
    FUSED,
    Graph,
    Weights,
    add_back,
    centred,
    feed_forward,
    layer_of,
    normalised,
    within,
)

PIXEL_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
PIXEL_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32) * 255
POSITIONS = "embeddings.position_embeddings"
_TRAINING_OFFSET = 0.1  # patches that DINOv2's own code adds to a grid's side as it interpolates


def build_model(config: dict[str, Any], weights: Weights, late: np.ndarray | None, *, int8: bool) -> ModelProto:
    """From `pixels` (h, w, 3) uint8, in whole patches, to `tokens` (1, 1 + patches, width), the class token first.

    Given `late`, only the patches with those numbers go through the second half of the layers.
    """
    graph = Graph(int8=int8)
    epsilon = config.get("layer_norm_eps", 1e-6)
    gated = bool(config.get("use_swiglu_ffn"))
    first, last = ("mlp.weights_in", "mlp.weights_out") if gated else ("mlp.fc1", "mlp.fc2")
    x = _embed(graph, weights)
    for number in range(config["num_hidden_layers"]):
        if late is not None and number == config["num_hidden_layers"] // 2:
            x = graph.add("Gather", x, np.append(0, late + 1), axis=1)
        w = within(weights, f"encoder.layer.{number}.")
        layers = [layer_of(w, f"attention.attention.{part}") for part in ("query", "key", "value")]
        parts = normalised(graph, x, layer_of(w, "norm1"), layers, epsilon)
        y = graph.add("MultiHeadAttention", *parts, num_heads=config["num_attention_heads"], domain=FUSED)
        x = add_back(graph, x, y, layer_of(w, "attention.output.dense"), w["layer_scale1.lambda1"])
        inner = layer_of(w, "norm2"), layer_of(w, first), layer_of(w, last)
        x = feed_forward(graph, x, *inner, w["layer_scale2.lambda1"], epsilon, "SwiGLU" if gated else "Gelu")
    gain, bias = layer_of(weights, "layernorm")
    graph.add("Add", graph.add("SimplifiedLayerNormalization", x, gain, epsilon=epsilon), bias, output="tokens")
    pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["h", "w", 3])
    return graph.model(
        "dinov2", pixels, helper.make_tensor_value_info("tokens", TensorProto.FLOAT, [1, None, len(gain)])
    )


def coarse_positions(table: np.ndarray, side: int) -> np.ndarray:
    """The (1, 1 + patches, width) position embeddings as training sampled them for `side` by `side` patches.

    The published table is fine and rough, so a grid that training never used meets values that it never saw.
    Interpolating from the 7 by 7 of its small crops suits small pictures far better.
    """
    from distcat.methods.opencv import cv2

    fine, width = round((table.shape[1] - 1) ** 0.5), table.shape[2]
    scale = (side + _TRAINING_OFFSET) / fine
    shares = cv2.resize(np.eye(fine), None, fx=1, fy=scale, interpolation=cv2.INTER_CUBIC)  # (side, fine)
    patches = np.einsum("ri,cj,ijw->rcw", shares, shares, table[0, 1:].reshape(fine, fine, width), optimize=True)
    return np.concatenate([table[:, :1], patches.reshape(1, -1, width)], axis=1, dtype=table.dtype)


def _embed(graph: Graph, weights: Weights) -> str:
    kernel, bias = layer_of(weights, "embeddings.patch_embeddings.projection")
    width, _, patch, _ = kernel.shape
    if patch != PATCH:
        raise ValueError(f"its patches have a side of {patch} pixels, not {PATCH}")
    kernel = centred(kernel.transpose(0, 2, 3, 1) / PIXEL_DEVIATION, 0)
    grid = graph.add("Div", graph.add("Shape", "pixels"), np.array([PATCH]))
    rows, columns = (graph.add("Gather", grid, np.array([axis])) for axis in (0, 1))

    blocks = graph.add("Concat", rows, np.array([PATCH]), columns, np.array([PATCH * 3]), axis=0)
    x = graph.add("Transpose", graph.add("Reshape", "pixels", blocks), perm=[0, 2, 1, 3])
    x = graph.add("Reshape", x, np.array([1, -1, PATCH * PATCH * 3]))
    x = graph.add("MatMul", graph.add("Cast", x, to=TensorProto.FLOAT), kernel.reshape(width, -1).T)

    table = weights[POSITIONS][0]
    offsets = centred(table[1:] + bias - (kernel * PIXEL_MEAN).sum(axis=(1, 2, 3)), -1)
    x = graph.add("Add", x, _resampled(graph, offsets, rows, columns))
    return graph.add("Concat", centred(weights["embeddings.cls_token"] + table[0], -1), x, axis=1)


def _resampled(graph: Graph, table: np.ndarray, rows: str, columns: str) -> str:
    """A square grid's (patches, width) position embeddings, by bicubic interpolation, as (1, rows * columns, width).

    Resizing an identity matrix gives each axis's weights, and two products are far quicker than resizing the table.
    """
    side, width = round(len(table) ** 0.5), table.shape[1]

    def interpolation(count: str) -> str:
        shape = graph.add("Concat", count, np.array([side]), axis=0)
        return graph.add("Resize", np.eye(side, dtype=np.float32), "", "", shape, mode="cubic")

    x = graph.add("MatMul", interpolation(rows), table.reshape(side, -1))
    x = graph.add("MatMul", interpolation(columns), graph.add("Reshape", x, np.array([-1, side, width])))
    return graph.add("Reshape", x, np.array([1, -1, width]))
