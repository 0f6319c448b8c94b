"""Synthetic vectors through `distcat run --embeddings`, from the scan to the report."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import synthetic
from benchmarks.commands import distcat, stage_seconds
from benchmarks.scale import recall
from distcat.methods.metrics import agreement

GROUP_ROWS = 8192


def write_embeddings(file: Path, categories: np.ndarray, model: synthetic.Model) -> None:
    """The paths have 60 characters, and are not in order."""
    rng = np.random.default_rng(1)
    schema = pa.schema({"path": pa.string(), "embedding": pa.list_(pa.float16(), 384)})
    with pq.ParquetWriter(file, schema, compression="none", use_dictionary=False) as writer:
        for start in range(0, len(categories), GROUP_ROWS):
            vectors = model.vectors(categories[start : start + GROUP_ROWS], rng)
            numbers = range(start, start + len(vectors))
            paths = [f"/archive/collection/originals/batch-{n % 997:04}/IMG_{n:011}.jpg" for n in numbers]
            writer.write_table(
                pa.table([paths, pa.FixedSizeListArray.from_arrays(vectors.ravel(), 384)], schema=schema)
            )


def measure(folder: Path, count: int, model: synthetic.Model) -> None:
    file, run, categories = folder / f"{count}.parquet", folder / f"run-{count}", synthetic.planted(count)
    if not file.exists():
        write_embeddings(file, categories, model)
    cost = distcat("run", "-o", run, "--embeddings", file)
    print(f"{count:,} vectors: {cost.seconds:.0f} s, {1000 * cost.seconds / count:.3f} ms each; {stage_seconds(run)}")
    print(f"peak memory: driver {cost.driver_gb:.2f} GB, worker {cost.worker_gb:.2f} GB", flush=True)
    table = pd.read_parquet(run / "categories.parquet", columns=["path", "category"])
    truth, found = categories[table["path"].str[-15:-4].astype(int)], table["category"].to_numpy(int)
    print(f"{found.max() + 1} categories for {truth.max() + 1} planted, ARI {agreement(truth, found)['ari']:.3f}")
    print(f"recall of the 10 nearest: {recall(run, 200):.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=int, nargs="*", default=[500_000, 5_000_000])
    parser.add_argument("--folder", type=Path, help="work here, and keep the runs")
    parser.add_argument("--keep", type=Path, help="the real sets' runs, as `accuracy --keep` leaves them")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = synthetic.load(synthetic.fit(asked.keep or Path(scratch)))
        for count in asked.vectors:
            measure(asked.folder or Path(scratch), count, model)


if __name__ == "__main__":
    main()
