"""The shortlist's search beside faiss's indexes, on one core: the seconds to index all vectors and search for each.

By default the vectors are those of the ten sets' real images. Each library's cheapest setting that reaches the recall
of distcat's is shown. Needs the extra `baseline`.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import synthetic
from distcat.cluster.partitions import partition_count
from distcat.cluster.search import PROBES
from distcat.methods.groups import balanced_mean, unit_rows
from distcat.methods.ivf import Quantiser, learn_lists, learn_partitions, nearest_in_lists, nearest_partition
from distcat.methods.neighbours import nearest

COUNT, CHECKED = 50, 2000  # neighbours, and the queries on which recall is taken and settings are tried


def by_distcat(vectors: np.ndarray) -> np.ndarray:
    """What the stages `index` and `shortlist` compute, without their reading and writing."""
    count = partition_count(len(vectors))
    partitions = learn_partitions(vectors[: max(32 * count, 10_000)], count, 0)
    homes, members, centres = nearest_partition(vectors, partitions), [], []
    for own in (np.flatnonzero(homes == home) for home in np.unique(homes)):
        lists, found = learn_lists(vectors[own], 0)
        members += [own[lists == number] for number in range(len(found))]
        centres.append(found)
    quantiser = Quantiser(partitions[np.unique(homes)], np.vstack(centres), np.cumsum([0, *map(len, centres)]))

    def read(wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        return ((number, members[number], vectors[members[number]]) for number in wanted)

    return nearest_in_lists(vectors, np.arange(len(vectors)), quantiser.probes(vectors, PROBES), read, COUNT)[0]


def faiss_indexes(size: int, width: int) -> dict[str, list[str]]:
    """Each with its search settings, from the cheapest up."""
    lists, steps = round(size**0.5), [4, 6, 8, 12, 16, 24, 32, 48, 64, 96]
    return {
        f"IVF{lists},Flat": [f"nprobe={step}" for step in steps],
        f"IVF{lists},SQfp16": [f"nprobe={step}" for step in steps],
        f"IVF{lists},PQ{width // 2}x4fs,RFlat": [f"nprobe={step},k_factor_rf={k}" for step in steps for k in (2, 3)],
        "HNSW16": [f"efSearch={8 * step}" for step in steps],
        "HNSW32": [f"efSearch={8 * step}" for step in steps],
    }


def recall(found: np.ndarray, exact: np.ndarray) -> float:
    return float((exact[:, :, None] == found[: len(exact), None]).any(axis=2).mean())


def timed(call: Callable[[], object]) -> tuple[object, float]:
    started = time.process_time()
    return call(), time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="the real sets' runs, as `accuracy --keep` leaves them")
    with tempfile.TemporaryDirectory() as scratch:
        vectors = np.load(synthetic.fit(parser.parse_args().keep or Path(scratch)))["vectors"].astype(np.float32)
    vectors = np.random.default_rng(0).permutation(vectors)
    vectors, everyone = unit_rows(vectors - balanced_mean(vectors[:2048], 2)), np.arange(len(vectors))
    exact, _ = nearest(vectors[:CHECKED], everyone[:CHECKED], [(everyone, vectors)], COUNT)
    by_distcat(vectors[:500])  # for the imports
    with threadpool_limits(1):
        found, ours = timed(partial(by_distcat, vectors))
        print(
            f"{len(vectors):,} vectors. distcat: {ours:.1f} s, recall of {COUNT} {(least := recall(found, exact)):.3f}"
        )
        for name, settings in faiss_indexes(*vectors.shape).items():
            index = faiss.index_factory(vectors.shape[1], name)
            seconds = timed(partial(index.train, vectors))[1] + timed(partial(index.add, vectors))[1]
            for setting in settings:
                faiss.ParameterSpace().set_index_parameters(index, setting)
                if (reached := recall(index.search(vectors[:CHECKED], COUNT + 1)[1], exact)) >= least - 0.001:
                    break
            seconds += timed(partial(index.search, vectors, COUNT + 1))[1]
            print(
                f"{name} {setting}: {seconds:.1f} s, {seconds / ours:.2f} times distcat's, recall {reached:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
