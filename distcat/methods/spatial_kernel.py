"""The compiled steps of Algorithm 1, for one query against its candidates.

The query's features lie along the vector lanes. Products, cosines and gains are integers, so no sum depends on the
order in which a processor adds it up. A match's gain is what it is worth as an inlier: higher is better.
"""

from typing import Any, NamedTuple

import numpy as np

from distcat.methods.compiled import kernel, subroutine
from distcat.methods.lanes import LANES, convert, higher, load, lower, pair_products, spread, store, total, where_below

ONE = 1 << 17  # a cosine, distance or gain of 1; the gains of 4,096 features fit an int32
FEATURES = 1 << 12  # a key is cosine * FEATURES + the candidate feature's number
NO_MATCH = -(2**31)
TILE = 4  # candidate features multiplied at once
MAX_SCALE = 2.5  # a transform that shrinks or grows the candidate further is rejected

UNSIGNED, SIGNED, BITS = range(3)  # what a descriptor's bytes hold
EUCLIDEAN, HAMMING, COSINE = range(3)  # what a gain is made from


class Workspace(NamedTuple):
    """Tables reused from pair to pair. W is the number of features, rounded up to whole vectors."""

    rows: np.ndarray  # (W, D) int16: one image's descriptors, with D a multiple of 4
    pairs: np.ndarray  # (W, D / 2) int32: the same memory
    scales: np.ndarray  # (W,) float32: their inverse lengths
    query_pairs: np.ndarray  # (W / 16 * D / 2, 16) int32: the query's pairs, transposed 16 features at a time
    query: np.ndarray  # (3, W) float32: its x, y and inverse lengths
    keys: np.ndarray  # (L, W) int32: each query feature's best matches, the best first
    xs: np.ndarray  # (L, W) float32: where they lie in the candidate
    ys: np.ndarray
    gains: np.ndarray  # (L, W) int32
    inliers: np.ndarray  # (1, W) int32: each query feature's gain under the transform in hand
    transform: np.ndarray  # (4,) float32: the best one, as z -> (a + bi) z + (c + di)


@subroutine
def _widen(descriptors: np.ndarray, count: int, encoding: int, rows: np.ndarray, scales: np.ndarray) -> None:
    offset = 128 if encoding == SIGNED else 0
    for feature in range(count):
        if encoding == BITS:
            for bit in range(8):
                first = np.uint64(bit * descriptors.shape[1])
                for byte in range(descriptors.shape[1]):
                    rows[feature, first + np.uint64(byte)] = 2 * (descriptors[feature, byte] >> bit & 1) - 1
        else:
            for byte in range(descriptors.shape[1]):
                rows[feature, byte] = (descriptors[feature, byte] ^ offset) - offset
        squares = np.int32(0)
        for dimension in range(rows.shape[1]):
            squares = np.int32(squares + rows[feature, dimension] * rows[feature, dimension])
        scales[feature] = np.float32(1) / np.sqrt(np.float32(squares + (squares == 0)))


@subroutine
def _products(query: tuple, pairs: np.ndarray, feature: np.uint64, pair: int) -> Any:
    """Four dimensions' share of the dot products of 16 query features with one candidate feature."""
    low, high = spread(pairs[feature, pair]), spread(pairs[feature, pair + 1])
    return pair_products(query[0], low) + pair_products(query[1], high)


