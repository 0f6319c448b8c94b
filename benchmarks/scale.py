"""Every stage after extraction on synthetic feature records, with planted, lopsided and overlapping categories."""

import argparse
import hashlib
import io
import resource
import tempfile
from dataclasses import asdict
from functools import cache, partial

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from distcat.cluster.tasks import Cluster, Task
from distcat.methods.descriptors import unit_vectors
from distcat.methods.neighbours import nearest
from distcat.pipeline import categorise
from distcat.progress import Progress
from distcat.results.result import Result, load_result
from distcat.settings import Settings
from distcat.stages.encode import stored_space
from distcat.stages.extract import open_features, store_model
from distcat.stages.job import Job
from distcat.stages.shard import Fact
from distcat.storage.folder import Folder
from distcat.storage.manifest import shard_count, updated
from distcat.storage.outputs import SHARD_ROWS, Output, Store
from distcat.storage.record import Record
from distcat.storage.rows import by_shard, take
from distcat.storage.sources import COLUMNS

FAMILY = 5  # Categories come in families that share half of what they are.
FACTORS = 8  # Directions in which a category's members vary.


def planted(images: int, categories: int) -> np.ndarray:
    """The largest category is 25 times the smallest."""
    shares = np.geomspace(1, 25, categories)
    rng = np.random.default_rng(0)
    return rng.choice(categories, images, p=rng.permutation(shares) / shares.sum())


@cache
def prototype(category: int, shape: tuple[int, ...]) -> np.ndarray:
    own, family = (
        np.random.default_rng(seed).standard_normal(shape, np.float32)
        for seed in ([0, category], [1, category // FAMILY])
    )
    return (own + family) / np.float32(2**0.5)


def write_shard(features: Output, shard: int, rows: np.ndarray, labels: np.ndarray) -> None:
    rng, chunks = np.random.default_rng(shard), {name: features.blank_chunk(name) for name in features.zarr_arrays}
    count, patches, width = len(rows), *chunks["descriptors"].shape[1:]
    bases = np.stack([prototype(label, (1 + FACTORS, chunks["vectors"].shape[1])) for label in labels.tolist()])
    vectors = bases[:, 0] + np.einsum("nf,nfd->nd", rng.normal(0, 0.7 / FACTORS**0.5, (count, FACTORS)), bases[:, 1:])
    chunks["vectors"][:count] = unit_vectors(vectors + rng.normal(0, 0.9, vectors.shape), binary=False)
    local = np.stack([prototype(label, (patches, width)) for label in labels.tolist()])
    chunks["descriptors"][:count] = (24 * (local + rng.standard_normal(local.shape, np.float32))).clip(-127, 127)
    grid = np.column_stack(np.divmod(np.arange(patches), 8)) / 16 + 0.1
    chunks["positions"][:count] = grid + rng.normal(0, 0.03, (count, 1, 2)) + rng.normal(0, 0.02, (count, patches, 2))
    chunks["counts"][:count] = patches
    chunks["signatures"][:count] = rng.integers(-127, 128, chunks["signatures"][:count].shape)
    for name, chunk in chunks.items():
        features.write_chunk(name, shard, chunk)
    Image.fromarray(rng.integers(0, 255, (6, 8, 3), np.uint8)).resize((128, 96)).save(picture := io.BytesIO(), "JPEG")
    for name in features.packs:
        features.save_pack(name, shard, [picture.getvalue()] * SHARD_ROWS)
    hashes = (hashlib.sha256(b"%d" % row).hexdigest()[:32] for row in rows)
    facts = [
        asdict(Fact(row, "ok", "", False, own, 400, 300, patches, True)) for row, own in zip(rows, hashes, strict=True)
    ]
    features.finish(shard, {name: np.array([fact[name] for fact in facts]) for name in facts[0]})


def recall(result: Result, queries: int = 500) -> float:
    """The share of the 10 truly nearest that the shortlists hold."""
    nodes, numbers = result.graph.nodes, np.arange(len(result.graph.nodes))
    space = stored_space(nodes, result.settings)
    blocks = (
        block
        for part in np.array_split(numbers[np.argsort(nodes.rows)], max(1, len(nodes) // 50_000))
        for block in space.blocks(take(space.columns, nodes.rows[np.sort(part)]), np.sort(part))
    )
    exact, _ = nearest(space.vectors(take(space.columns, nodes.rows[:queries])), numbers[:queries], blocks, 10)
    return float((exact[:, :, None] == result.graph.matches.neighbours[:queries, None]).any(axis=2).mean())


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="?", default=100_000)
    images = parser.parse_args().images
    labels, settings, progress = planted(images, images // 1000), Settings(), Progress()
    blank = {name: "" if kind is str else 0 for name, kind in COLUMNS.items()}
    manifest = updated(None, pd.DataFrame(blank | {"path": [f"/made/{n:08}.jpg" for n in range(images)]}), ())
    with tempfile.TemporaryDirectory() as run, Cluster(progress) as cluster:
        job, rows = Job(Store(Folder(run)), settings, cluster, progress), manifest["row"].to_numpy()
        store_model(job.store, settings.features)
        features = open_features(job.store, settings.features, shard_count(manifest))
        cluster.run(
            "plant", (Task(partial(write_shard, features, n, rows[at], labels[at])) for n, at in by_shard(rows))
        )
        record = Record([], settings.model_dump(mode="json"))
        pointer, _ = categorise(job, record, manifest)
        memory = peak_gb(), max(cluster.connect().run(peak_gb).values())
        result = load_result(job.store, Record([], {}, result=pointer))
        seconds = sum(seconds for stage, seconds in progress.seconds.items() if stage != "extract")
        print(f"{images:,} records: {1000 * seconds / images:.2f} ms each after extraction; stages {progress.seconds}")
        print(f"peak memory: driver {memory[0]:.2f} GB, worker {memory[1]:.2f} GB")
        found = result.files["category"]
        print(
            f"{found.nunique()} categories for {labels.max() + 1} planted, ARI {adjusted_rand_score(labels, found):.3f}"
        )
        print(f"recall of the 10 nearest: {recall(result):.3f}")


if __name__ == "__main__":
    main()
