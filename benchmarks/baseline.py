"""What a well-informed user would write instead: DINOv2-small on PyTorch, UMAP, then Ward or HDBSCAN.

python -m benchmarks.baseline IMAGES -o OUT.csv [-k N]
"""

import argparse
import csv
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

MODEL = "facebook/dinov2-small"
BATCH = 8  # larger batches fall out of the CPU's cache


def crop(path: Path) -> np.ndarray:
    """The model's standard preprocessing: shorter side 256, centre crop 224."""
    with Image.open(path) as image:
        image.draft("RGB", (256, 256))
        width, height = (int(256 * side / min(image.size)) for side in image.size)
        resized = image.convert("RGB").resize((width, height), Image.Resampling.BICUBIC)
    left, top = (width - 224) // 2, (height - 224) // 2
    return np.asarray(resized)[top : top + 224, left : left + 224].copy()


def normalise(pixels: np.ndarray) -> np.ndarray:
    """(h, w, 3) uint8 as the (3, h, w) float32 that the transformers model reads."""
    scaled = (pixels / np.float32(255) - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
    return scaled.transpose(2, 0, 1)


def class_tokens(paths: list[Path]) -> np.ndarray:
    """A batch on each core, which keeps the cores busier than splitting every operator between them."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(MODEL).eval()
    cores = torch.get_num_threads()
    torch.set_num_threads(1)

    @torch.inference_mode()
    def embed(batch: list[Path]) -> np.ndarray:
        tokens = model(pixel_values=torch.from_numpy(np.stack([normalise(crop(path)) for path in batch]))).pooler_output
        return torch.nn.functional.normalize(tokens).numpy()

    batches = [paths[start : start + BATCH] for start in range(0, len(paths), BATCH)]
    with ThreadPoolExecutor(cores) as pool:
        tokens = np.concatenate(list(pool.map(embed, batches)))
    torch.set_num_threads(cores)
    return tokens


def reduced(vectors: np.ndarray, seed: int | None = None) -> np.ndarray:
    """A seed confines UMAP to one core."""
    from umap import UMAP

    return UMAP(n_neighbors=30, n_components=50, metric="cosine", min_dist=0, random_state=seed).fit_transform(vectors)


def categorise(points: np.ndarray, k: int | None) -> np.ndarray:
    from sklearn.cluster import HDBSCAN, AgglomerativeClustering

    if k:
        return AgglomerativeClustering(k).fit_predict(points)
    return without_noise(points, HDBSCAN(min_cluster_size=10, copy=True).fit_predict(points))


def without_noise(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """An image that was left as noise joins its nearest member."""
    from sklearn.metrics import pairwise_distances_argmin

    members = np.flatnonzero(labels >= 0)
    return labels[members[pairwise_distances_argmin(points, points[members])]] if len(members) else labels + 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("-k", type=int)
    arguments = parser.parse_args()
    paths = sorted(path for path in arguments.images.absolute().rglob("*") if path.is_file())
    categories = categorise(reduced(class_tokens(paths)), arguments.k)
    with arguments.output.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "category"), *zip(paths, categories, strict=True)])


if __name__ == "__main__":
    main()
