"""100,000 real image files end to end through the command, and then every other command on that run."""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.commands import against_estimate, distcat, evaluated, result_of, stage_seconds
from benchmarks.others import time_others
from benchmarks.scale import recall
from benchmarks.views import write_views
from distcat import categorize, open_run
from distcat.cluster import partitions
from distcat.methods.divided import graph_of, vectors_of
from distcat.methods.graph import similarity_matrix
from distcat.methods.hierarchy import build_hierarchy, split
from distcat.methods.metrics import agreement


def accuracy_over_seeds(run: Path, labels: Path, seeds: int = 8) -> str:
    """Of the run's graph, cut anew for each seed. One cut varies more than two searches differ."""
    result = result_of(run)
    images, graph = result.edges.images, graph_of(similarity_matrix(result.edges.read(), result.settings.cut))
    space = result.encoding.space.centred(images)
    files = result.files.loc[result.files["keeper"].isin(images.ids), ["path", "keeper"]]
    files = files.merge(pd.read_csv(labels), on="path")
    classes, names = pd.factorize(files["label"])
    with threadpool_limits(1):
        trees = (
            build_hierarchy(graph, vectors_of(len(images), partial(space.read, images)), seed) for seed in range(seeds)
        )
        cuts = [split(tree, graph, len(names), seed) for seed, tree in enumerate(trees)]
    places = np.searchsorted(images.ids, files["keeper"])
    found = [agreement(classes, cut[places])["accuracy"] for cut in cuts]
    return f"{np.mean(found):.3f} ({min(found):.3f} to {max(found):.3f})"


def against_exact_search(run: Path, labels: Path) -> None:
    approximate = accuracy_over_seeds(run, labels)
    print(f"recall of the 10 nearest: {recall(run):.3f}", flush=True)
    for output in run.glob("store/outputs/*"):
        if output.name.partition("-")[0] in ("shortlist", "index", "edges", "tree", "cut", "result"):
            shutil.rmtree(output)
    with patch.object(partitions, "EXACT_IMAGES", 10**9):
        categorize(output=run)
    print(f"accuracy {approximate}, and {accuracy_over_seeds(run, labels)} with exact search")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="?", default=100_000)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--exact", action="store_true", help="also sort the archive with an exact search")
    parser.add_argument("--folder", type=Path, help="work here, and keep the run")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        images, more, run = (Path(asked.folder or scratch, name).absolute() for name in ("images", "more", "run"))
        labels = write_views(images, range(asked.images))
        write_views(more, range(asked.images, asked.images + min(1000, asked.images // 10)))
        cost = against_estimate(images, run, asked.preset)
        print(f"{asked.images / cost.seconds:.1f} images/s; stages {stage_seconds(run)}")
        print(open_run(run).status()["result"], evaluated(run, labels), flush=True)
        distcat("run", "-o", run, "-k", pd.read_csv(labels)["label"].nunique())
        print("with k given:", evaluated(run, labels), flush=True)
        if asked.exact:
            against_exact_search(run, labels)
        time_others(run, labels, images, more)


if __name__ == "__main__":
    main()
