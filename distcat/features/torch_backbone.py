"""Any vision transformer on PyTorch, in batches. Its tokens become features just as the ONNX backbone's do."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from distcat.errors import DistcatError
from distcat.features.checkpoints import REMEDIES, Checkpoints
from distcat.features.dinov2 import Dinov2, projection
from distcat.features.inputs import Input, Resizer
from distcat.features.models import explained
from distcat.features.torch_network import Network
from distcat.settings import FeatureSettings

GPU_BATCH = 64
HALF_PRECISION_ON = ("cuda",)  # Most CPUs are slower in it, and take float16 as float32.

Outputs = tuple[torch.Tensor, ...]  # with a row for each picture; the last is a vector


class TorchBackbone(Dinov2):
    """Several threads may share one instance, and take turns."""

    def __init__(self, settings: FeatureSettings, checkpoints: Checkpoints, device: str) -> None:
        self.settings, self._device, self._turn = settings, torch.device(device), threading.Lock()
        is_gpu = self._device.type == "cuda"
        self.batch = GPU_BATCH if is_gpu else 1
        is_half = self._device.type in HALF_PRECISION_ON and settings.precision != "float32"
        self._dtype = torch.float16 if is_half else torch.float32
        if is_gpu and not torch.cuda.is_available():
            raise DistcatError(f"PyTorch {torch.__version__} is built without CUDA, or for a newer NVIDIA driver.")
        self._networks: dict[str, Network] = {}
        for name, checkpoint in checkpoints.items():
            with explained(getattr(settings, name), REMEDIES):
                self._networks[name] = Network(checkpoint, self._device, self._dtype)
        network, tower = self._networks["model"], self._networks.get("text_model")
        self.resizer = Resizer(settings, network.patch, network.side, tower.side if tower else None)
        with explained(settings.model, REMEDIES), torch.inference_mode():
            side = network.side or 2 * network.patch
            self._width = network(torch.zeros(1, side, side, 3, dtype=torch.uint8, device=self._device)).shape[-1]
        self._projection = torch.from_numpy(projection(self._width, settings.dimensions)).to(self._device)  # type: ignore[assignment]

    def __call__(self, pictures: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return self.of_inputs([self.resizer(pixels) for pixels in pictures])

    def of_inputs(self, inputs: Sequence[Input]) -> dict[str, np.ndarray]:
        """As a call does, for pictures that `resizer` has been over."""
        count, most = len(inputs), self.settings.max_features
        arrays: dict[str, np.ndarray] = {
            "descriptors": np.zeros((count, most, self.settings.dimensions), np.int8),
            "positions": np.zeros((count, most, 2), np.float32),
            "counts": np.zeros(count, np.int32),
            "vectors": np.zeros((count, self._width), np.float16),
        }
        frames = np.array([given.frame for given in inputs]).reshape(-1, 2)
        for rows, (descriptors, centres, vectors) in self._by_shape(self._features, [own.pixels for own in inputs]):
            kept = descriptors.shape[1]
            arrays["descriptors"][rows, :kept], arrays["counts"][rows] = descriptors, kept
            arrays["positions"][rows, :kept] = centres * (frames[rows] / np.hypot(*frames[rows].T)[:, None])[:, None]
            arrays["vectors"][rows] = vectors
        for _, (vectors,) in self._by_shape(self._multimodal, [own.square for own in inputs]):
            arrays["multimodal"] = vectors
        return arrays

    def close(self) -> None:
        """Hands the GPU's memory back, once the batch in hand is done."""
        with self._turn:
            self._networks.clear()
            torch.cuda.empty_cache()

    def _features(self, pixels: torch.Tensor) -> Outputs:
        """Descriptors, their patches' centres in the picture's width and height, and vectors."""
        tokens = self._networks["model"](pixels)
        kept, descriptors, vectors = torch.vmap(self.reduced)(tokens, library=torch)
        patches = tokens.shape[1] - 1
        columns = math.isqrt(patches) if self.resizer.side else pixels.shape[2] // self.resizer.patch
        centres = torch.stack([(kept % columns + 0.5) / columns, (kept // columns + 0.5) / (patches // columns)], -1)
        return descriptors.to(torch.int8), centres, vectors.half()

    def _multimodal(self, pixels: torch.Tensor) -> Outputs:
        return (self._networks["text_model"](pixels)[:, 0].half(),)

    def _by_shape(
        self, compute: Callable[[torch.Tensor], Outputs], pictures: list[np.ndarray | None]
    ) -> Iterator[tuple[list[int], list[np.ndarray]]]:
        """The numbers of the pictures of each shape, and their outputs."""
        shapes: dict[tuple[int, ...], dict[int, np.ndarray]] = defaultdict(dict)
        for row, pixels in enumerate(pictures):
            if pixels is not None:
                shapes[pixels.shape][row] = pixels
        for alike in shapes.values():
            with self._turn, torch.cuda.device(self._device if self._device.type == "cuda" else -1):
                outputs = self._within_limits(compute, list(alike.values()))
            yield list(alike), outputs

    def _within_limits(self, compute: Callable[[torch.Tensor], Outputs], alike: list[np.ndarray]) -> list[np.ndarray]:
        """Halves the batch until it fits in memory, and gives up half precision if that overflows."""
        while True:
            try:
                outputs = self._in_batches(compute, alike)
            except torch.OutOfMemoryError:
                if self.batch == 1:
                    raise DistcatError(
                        f"The GPU has too little free memory to run {self.settings.model} on one picture. "
                        "Free some, or give --device cpu or a smaller --model."
                    ) from None
                self.batch //= 2
                continue
            if np.isfinite(outputs[-1]).all():
                return outputs
            if self._dtype == torch.float32:
                raise DistcatError(f"The model {self.settings.model} gives values that are not finite. {REMEDIES}")
            self._dtype = torch.float32
            for network in self._networks.values():
                network.model.float()

    @torch.inference_mode()
    def _in_batches(self, compute: Callable[[torch.Tensor], Outputs], alike: list[np.ndarray]) -> list[np.ndarray]:
        """Every batch is full. A GPU picks its kernels by size, so a picture's rounding would depend on the others."""
        found = []
        for start in range(0, len(alike), self.batch):
            part = alike[start : start + self.batch]
            pixels = torch.zeros(self.batch, *part[0].shape, dtype=torch.uint8, device=self._device)
            staged = torch.empty(len(part), *part[0].shape, dtype=torch.uint8, pin_memory=pixels.is_cuda)
            np.stack(part, out=staged.numpy())
            pixels[: len(part)].copy_(staged, non_blocking=True)
            found.append(compute(pixels))
        return [torch.cat(parts)[: len(alike)].cpu().numpy() for parts in zip(*found, strict=True)]
