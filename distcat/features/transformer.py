"""The parts of a transformer as ONNX nodes, in float32 or int8.

Whatever is added to the tokens is centred beforehand, in the weights. Layer normalisation, which ignores the mean
anyway, then comes down to the cheaper division by the root mean square.
"""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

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

    def model(self, name: str, given: ValueInfoProto, output: ValueInfoProto) -> ModelProto:
        return helper.make_model(
            helper.make_graph(self.nodes, name, [given], [output], self.constants),
            opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)],
            ir_version=8,
        )

    def _name(self, item: str | np.ndarray) -> str:
        if isinstance(item, str):
            return item
        self.constants.append(numpy_helper.from_array(item, f"c{len(self.constants)}"))
        return self.constants[-1].name


def layer_of(weights: Weights, name: str) -> Linear:
    weight = weights[f"{name}.weight"]
    return weight, weights.get(f"{name}.bias", np.zeros(len(weight), np.float32))


def centred(values: np.ndarray, axis: int) -> np.ndarray:
    return values - values.mean(axis=axis, keepdims=True)


def within(weights: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def feed_forward(
    graph: Graph, x: str, norm: Linear, first: Linear, last: Linear, scale: np.ndarray, epsilon: float, activation: str
) -> str:
    """x + scale * last(activation(first(norm(x)))). The activation is Gelu, FastGelu or SwiGLU.

    The larger models have outlier channels, a hundred times the others in value. Quantised together, the
    others would round to zero. Their weights are as outsized, so they are found by those and run apart.
    """
    gated = activation == "SwiGLU"
    inner = list(zip(*(np.split(part, 1 + gated) for part in first), strict=True))
    lengths = np.linalg.norm(np.hstack([weight for weight, _ in inner]) * np.tile(norm[0], len(inner)), axis=1)
    outliers = lengths > OUTLIER * np.median(lengths)
    groups = [~outliers, outliers] if outliers.any() else [~outliers]
    layers = [(weight[group], bias[group]) for group in groups for weight, bias in inner]
    values = iter(normalised(graph, x, norm, layers, epsilon))
    weight, bias = last
    for group in groups:
        if gated:
            y = graph.add("Mul", graph.add("QuickGelu", next(values), alpha=1.0, domain=FUSED), next(values))
        else:
            y = graph.add(activation, next(values), domain=FUSED)
        x = add_back(graph, x, y, (weight[:, group], bias / len(groups)), scale)
    return x


def normalised(graph: Graph, x: str, norm: Linear, layers: list[Linear], epsilon: float) -> list[str]:
    """Layer normalisation of centred `x`, then each layer."""
    gain, shift = norm
    # The gain is uneven across channels. Inputs and weights each take half of it, so both round with less error.
    kept = np.sqrt(np.abs(gain) + np.float32(1e-9))
    x = graph.add("SimplifiedLayerNormalization", x, kept, epsilon=epsilon)
    return graph.linear(x, *[(weight * (gain / kept), bias + (weight * shift).sum(axis=1)) for weight, bias in layers])


def add_back(graph: Graph, x: str, y: str, layer: Linear, scale: np.ndarray) -> str:
    """x + scale * layer(y), still centred."""
    weight, bias = layer
    [y] = graph.linear(y, (centred(weight * scale[:, None], 0), centred(bias * scale, 0)))
    return graph.add("Add", x, y)
