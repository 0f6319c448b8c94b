"""Shrinking a graph before it is cut, and improving the cut on the way back. Each pass is linear in the edges."""

import numpy as np
from scipy.sparse import csr_array, vstack

from distcat.methods.compiled import kernel

GROWTH = 12  # a group's largest volume at one level, in mean nodes of the level below
PASSES = 10
_BLOCK_EDGES = 1 << 23  # contracted at once, which bounds the product in between


def membership(labels: np.ndarray, k: int) -> csr_array:
    """(n, k) with a 1 at each node's label."""
    steps = np.arange(len(labels) + 1, dtype=np.int32)
    return csr_array((np.ones(len(labels), np.float32), labels.astype(np.int32), steps), shape=(len(labels), k))


def contract(graph: csr_array, labels: np.ndarray) -> csr_array:
    """The graph between groups. The weight inside a group becomes its self-loop, so volumes and cuts are kept."""
    members = membership(labels, labels.max() + 1)
    groups = members.T.tocsr()
    step = -(-groups.shape[0] // (1 + graph.nnz // _BLOCK_EDGES))
    return vstack([groups[start : start + step] @ graph @ members for start in range(0, groups.shape[0], step)], "csr")


def renumber(labels: np.ndarray) -> np.ndarray:
    """The same groups as 0, 1, 2 and so on."""
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)


def coarsen(graph: csr_array, size: int, floor: int, seed: int) -> tuple[list[csr_array], list[np.ndarray]]:
    """Ever smaller graphs, from `graph` to one of `floor` to `size` nodes, and each one's nodes' groups in the next.

    The graph must have at most `size` components.
    """
    random = np.random.default_rng(seed)
    graphs, groups = [graph], []
    slack = 1.5
    while (nodes := graph.shape[0]) > size:
        volumes = _volumes(graph)
        cap = slack * volumes.sum() / max(size, 1.5 * nodes / GROWTH)
        labels = renumber(_gather(*_arrays(graph), volumes, random.permutation(nodes), cap, floor))
        if labels.max() >= min(0.8 * nodes, nodes - 1):
            slack *= 1.5
        if labels.max() + 1 < nodes:
            graph = contract(graph, labels)
            graphs.append(graph)
            groups.append(labels)
    return graphs, groups


def refine(graph: csr_array, labels: np.ndarray) -> np.ndarray:
    """Move single nodes while that lowers the normalised cut. No group is emptied."""
    labels = labels.astype(np.int32)
    _refine(*_arrays(graph), _volumes(graph), labels, int(labels.max()) + 1)
    return labels


def vote(graph: csr_array, labels: np.ndarray, voters: np.ndarray) -> np.ndarray:
    """Twice over, each of the nodes `voters` joins the group that its row weighs most. Groups may die out."""
    labels, k = labels.astype(np.int32), labels.max() + 1
    for _ in range(2):
        _vote(*_arrays(graph), labels, voters, np.zeros(k), np.zeros(k + 1, np.int32))
    return labels


def _volumes(graph: csr_array) -> np.ndarray:
    return graph.sum(axis=1).astype(np.float64)


def _arrays(graph: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One set of types, so that each kernel compiles once."""
    return np.asarray(graph.indptr, np.int64), np.asarray(graph.indices, np.int32), np.asarray(graph.data, np.float32)


@kernel
def _tally(
    starts: np.ndarray,
    ends: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    node: int,
    links: np.ndarray,
    met: np.ndarray,
) -> tuple[int, float]:
    """Add the node's weight to each group into `links`, listing them in `met`. Returns how many, and its self-loop."""
    count, loop = 0, 0.0
    for edge in range(starts[node], starts[node + 1]):
        if ends[edge] == node:
            loop += weights[edge]
        elif weights[edge] > 0:
            group = labels[ends[edge]]
            met[count] = group
            count += links[group] == 0
            links[group] += weights[edge]
    return count, loop


@kernel
def _gather(
    starts: np.ndarray,
    ends: np.ndarray,
    weights: np.ndarray,
    volumes: np.ndarray,
    order: np.ndarray,
    cap: float,
    floor: int,
) -> np.ndarray:
    """Each node joins the group that it is tied to most, if that has room. At least `floor` groups remain.

    A charge in proportion to both volumes stops a self-contained node from following one stray edge.
    """
    remaining = nodes = len(volumes)
    labels, met, sizes = np.empty(nodes, np.int32), np.empty(nodes + 1, np.int32), np.empty(nodes, np.int32)
    held, links = np.empty(nodes), np.empty(nodes)
    for node in range(nodes):
        labels[node], sizes[node], held[node], links[node] = node, 1, volumes[node], 0
    for _ in range(3):
        for node in order:
            home, volume = labels[node], volumes[node]
            if sizes[home] == 1 and remaining == floor:
                continue
            count, _loop = _tally(starts, ends, weights, labels, node, links, met)
            held[home] -= volume
            charge = 0.1 * volume / cap
            best, most = home, links[home] - charge * held[home]
            for place in range(count):
                group = met[place]
                if links[group] - charge * held[group] > most and held[group] + volume <= cap:
                    best, most = group, links[group] - charge * held[group]
                links[group] = 0
            held[best] += volume
            sizes[home] -= 1
            sizes[best] += 1
            remaining -= sizes[home] == 0
            labels[node] = best
    return labels


@kernel
def _refine(
    starts: np.ndarray, ends: np.ndarray, weights: np.ndarray, volumes: np.ndarray, labels: np.ndarray, k: int
) -> None:
    """The normalised cut is k less the sum of inner weight / volume over the groups, so this raises that sum."""
    nodes = len(volumes)
    inner, held, links = np.empty(k), np.empty(k), np.empty(k)
    sizes, met, due = np.empty(k, np.int32), np.empty(k + 1, np.int32), np.empty(nodes, np.int32)
    for group in range(k):
        inner[group], held[group], links[group], sizes[group] = 0, 1e-12, 0, 0
    for node in range(nodes):
        due[node] = 1
        held[labels[node]] += volumes[node]
        sizes[labels[node]] += volumes[node] > 0
        for edge in range(starts[node], starts[node + 1]):
            inner[labels[node]] += weights[edge] * (labels[ends[edge]] == labels[node])
    for _ in range(PASSES):
        for node in range(nodes):
            home, volume = labels[node], volumes[node]
            if not due[node] or sizes[home] <= 1:
                continue
            due[node] = 0
            count, loop = _tally(starts, ends, weights, labels, node, links, met)
            left = inner[home] - 2 * links[home] - loop
            best, joined, most = home, 0.0, inner[home] / held[home] - left / (held[home] - volume) + 1e-12
            for place in range(count):
                group = met[place]
                grown = inner[group] + 2 * links[group] + loop
                gain = grown / (held[group] + volume) - inner[group] / held[group]
                if group != home and gain > most:
                    best, joined, most = group, grown, gain
                links[group] = 0
            if best != home:
                labels[node], inner[home], inner[best] = best, left, joined
                held[home] -= volume
                held[best] += volume
                sizes[home] -= 1
                sizes[best] += 1
                for edge in range(starts[node], starts[node + 1]):
                    due[ends[edge]] = 1


@kernel
def _vote(
    starts: np.ndarray,
    ends: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    voters: np.ndarray,
    links: np.ndarray,
    met: np.ndarray,
) -> None:
    for node in voters:
        count, _loop = _tally(starts, ends, weights, labels, node, links, met)
        most = links[labels[node]]
        for place in range(count):
            if links[met[place]] > most:
                labels[node], most = met[place], links[met[place]]
            links[met[place]] = 0