@subroutine
def _best_matches(work: Workspace, query_count: int, count: int) -> None:
    """Line 1, keeping only the L best of each row of D. A chain of min and max sorts the keys without a branch."""
    pairs, query_pairs, keys, scales = work.pairs, work.query_pairs, work.keys, work.scales
    shift = spread(FEATURES)
    for lane in range(0, query_count, LANES):
        block, query_scale = lane // LANES * pairs.shape[1], load(work.query, 2, lane) * spread(-float(ONE))
        for level in range(len(keys)):
            store(keys, level, lane, spread(NO_MATCH))
        for tile in range(0, count, TILE):
            first = np.uint64(tile)
            second, third, fourth = first + np.uint64(1), first + np.uint64(2), first + np.uint64(3)
            a = b = c = d = spread(0)
            # The sums are negated. Added, each product would be fused with its sum, and wait for the one before.
            for step in range(pairs.shape[1] // 2):
                pair = 2 * step
                query = load(query_pairs, block + pair, 0), load(query_pairs, block + pair + 1, 0)
                a, b = a - _products(query, pairs, first, pair), b - _products(query, pairs, second, pair)
                c, d = c - _products(query, pairs, third, pair), d - _products(query, pairs, fourth, pair)
            a = convert(convert(a) * query_scale * spread(scales[first])) * shift + spread(first)
            b = convert(convert(b) * query_scale * spread(scales[second])) * shift + spread(second)
            c = convert(convert(c) * query_scale * spread(scales[third])) * shift + spread(third)
            d = convert(convert(d) * query_scale * spread(scales[fourth])) * shift + spread(fourth)
            if tile + TILE > count:
                b = b if tile + 1 < count else spread(NO_MATCH)
                c = c if tile + 2 < count else spread(NO_MATCH)
                d = spread(NO_MATCH)
            for level in range(len(keys)):
                held = load(keys, level, lane)
                held, a = higher(held, a), lower(held, a)
                held, b = higher(held, b), lower(held, b)
                held, c = higher(held, c), lower(held, c)
                held, d = higher(held, d), lower(held, d)
                store(keys, level, lane, held)


@subroutine
def _tabulate(work: Workspace, points: np.ndarray, query_count: int, depth: int, measure: int) -> None:
    """Each match's position and gain. For Algorithm 1 that is the largest possible distance, 2, less its own."""
    keys, xs, ys, gains = work.keys, work.xs, work.ys, work.gains
    for level in range(depth):
        for lane in range(query_count):
            feature = keys[level, lane] & FEATURES - 1
            xs[level, lane], ys[level, lane] = points[feature, 0], points[feature, 1]
        for lane in range(query_count):
            cosine = min(keys[level, lane] // FEATURES, ONE)
            distance = np.int32(np.sqrt(np.float32(2 * ONE) * np.float32(np.int32(ONE - cosine))))
            gain = ONE + cosine if measure == HAMMING else max(cosine, 0)
            gains[level, lane] = 2 * ONE - distance if measure == EUCLIDEAN else gain


@subroutine
def _sum_above(inliers: np.ndarray, query_count: int, floor: int, keep: int) -> int:
    """An upper bound on the sum of the `keep` largest gains, which is exact when `floor` is the smallest of them."""
    excess = spread(0)
    for lane in range(0, query_count, LANES):
        excess = excess + higher(load(inliers, 0, lane) - spread(floor), spread(0))
    return total(excess) + keep * floor


@subroutine
def _kth_largest(inliers: np.ndarray, query_count: int, keep: int) -> int:
    """By bisection, one bit at a time."""
    found, bit = 0, 2 * ONE
    while bit:
        reached = spread(0)
        for lane in range(0, query_count, LANES):
            reached = reached + where_below(spread(float(found + bit)), convert(load(inliers, 0, lane)), spread(1))
        found += bit if total(reached) >= keep else 0
        bit >>= 1
    return found


@subroutine
def _best_gain(work: Workspace, draws: np.ndarray, query_count: int, depth: int, tolerance: float, keep: int) -> int:
    """Lines 2 to 10: the largest sum of `keep` inliers' gains under any drawn transform, or 0 without a transform."""
    query, xs, ys, gains, inliers = work.query, work.xs, work.ys, work.gains, work.inliers
    limit = spread(tolerance * tolerance)
    best = floor = 0
    for draw in range(len(draws)):
        # Line 3: two different query features, and one of the L best matches of each.
        one, other = np.uint32(draws[draw, 0] * query_count >> 16), np.uint32(draws[draw, 1] * (query_count - 1) >> 16)
        other = np.uint32(other + (other >= one))
        level, other_level = np.uint32(draws[draw, 2] * depth >> 16), np.uint32(draws[draw, 3] * depth >> 16)

        # Line 4: two pairs of points fix a similarity, so this closed form is the DLT's answer.
        x, y = xs[level, one], ys[level, one]
        dx, dy = xs[other_level, other] - x, ys[other_level, other] - y
        du, dv = query[0, other] - query[0, one], query[1, other] - query[1, one]
        span, query_span = dx * dx + dy * dy, du * du + dv * dv
        if max(span, query_span) >= np.float32(MAX_SCALE * MAX_SCALE) * min(span, query_span):
            continue
        a, b = (du * dx + dv * dy) / span, (dv * dx - du * dy) / span
        c, d = query[0, one] - (a * x - b * y), query[1, one] - (b * x + a * y)

        # Lines 5 and 6: a query point's gain is that of its best match that lands within the tolerance.
        cosine, sine, mass = spread(a), spread(b), spread(0)
        for lane in range(0, query_count, LANES):
            u, v, gain = spread(c) - load(query, 0, lane), spread(d) - load(query, 1, lane), spread(0)
            for row in range(depth):
                across, down = load(xs, row, lane), load(ys, row, lane)
                du_all, dv_all = u + cosine * across - sine * down, v + sine * across + cosine * down
                gain = higher(gain, where_below(du_all * du_all + dv_all * dv_all, limit, load(gains, row, lane)))
            store(inliers, 0, lane, gain)
            mass = mass + gain

        # Lines 7 and 8. Two cheap upper bounds spare nearly every transform the selection of its K best.
        score = total(mass)
        if score > best and keep < query_count and _sum_above(inliers, query_count, floor, keep) > best:
            floor = _kth_largest(inliers, query_count, keep)
            score = _sum_above(inliers, query_count, floor, keep)
        elif keep < query_count:
            continue
        if score > best:
            best = score
            work.transform[0], work.transform[1], work.transform[2], work.transform[3] = a, b, c, d
    return best


@kernel
def best_gains(
    work: Workspace,
    descriptors: np.ndarray,
    positions: np.ndarray,
    counts: np.ndarray,
    query: int,
    candidates: np.ndarray,
    draws: np.ndarray,
    encoding: int,
    measure: int,
    tolerance: float,
    keep: int,
    found: np.ndarray,
) -> None:
    """Write each candidate's best gain to `found`. `draws` is (R, 4), below 2^16. `work` keeps the last pair's."""
    query_count, width = counts[query], work.pairs.shape[1]
    if query_count < 2:
        return
    _widen(descriptors[query], query_count, encoding, work.rows, work.scales)
    for lane in range(work.query.shape[1]):
        used = lane < query_count
        work.query[0, lane] = positions[query, lane, 0] if used else np.inf  # spare lanes are never inliers
        work.query[1, lane] = positions[query, lane, 1] if used else np.inf
        work.query[2, lane] = work.scales[lane] if used else 0
        for pair in range(width):
            work.query_pairs[lane // LANES * width + pair, lane % LANES] = work.pairs[lane, pair]
    for place in range(len(candidates)):
        candidate = candidates[place]
        if candidate >= 0 and counts[candidate] >= 2:
            depth = min(len(work.keys), counts[candidate])
            _widen(descriptors[candidate], counts[candidate], encoding, work.rows, work.scales)
            _best_matches(work, query_count, counts[candidate])
            _tabulate(work, positions[candidate], query_count, depth, measure)
            found[place] = _best_gain(work, draws, query_count, depth, tolerance, keep)
