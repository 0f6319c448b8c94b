"""Every stage after extraction on synthetic feature records, and then every other command on that run."""

import argparse
import hashlib
import io
import resource
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
from PIL import Image

from benchmarks import synthetic
from benchmarks.commands import evaluated, result_of
from benchmarks.others import FOLDERS, file_name, time_others
from benchmarks.views import write_views
from distcat.cluster.extraction import Fact, as_marker
from distcat.cluster.job import Job
from distcat.cluster.tasks import Cluster, Task
from distcat.methods.neighbours import nearest
from distcat.pipeline import drive
from distcat.progress import Progress
from distcat.request import request_run
from distcat.settings import Settings
from distcat.stages.dedupe import outlines_of
from distcat.stages.extract import feature_table, store_model
from distcat.stages.scan import scan
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.folder import Folder
from distcat.storage.images import LOCAL_FEATURES, file_keys, reserve_shards, with_features
from distcat.storage.rows import by_shard
from distcat.storage.snapshot import mark
from distcat.storage.tables import Store, Table

PICTURES = 997


def noise_picture(rng: np.random.Generator) -> bytes:
    Image.fromarray(rng.integers(0, 255, (6, 8, 3), np.uint8)).resize((128, 96)).save(picture := io.BytesIO(), "JPEG")
    return picture.getvalue()


def write_shard(
    classes: Path, features: Table, outlines: Table, shard: int, rows: np.ndarray, keys: np.ndarray, labels: np.ndarray
) -> None:
    rng, chunks = np.random.default_rng(shard), {name: features.blank_shard(name) for name in features.zarr_arrays}
    model, count, patches = synthetic.load(classes), len(rows), chunks["descriptors"].shape[1]
    chunks["vectors"][:count] = model.vectors(labels, rng)
    chunks["descriptors"][:count], chunks["positions"][:count] = model.local_features(labels, rng)
    chunks["counts"][:count] = patches
    chunks["signatures"][:count] = rng.integers(-127, 128, chunks["signatures"][:count].shape)
    for name, chunk in chunks.items():
        features.write_shard(name, shard, chunk)
    outlines.write_shard("outlines", shard, rng.integers(-127, 128, chunks["signatures"].shape, np.int8))
    outlines.finish(shard, {})
    picture = noise_picture(rng)
    for name in features.packs:
        features.save_pack(name, shard, [picture] * SHARD_ROWS)
    usable = partial(Fact, status="ok", has_image=True, width=400, height=300, count=patches, signed=True, plain=True)
    hashes = (hashlib.sha256(b"%d" % row).hexdigest()[:32] for row in rows)
    facts = [usable(row, key, hash=own) for row, key, own in zip(rows, keys, hashes, strict=True)]
    features.finish(shard, as_marker(facts))


def recall(run: Path, queries: int = 1000) -> float:
    """The share of the 10 truly nearest that the shortlists hold."""
    result = result_of(run)
    images, space = result.edges.images, result.encoding.space
    exact, _ = nearest(space.of(images[:queries]), np.arange(queries), space.read(images), 10)
    return float((exact[:, :, None] == result.edges.of(np.arange(queries)).neighbours[:, None]).any(axis=2).mean())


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


class FileCount:
    """The files that appear in a run, as seen each time that the driver is about to delete a table, and at the end."""

    def __init__(self, run: Path) -> None:
        self._run, self._before, self.seen = run, set(run.rglob("*")), set[Path]()
        clear = Table.clear
        self._patch = patch.object(Table, "clear", lambda table: (self._look(run / table.path), clear(table)))

    def _look(self, folder: Path) -> None:
        self.seen |= {path for path in folder.rglob("*") if path not in self._before and path.is_file()}

    def __enter__(self) -> None:
        self._patch.start()

    def __exit__(self, *error: object) -> None:
        self._patch.stop()
        self._look(self._run)


def write_placeholders(images: Path, count: int) -> None:
    """Files for the records to stand for, as hard links to a few small pictures."""
    for number in range(count):
        file = file_name(images, number)
        if number < FOLDERS:
            file.parent.mkdir(parents=True)
        if number < PICTURES:
            file.write_bytes(noise_picture(np.random.default_rng(number)))
        else:
            file.hardlink_to(file_name(images, number % PICTURES))


def plant(run: Path, images: Path, labels: Path, fitted: Path) -> int:
    """Leave the run as if extraction had just ended. Returns the number of categories."""
    settings, progress, folder = Settings(), Progress(), Folder(str(run))
    with Cluster(progress) as cluster, progress.stage("plant"):
        job = Job(Store(folder), settings, cluster, progress)
        mark(folder)
        listing = scan(job, [str(images)], None)
        rows, keys, classes = np.arange(len(listing)), file_keys(listing), synthetic.planted(len(listing))
        listing.assign(label=classes)[["path", "label"]].to_csv(labels, index=False)
        features = with_features(feature_table(job.store, settings), store_model(job.store, settings))
        progress.count(len(reserve_shards(features, -(-len(rows) // SHARD_ROWS))), "shards")
        write = partial(write_shard, fitted, features, outlines_of(job, features))
        cluster.run("plant", (Task(partial(write, n, rows[at], keys[at], classes[at])) for n, at in by_shard(rows)))
    return classes.max() + 1


def sort_planted(run: Path, images: Path, count: int) -> None:
    progress, written = Watched(), FileCount(run)
    with written, Cluster(progress) as cluster:
        drive(request_run(Folder(str(run)), [str(images)], None), cluster, progress)
        print(f"peak memory: driver {peak_gb():.2f} GB, worker {max(cluster.connect().run(peak_gb).values()):.2f} GB")
    seconds = sum(seconds for stage, seconds in progress.seconds.items() if stage not in ("scan", "extract"))
    print(f"{count:,} records: {1000 * seconds / count:.2f} ms each after extraction; {progress.seconds}")
    print(f"files written, transient ones too: {1000 * len(written.seen) / count:.1f} for each 1,000 records")
    chunks = (file for name in LOCAL_FEATURES for file in run.glob(f"store/outputs/features-*/{name}/*"))
    stored = sum(file.stat().st_size for file in chunks)
    print(f"match read {progress.read['match'] / stored:.1f} times the features' {stored / 1e9:.1f} GB", flush=True)


def alone(function: Callable[..., Any], *arguments: object) -> Any:
    """Call it in a new process, whose peak memory is then its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="?", default=100_000)
    parser.add_argument("--folder", type=Path, help="work here, and keep the run")
    parser.add_argument("--keep", type=Path, help="the real sets' runs, as `accuracy --keep` leaves them")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        names = "run", "images", "more", "labels.csv"
        run, images, more, labels = (Path(asked.folder or scratch, name).absolute() for name in names)
        write_placeholders(images, asked.images)
        write_views(more, range(1000))
        categories = alone(plant, run, images, labels, synthetic.fit(asked.keep or Path(scratch)))
        alone(sort_planted, run, images, asked.images)
        found = evaluated(run, labels)
        print(f"{found['categories']} categories for {categories} planted, ARI {found['ari']:.3f}")
        print(f"recall of the 10 nearest: {recall(run):.3f}", flush=True)
        time_others(run, labels, images, more)


if __name__ == "__main__":
    import_module("benchmarks.scale").main()  # Workers find the tasks' functions under this name.
