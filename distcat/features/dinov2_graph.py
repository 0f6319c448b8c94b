"""DINOv2 (Oquab et al., 2023) as an ONNX graph, built from its published weights for one image size."""

from typing import Any

import cv2
import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

PIXEL_MEAN = np.float32([0.485, 0.456, 0.406]) * 255
PIXEL_DEVIATION = np.float32([0.229, 0.224, 0.225]) * 255
FUSED = "com.microsoft"

Weights = dict[str, np.ndarray]


class Graph:
    """Collects nodes. A value is known by its name, and an array given as an input becomes a constant."""

    def __init__(self, *, int8: bool) -> None:
        self.int8 = int8
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str | np.ndarray, output: str = "", **attributes: Any) -> str:
        output = output or f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, [self._name(item) for item in inputs], [output], **attributes))
        return output

    def linear(self, x: str, weight: np.ndarray, bias: np.ndarray) -> str:
        if not self.int8:
            return self.add("Add", self.add("MatMul", x, weight.T), bias)
        # Seven bits: without VNNI, x86 adds pairs of products in 16 bits, and eight would overflow them.
        scale = np.maximum(np.abs(weight).max(axis=1), np.float32(1e-12)) / 64
        whole = np.round(weight.T / scale).astype(np.int8)
        return self.add("DynamicQuantizeMatMul", x, whole, scale, "", bias, domain=FUSED)

    def _name(self, item: str | np.ndarray) -> str:
        if isinstance(item, str):
            return item
        self.constants.append(numpy_helper.from_array(item, f"c{len(self.constants)}"))
        return self.constants[-1].name


def build_model(config: dict[str, Any], weights: Weights, side: int, *, int8: bool) -> ModelProto:
    """From `pixels` (side, side, 3) uint8 to `tokens` (1, 1 + patches, width), the class token first."""
    graph = Graph(int8=int8)
    epsilon = config.get("layer_norm_eps", 1e-6)
    x = _embed(graph, weights, side)
    for number in range(config["num_hidden_layers"]):
        prefix = f"encoder.layer.{number}."
        w = {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
        y = graph.add("LayerNormalization", x, w["norm1.weight"], w["norm1.bias"], epsilon=epsilon)
        x = graph.add("Add", x, _attention(graph, y, w, config["num_attention_heads"]))
        y = graph.add("LayerNormalization", x, w["norm2.weight"], w["norm2.bias"], epsilon=epsilon)
        x = graph.add("Add", x, _feed_forward(graph, y, w))
    graph.add("LayerNormalization", x, *_affine(weights, "layernorm"), epsilon=epsilon, output="tokens")
    inputs = [helper.make_tensor_value_info("pixels", TensorProto.UINT8, [side, side, 3])]
    outputs = [helper.make_tensor_value_info("tokens", TensorProto.FLOAT, None)]
    return helper.make_model(
        helper.make_graph(graph.nodes, "dinov2", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)],
        ir_version=8,
    )


def _affine(weights: Weights, name: str) -> tuple[np.ndarray, np.ndarray]:
    weight = weights[f"{name}.weight"]
    return weight, weights.get(f"{name}.bias", np.zeros(len(weight), np.float32))


def _embed(graph: Graph, weights: Weights, side: int) -> str:
    kernel, bias = _affine(weights, "embeddings.patch_embeddings.projection")
    width, _, patch, _ = kernel.shape
    grid = side // patch
    kernel = kernel.transpose(0, 2, 3, 1) / PIXEL_DEVIATION
    table = weights["embeddings.position_embeddings"][0]
    trained = round((len(table) - 1) ** 0.5)
    planes = table[1:].T.reshape(width, trained, trained)
    places = np.stack([cv2.resize(plane, (grid, grid), interpolation=cv2.INTER_CUBIC).ravel() for plane in planes], 1)
    x = graph.add("Reshape", "pixels", np.array([grid, patch, grid, patch * 3]))
    x = graph.add("Reshape", graph.add("Transpose", x, perm=[0, 2, 1, 3]), np.array([1, grid * grid, -1]))
    x = graph.add("MatMul", graph.add("Cast", x, to=TensorProto.FLOAT), kernel.reshape(width, -1).T)
    x = graph.add("Add", x, places + bias - (kernel * PIXEL_MEAN).sum(axis=(1, 2, 3)))
    return graph.add("Concat", weights["embeddings.cls_token"] + table[0], x, axis=1)


def _attention(graph: Graph, x: str, w: Weights, heads: int) -> str:
    parts = [graph.linear(x, *_affine(w, f"attention.attention.{part}")) for part in ("query", "key", "value")]
    x = graph.add("MultiHeadAttention", *parts, num_heads=heads, domain=FUSED)
    weight, bias = _affine(w, "attention.output.dense")
    scale = w["layer_scale1.lambda1"]
    return graph.linear(x, weight * scale[:, None], bias * scale)


def _feed_forward(graph: Graph, x: str, w: Weights) -> str:
    x = graph.add("Gelu", graph.linear(x, *_affine(w, "mlp.fc1")), domain=FUSED)
    weight, bias = _affine(w, "mlp.fc2")
    scale = w["layer_scale2.lambda1"]
    return graph.linear(x, weight * scale[:, None], bias * scale)
