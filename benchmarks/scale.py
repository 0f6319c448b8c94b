"""Every stage after extraction on synthetic feature records, with planted, lopsided and overlapping categories."""

import argparse
import hashlib
import io
import resource
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image

from benchmarks.commands import evaluated, time_commands
from distcat.cluster.tasks import Cluster, Task
from distcat.methods.descriptors import unit_vectors
from distcat.methods.neighbours import nearest
from distcat.pipeline import categorise
from distcat.progress import Progress
from distcat.results.result import load_result
from distcat.settings import Settings
from distcat.stages.encode import stored_space
from distcat.stages.extract import open_features, store_model
from distcat.stages.job import Job
from distcat.stages.match import LOCAL_FEATURES
from distcat.stages.shard import Fact
from distcat.storage.folder import Folder
from distcat.storage.manifest import shard_count, updated
from distcat.storage.outputs import SHARD_ROWS, Output, Store
from distcat.storage.record import Record, mark, require_record, write_record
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


def recall(run: Path, queries: int = 1000) -> float:
    """The share of the 10 truly nearest that the shortlists hold."""
    result = load_result(Store(Folder(str(run))), require_record(Folder(str(run))))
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


def bytes_read() -> int:
    return sum(worker.io_counters().read_chars for worker in psutil.Process().children(recursive=True))


class Watched(Progress):
    """Also counts what the workers read in each stage."""

    def __init__(self) -> None:
        super().__init__()
        self.read: dict[str, int] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        before = bytes_read()
        with super().stage(name):
            yield
        self.read[name] = bytes_read() - before
        self.note(f"{name:<10} the driver has peaked at {peak_gb():.2f} GB")


def sort_planted(run: Path, paths: pd.Series, labels: np.ndarray) -> None:
    settings, progress, folder = Settings(), Watched(), Folder(str(run))
    blank = {name: "" if kind is str else 0 for name, kind in COLUMNS.items()}
    manifest = updated(None, pd.DataFrame(blank | {"path": paths}), ())
    with Cluster(progress) as cluster:
        job, rows = Job(Store(folder), settings, cluster, progress), manifest["row"].to_numpy()
        mark(folder)
        store_model(job.store, settings.features)
        features = open_features(job.store, settings.features, shard_count(manifest))
        planting = (Task(partial(write_shard, features, n, rows[at], labels[at])) for n, at in by_shard(rows))
        with progress.stage("plant"):
            progress.count(features.shards, "shards")
            cluster.run("plant", planting)
        record = Record([], settings.model_dump(mode="json"))
        write_record(folder, replace(record, result=categorise(job, record, manifest)[0]))
        print(f"peak memory: driver {peak_gb():.2f} GB, worker {max(cluster.connect().run(peak_gb).values()):.2f} GB")
    seconds = sum(seconds for stage, seconds in progress.seconds.items() if stage not in ("plant", "extract"))
    print(f"{len(paths):,} records: {1000 * seconds / len(paths):.2f} ms each after extraction; {progress.seconds}")
    stored = sum(file.stat().st_size for name in LOCAL_FEATURES for file in (run / features.path / name).iterdir())
    print(f"match read {progress.read['match'] / stored:.1f} times the features' {stored / 1e9:.1f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="?", default=100_000)
    parser.add_argument("--folder", type=Path, help="work here, and keep the run")
    asked = parser.parse_args()
    classes = planted(asked.images, asked.images // 1000)
    paths = pd.Series([f"/made/{number:08}.jpg" for number in range(asked.images)])
    with tempfile.TemporaryDirectory() as scratch:
        run, labels, query = (Path(asked.folder or scratch, name) for name in ("run", "labels.csv", "query.jpg"))
        sort_planted(run, paths, classes)
        pd.DataFrame({"path": paths, "label": classes}).to_csv(labels, index=False)
        found = evaluated(run, labels)
        print(f"{found['categories']} categories for {classes.max() + 1} planted, ARI {found['ari']:.3f}")
        print(f"recall of the 10 nearest: {recall(run):.3f}", flush=True)
        Image.effect_mandelbrot((400, 300), (-2, -1, 1, 1), 50).save(query)
        time_commands(run, labels, query)


if __name__ == "__main__":
    import_module("benchmarks.scale").main()  # Workers find the tasks' functions under this name.
