"""DINOv2 (Oquab et al., 2023) as an ONNX graph, built from its published weights, for pictures of any shape."""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from distcat.features.dinov2 import PATCH

PIXEL_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
PIXEL_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32) * 255
FUSED = "com.microsoft"
OUTLIER = 4  # times the median length of a channel's weights

Weights = dict[str, np.ndarray]
Linear = tuple[np.ndarray, np.ndarray]  # weight (outputs, inputs), bias


class Graph:
    """Collects nodes. A value is known by its name, and an array given as an input becomes a constant."""

    def __init__(self, *, int8: bool) -> None:
        self.int8 = int8
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str | np.ndarray, output: str = "", **attributes: Any) -> str:
        output = output or f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, [self._name(item) for item in inputs], [output], **attributes))
        return output

    def linear(self, x: str, *layers: Linear) -> list[str]:
        """Each layer applied to `x`, which is quantised once for all of them."""
        if not self.int8:
            return [self.add("Add", self.add("MatMul", x, weight.T), bias) for weight, bias in layers]
        whole, step, zero = (f"{x}.{part}" for part in ("whole", "step", "zero"))
        self.nodes.append(helper.make_node("DynamicQuantizeLinear", [x], [whole, step, zero]))
        outputs = []
        for weight, bias in layers:
            # Seven bits: without VNNI, x86 adds pairs of products in 16 bits, and eight would overflow them.
            steps = np.maximum(np.abs(weight).max(axis=1), np.float32(1e-12)) / 64
            rounded = np.round(weight.T / steps).astype(np.int8)
            outputs.append(self.add("MatMulIntegerToFloat", whole, rounded, step, steps, zero, "", bias, domain=FUSED))
        return outputs

    def _name(self, item: str | np.ndarray) -> str:
        if isinstance(item, str):
            return item
        self.constants.append(numpy_helper.from_array(item, f"c{len(self.constants)}"))
        return self.constants[-1].name


def build_model(config: dict[str, Any], weights: Weights, late: np.ndarray | None, *, int8: bool) -> ModelProto:
    """From `pixels` (h, w, 3) uint8, in whole patches, to `tokens` (1, 1 + patches, width), the class token first.

    Given `late`, only the patches with those numbers go through the second half of the layers.

    Whatever is added to the tokens is centred beforehand, in the weights. Layer normalisation, which ignores the
    mean anyway, then comes down to the cheaper division by the root mean square.
    """
    graph = Graph(int8=int8)
    epsilon = config.get("layer_norm_eps", 1e-6)
    x = _embed(graph, weights)
    for number in range(config["num_hidden_layers"]):
        if late is not None and number == config["num_hidden_layers"] // 2:
            x = graph.add("Gather", x, np.append(0, late + 1), axis=1)
        prefix = f"encoder.layer.{number}."
        w = {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
        layers = [_layer(w, f"attention.attention.{part}") for part in ("query", "key", "value")]
        parts = _normalised(graph, x, _layer(w, "norm1"), layers, epsilon)
        y = graph.add("MultiHeadAttention", *parts, num_heads=config["num_attention_heads"], domain=FUSED)
        x = _add_back(graph, x, y, _layer(w, "attention.output.dense"), w["layer_scale1.lambda1"])
        x = _feed_forward(graph, x, w, epsilon, gated=bool(config.get("use_swiglu_ffn")))
    gain, bias = _layer(weights, "layernorm")
    graph.add("Add", graph.add("SimplifiedLayerNormalization", x, gain, epsilon=epsilon), bias, output="tokens")
    inputs = [helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["h", "w", 3])]
    outputs = [helper.make_tensor_value_info("tokens", TensorProto.FLOAT, [1, None, len(gain)])]
    return helper.make_model(
        helper.make_graph(graph.nodes, "dinov2", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)],
        ir_version=8,
    )


def _layer(weights: Weights, name: str) -> Linear:
    weight = weights[f"{name}.weight"]
    return weight, weights.get(f"{name}.bias", np.zeros(len(weight), np.float32))


