"""Chooses each constant of `methods/fitted.py` on nine sets, and scores the choice on the tenth.

A set stands for three archives: itself, a fifth of it, and a part with uneven sizes. The command makes their
graphs. One constant varies at a time.

The score is the mean of accuracy with k given, ARI without, and confidence's AUROC.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import run_folder, sort
from benchmarks.commands import is_right, result_of
from benchmarks.data import SETS, draw
from distcat.methods import fitted
from distcat.methods.confidence import confidence
from distcat.methods.divided import Vectors, graph_of, vectors_of
from distcat.methods.graph import Matches, similarity_matrix
from distcat.methods.hierarchy import build_hierarchy, levels, split
from distcat.methods.metrics import agreement
from distcat.settings import CutSettings


@dataclass(frozen=True)
class Archive:
    matches: Matches
    vectors: Vectors
    classes: np.ndarray


def load(folder: Path) -> Archive:
    result, labels = result_of(folder / "run"), pd.read_csv(folder / "labels.csv", index_col="path")["label"]
    images = result.edges.images
    vectors = list(result.encoding.space.centred(images).read(images))
    return Archive(
        result.edges.read(),
        vectors_of(len(images), vectors.copy),
        pd.factorize(labels[result.files["path"][result.kept_files]])[0],
    )


def score(archive: Archive, seed: int) -> float:
    graph = graph_of(similarity_matrix(archive.matches, CutSettings()))
    hierarchy = build_hierarchy(graph, archive.vectors, seed)
    given, chosen = (split(hierarchy, graph, k, seed) for k in (archive.classes.max() + 1, levels(hierarchy)["normal"]))
    right = is_right(pd.Series(given), pd.Series(archive.classes))
    auroc = 1 if right.all() else roc_auc_score(right, confidence(graph, archive.vectors, given))
    return np.mean([right.mean(), agreement(archive.classes, chosen)["ari"], auroc])


def scores(
    folder: Path, constants: list[str], factors: list[float], seeds: list[int]
) -> dict[tuple[str, float], float]:
    """For each constant and factor."""
    archive = load(folder)

    def varied(constant: str, factor: float) -> float:
        with patch.object(fitted, constant, getattr(fitted, constant) * factor), threadpool_limits(1):
            return float(np.mean([score(archive, seed) for seed in seeds]))

    as_it_is = varied(constants[0], 1)
    return {
        (name, factor): as_it_is if factor == 1 else varied(name, factor) for name in constants for factor in factors
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("constants", nargs="*", default=[name for name in vars(fitted) if name.isupper()])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--factors", type=float, nargs="+", default=[2 / 3, 1, 3 / 2], help="the multiples to try")
    parser.add_argument("--keep", type=Path, help="a folder for the runs, as for `accuracy`")
    asked, folders = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        for name in (f"{name}{form}" for name in SETS for form in ("", "/5", "/uneven")):
            folders[name] = run_folder((asked.keep or Path(scratch)).absolute(), "default", name, draw(name, 0))
            if not folders[name].exists():
                sort(draw(name, 0), folders[name])
        found = list(
            pool.map(
                partial(scores, constants=asked.constants, factors=asked.factors, seeds=asked.seeds), folders.values()
            )
        )
    table = pd.DataFrame(found, index=[name.partition("/")[0] for name in folders]).groupby(level=0).mean()
    for constant in asked.constants:
        tried = pd.DataFrame({getattr(fitted, constant) * factor: table[constant, factor] for factor in asked.factors})
        choices = pd.Series({name: tried.drop(name).mean().idxmax() for name in SETS})
        left_out = np.mean([tried.loc[name, value] for name, value in choices.items()])
        shown = (f"{value:.3g} scores {tried[value].mean():.3f}, chosen {sum(choices == value)}x" for value in tried)
        print(f"{constant}: {'; '.join(shown)}. On the sets left out: {left_out:.3f}")


if __name__ == "__main__":
    main()
