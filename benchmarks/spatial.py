"""Spatial scoring beside OpenCV's matcher and RANSAC, on one core with the same features and iterations."""

import time

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.data import labelled_files
from distcat.features.backbones import make_backbone, prepare
from distcat.features.decoding import decode
from distcat.methods.descriptors import unit_vectors
from distcat.methods.spatial import spatial_scores
from distcat.settings import FeatureSettings, MatchSettings

CANDIDATES = 50
FEATURES = {
    "default": (FeatureSettings(), MatchSettings(), 200),
    "SIFT": (
        FeatureSettings(kind="keypoints", side=320, max_features=500),
        MatchSettings(score="algorithm1", iterations=100, matches=5, tolerance=0.05, inliers=8),
        10,
    ),
}


def extract(settings: FeatureSettings) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Padded descriptors, positions and counts of 5 classes of 20 photographs."""
    backbone = make_backbone(settings, prepare(settings))
    files = [file for file, _ in labelled_files("caltech101-20", classes=5)]
    found = [backbone.describe(decode(file.read_bytes(), settings.side).pixels) for file in files]
    found = [one for one in found if len(one.positions) > 1]
    counts = np.array([len(one.positions) for one in found])

    def padded(tables: list[np.ndarray]) -> np.ndarray:
        return np.stack([np.pad(table, ((0, counts.max() - len(table)), (0, 0))) for table in tables])

    return padded([one.descriptors for one in found]), padded([one.positions for one in found]), counts


def opencv_inliers(rows: list, points: list, query: int, candidate: int, settings: MatchSettings) -> int:
    found = cv2.BFMatcher(cv2.NORM_L2).knnMatch(rows[query], rows[candidate], k=settings.matches)
    here, there = np.array([(match.queryIdx, match.trainIdx) for best in found for match in best]).T
    _, inliers = cv2.estimateAffinePartial2D(
        points[candidate][there],
        points[query][here],
        ransacReprojThreshold=settings.tolerance,
        maxIters=settings.iterations,
        refineIters=0,
    )
    return int(inliers.sum())


def compare(features: FeatureSettings, settings: MatchSettings, query_count: int) -> str:
    descriptors, positions, counts = extract(features)
    rows = [unit_vectors(table[:count], binary=False) for table, count in zip(descriptors, counts, strict=True)]
    points = [table[:count] for table, count in zip(positions, counts, strict=True)]
    queries = np.arange(query_count) % len(counts)
    candidates = (queries[:, None] + np.arange(1, CANDIDATES + 1)) % len(counts)
    call = descriptors, positions, counts, queries, candidates, np.arange(query_count, dtype=np.uint64), settings

    spatial_scores(*call, binary=False)  # compiles the kernel
    start = time.process_time()
    spatial_scores(*call, binary=False)
    middle = time.process_time()
    for query, row in zip(queries, candidates, strict=True):
        for candidate in row:
            opencv_inliers(rows, points, query, candidate, settings)
    ours, theirs = candidates.size / (middle - start), candidates.size / (time.process_time() - middle)
    return f"{counts.mean():.0f} features, {ours:,.0f} pairs a second against {theirs:,.0f}: {ours / theirs:.1f}x"


def main() -> None:
    cv2.setNumThreads(0)
    with threadpool_limits(1):
        for name, case in FEATURES.items():
            print(f"{name}: {compare(*case)}", flush=True)


if __name__ == "__main__":
    main()