def _centred(values: np.ndarray, axis: int) -> np.ndarray:
    return values - values.mean(axis=axis, keepdims=True)


def _embed(graph: Graph, weights: Weights) -> str:
    kernel, bias = _layer(weights, "embeddings.patch_embeddings.projection")
    width, _, patch, _ = kernel.shape
    if patch != PATCH:
        raise ValueError(f"its patches have a side of {patch} pixels, not {PATCH}")
    kernel = _centred(kernel.transpose(0, 2, 3, 1) / PIXEL_DEVIATION, 0)
    grid = graph.add("Div", graph.add("Shape", "pixels"), np.array([PATCH]))
    rows, columns = (graph.add("Gather", grid, np.array([axis])) for axis in (0, 1))

    blocks = graph.add("Concat", rows, np.array([PATCH]), columns, np.array([PATCH * 3]), axis=0)
    x = graph.add("Transpose", graph.add("Reshape", "pixels", blocks), perm=[0, 2, 1, 3])
    x = graph.add("Reshape", x, np.array([1, -1, PATCH * PATCH * 3]))
    x = graph.add("MatMul", graph.add("Cast", x, to=TensorProto.FLOAT), kernel.reshape(width, -1).T)

    table = weights["embeddings.position_embeddings"][0]
    offsets = _centred(table[1:] + bias - (kernel * PIXEL_MEAN).sum(axis=(1, 2, 3)), -1)
    x = graph.add("Add", x, _resampled(graph, offsets, rows, columns))
    return graph.add("Concat", _centred(weights["embeddings.cls_token"] + table[0], -1), x, axis=1)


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


def _feed_forward(graph: Graph, x: str, w: Weights, epsilon: float, *, gated: bool) -> str:
    """The larger models have outlier channels, a hundred times the others in value. Quantised together, the
    others would round to zero. Their weights are as outsized, so they are found by those and run apart.
    """
    first, last = ("mlp.weights_in", "mlp.weights_out") if gated else ("mlp.fc1", "mlp.fc2")
    inner = list(zip(*(np.split(part, 1 + gated) for part in _layer(w, first)), strict=True))
    lengths = np.linalg.norm(
        np.hstack([weight for weight, _ in inner]) * np.tile(w["norm2.weight"], len(inner)), axis=1
    )
    outliers = lengths > OUTLIER * np.median(lengths)
    groups = [~outliers, outliers] if outliers.any() else [~outliers]
    layers = [(weight[group], bias[group]) for group in groups for weight, bias in inner]
    values = iter(_normalised(graph, x, _layer(w, "norm2"), layers, epsilon))
    weight, bias = _layer(w, last)
    for group in groups:
        if gated:
            y = graph.add("Mul", graph.add("QuickGelu", next(values), alpha=1.0, domain=FUSED), next(values))
        else:
            y = graph.add("Gelu", next(values), domain=FUSED)
        x = _add_back(graph, x, y, (weight[:, group], bias / len(groups)), w["layer_scale2.lambda1"])
    return x


def _normalised(graph: Graph, x: str, norm: Linear, layers: list[Linear], epsilon: float) -> list[str]:
    """Layer normalisation of centred `x`, then each layer."""
    gain, shift = norm
    # The gain is uneven across channels. Inputs and weights each take half of it, so both round with less error.
    kept = np.sqrt(np.abs(gain) + np.float32(1e-9))
    x = graph.add("SimplifiedLayerNormalization", x, kept, epsilon=epsilon)
    return graph.linear(x, *[(weight * (gain / kept), bias + (weight * shift).sum(axis=1)) for weight, bias in layers])


def _add_back(graph: Graph, x: str, y: str, layer: Linear, scale: np.ndarray) -> str:
    """x + scale * layer(y), still centred."""
    weight, bias = layer
    [y] = graph.linear(y, (_centred(weight * scale[:, None], 0), _centred(bias * scale, 0)))
    return graph.add("Add", x, y)
