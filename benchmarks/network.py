"""The DINOv2 graph beside the transformers model on one thread: agreement, speed, and share of the CPU's limit.

python -m benchmarks.network [--model NAME] [--side PIXELS] [--images N]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from threadpoolctl import threadpool_limits
from transformers import AutoModel

from benchmarks.baseline import normalise
from benchmarks.data import labelled_files
from distcat.features.decoding import decode
from distcat.features.dinov2 import PATCH, Dinov2, one_thread_session, resize
from distcat.features.dinov2_model import prepare_model
from distcat.settings import FeatureSettings


def timed(work: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.thread_time()
    result = work()
    return time.thread_time() - start, result


def int8_product(rows: int, inner: int, columns: int) -> Callable[[], float]:
    """Times a bare uint8 by int8 product on ONNX Runtime, in multiply-adds a second."""
    generator = np.random.default_rng(0)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, [rows, inner])],
        [helper.make_tensor_value_info("y", TensorProto.INT32, [rows, columns])],
        [numpy_helper.from_array(generator.integers(-64, 64, (inner, columns), np.int8), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    inputs = {"x": generator.integers(0, 255, (rows, inner), np.uint8)}
    run = partial(one_thread_session(model.SerializeToString()).run, None, inputs)
    return lambda: rows * inner * columns / min(timed(run)[0] for _ in range(3))


def main() -> None:
    defaults = FeatureSettings()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=defaults.model)
    parser.add_argument("--side", type=int, default=defaults.side)
    parser.add_argument("--images", type=int, default=30, help="from each of the three sets")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    reference = AutoModel.from_pretrained(arguments.model).eval()

    @torch.inference_mode()
    def transformers_tokens(square: np.ndarray) -> np.ndarray:
        tokens = reference(pixel_values=torch.from_numpy(normalise(square)[None].copy())).last_hidden_state[0]
        return torch.nn.functional.normalize(tokens).numpy()

    networks = {"transformers": transformers_tokens}
    for precision in ("float32", "int8"):
        settings = FeatureSettings(model=arguments.model, side=arguments.side, precision=precision)
        networks[precision] = Dinov2(settings, prepare_model(settings)).tokens
    products = [int8_product(*shape) for shape in ((768, 384, 1536), (768, 1536, 384), (1024, 1024, 1024))]

    seconds, cosines, limits = {name: [] for name in networks}, {name: [] for name in networks}, []
    for path, _ in (
        pair for name in ("caltech101", "scenes8", "coil20") for pair in labelled_files(name)[: arguments.images]
    ):
        square = resize(decode(path.read_bytes(), arguments.side).pixels, *[arguments.side // PATCH] * 2)
        results = {name: timed(partial(network, square)) for name, network in networks.items()}
        for name, (elapsed, tokens) in results.items():
            seconds[name].append(elapsed)
            cosines[name].append((tokens * results["transformers"][1]).sum(axis=1))
        limits.append(max(product() for product in products))

    print(f"{'':13} images/s  class token: mean   least  patches: mean")
    for name in networks:
        cosine, rate = np.array(cosines[name]), 1 / np.median(seconds[name])
        print(
            f"{name:13} {rate:8.1f} {cosine[:, 0].mean():18.4f} {cosine[:, 0].min():7.4f} {cosine[:, 1:].mean():14.4f}"
        )
    config, tokens = reference.config, len(cosines["int8"][0])
    weights = sum(weight.numel() for weight in reference.encoder.parameters() if weight.ndim == 2)
    work = tokens * (weights + 2 * tokens * config.hidden_size * config.num_hidden_layers)
    rate, limit = work / np.median(seconds["int8"]), np.median(limits)
    print(f"{rate / 1e9:.0f} billion multiply-adds a second, {rate / limit:.0%} of the limit of {limit / 1e9:.0f}")


if __name__ == "__main__":
    main()
