"""Normalised cuts beside scikit-learn's SpectralClustering, on one core and the same planted graph."""

import argparse
import resource
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import SpectralClustering
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from distcat.methods.cuts import cut_value, normalised_cuts
from distcat.methods.graph import Matches, similarity_matrix
from distcat.settings import CutSettings


def planted_graph(nodes: int, groups: int, stray: float, seed: int = 0) -> tuple[csr_array, np.ndarray]:
    """Equation 1 on shortlists of 20, a share `stray` of which come from anywhere. Sizes vary fourfold."""
    random = np.random.default_rng(seed)
    shares = random.uniform(1, 4, groups)
    truth = random.choice(groups, nodes, p=shares / shares.sum())
    members, sizes = np.argsort(truth), np.bincount(truth)
    places = (sizes.cumsum() - sizes)[truth, None] + random.integers(sizes[truth, None], size=(nodes, 20))
    neighbours = np.where(
        random.random(places.shape) < stray, random.integers(nodes, size=places.shape), members[places]
    )
    neighbours.sort(axis=1)
    neighbours[(np.diff(neighbours, prepend=-1) == 0) | (neighbours == np.arange(nodes)[:, None])] = -1
    matches = Matches(neighbours.astype(np.int32), random.random(places.shape, np.float32), None)
    return similarity_matrix(matches, CutSettings(method="ncut")), truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=50_000)
    parser.add_argument("--groups", type=int, default=100)
    parser.add_argument("--stray", type=float, default=0.25, help="share of edges that ignore the groups")
    parser.add_argument("--solvers", nargs="*", default=["lobpcg"], help="scikit-learn's; amg needs pyamg")
    options = parser.parse_args()
    graph, truth = planted_graph(options.nodes, options.groups, options.stray)
    normalised_cuts(planted_graph(2000, 5, 0.1)[0], 5, 0)  # compiles the kernels

    def measure(name: str, cut: Callable[[], np.ndarray]) -> float:
        start = time.process_time()
        labels = cut()
        seconds = time.process_time() - start
        value, agreement = cut_value(graph, labels), adjusted_rand_score(truth, labels)
        print(f"{name:36} {seconds:8.2f} s   cut {value:9.3f}   ARI {agreement:.3f}", flush=True)
        return seconds

    print(f"planted groups: cut {cut_value(graph, truth):.3f}")
    with threadpool_limits(1):
        ours = measure("distcat", partial(normalised_cuts, graph, options.groups, 0))
        print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
        theirs = []
        for solver in options.solvers:
            for rounding in ("kmeans", "cluster_qr"):
                rival = SpectralClustering(
                    options.groups, affinity="precomputed", eigen_solver=solver, assign_labels=rounding, random_state=0
                )
                theirs.append(measure(f"scikit-learn, {solver}, {rounding}", partial(rival.fit_predict, graph)))
    if theirs:
        print(f"{min(theirs) / ours:.1f} times as fast as scikit-learn's fastest")


if __name__ == "__main__":
    main()
