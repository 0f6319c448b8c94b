"""What a well-informed user with a GPU would write instead: a tuned DataLoader, then the baseline's UMAP and Ward.

python -m benchmarks.gpu_baseline IMAGES -o OUT.csv -k N
python -m benchmarks.gpu_baseline IMAGES -o OUT.npy      # the vectors alone
"""

import argparse
import csv
import os
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.baseline import MODEL, categorise, crop, reduced


class Crops(Dataset):
    """Decoded at a reduced size, and left as bytes: a quarter of the floats' size to pass on and to pin."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> torch.Tensor:
        return torch.from_numpy(crop(self.paths[number]))


@torch.inference_mode()
def class_tokens(paths: list[Path], name: str, device: str, batch: int) -> np.ndarray:
    cores, is_gpu = len(os.sched_getaffinity(0)), device == "cuda"
    # The workers start first, and decode while the model loads.
    batches = iter(DataLoader(Crops(paths), batch, num_workers=cores, pin_memory=is_gpu, prefetch_factor=4))
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from transformers import AutoModel

    model = AutoModel.from_pretrained(name, dtype=torch.float16 if is_gpu else torch.float32).to(device).eval()
    mean, deviation = 255 * torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=device)
    found = []
    for pixels in batches:
        values = (pixels.to(device, non_blocking=True) - mean) / deviation
        tokens = model(pixel_values=values.permute(0, 3, 1, 2).to(model.dtype)).pooler_output
        found.append(torch.nn.functional.normalize(tokens.float()))  # They stay on the GPU, so nothing waits for it.
    return torch.cat(found).cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("-k", type=int)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=128)
    asked = parser.parse_args()
    paths = sorted(asked.images.absolute().iterdir())
    vectors = class_tokens(paths, asked.model, asked.device, asked.batch)
    if asked.output.suffix == ".npy":
        return np.save(asked.output, vectors)
    with asked.output.open("w", newline="") as file:
        categories = categorise(reduced(vectors), asked.k)
        csv.writer(file).writerows([("path", "category"), *zip(paths, categories, strict=True)])


if __name__ == "__main__":
    main()
