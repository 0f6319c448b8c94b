"""The images nearest to any picture, by the run's own shortlist and spatial match, in this process."""

from collections.abc import Iterator

import numpy as np

from distcat.errors import UsageError
from distcat.features.decoding import BadImage, NotAnImage, decode
from distcat.features.record import Features
from distcat.methods.codebook import nearest_words
from distcat.methods.graph import Matches, match_costs
from distcat.results.result import Result
from distcat.stages import cells
from distcat.stages.encode import stored_space
from distcat.stages.facts import feature_output
from distcat.stages.index import cells_near
from distcat.stages.match import LOCAL_FEATURES, score
from distcat.stages.shard import content_hash, load_extractor
from distcat.storage.outputs import Arrays
from distcat.storage.reading import read_url
from distcat.storage.rows import take
from distcat.storage.urls import redact

_HELD_BYTES = 2**30  # Vectors are kept between searches up to this size; past it they are made again from the words.


class Finder:
    """Holds what makes a second search quick."""

    def __init__(self, result: Result) -> None:
        self._result, settings, graph = result, result.settings, result.graph
        self._present = result.file_of_node >= 0
        if not self._present.any():
            raise UsageError("No image of this run has features to compare. Add some with `distcat add`.")
        self._extractor = load_extractor(feature_output(result.store, settings.features, "model"), settings.features)
        founders = graph.founders
        self._codebook = founders.output("codebook", settings).summary()["words"]
        self._space = stored_space(founders, settings)
        index = founders.output("index", settings)
        self._index = index if index.has() else None
        self._nodes = np.arange(len(founders) if self._index else 0, len(graph.nodes))  # Those that no index has.
        self._arrays = take(self._space.columns, graph.nodes.rows[self._nodes])
        size = 4 * len(self._nodes) * (len(self._codebook) + self._arrays.get("vectors", np.zeros((0, 0))).shape[1])
        self._blocks = list(self._space.blocks(self._arrays, self._nodes)) if size <= _HELD_BYTES else None

    def nearest(self, image: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows of the result's files, best first, and their scores, which fall from 1 towards 0."""
        settings, data = self._result.settings, read_url(image)
        query = self._padded(self._describe(image, data))
        vector, size = self._space.vectors(query)[0], max(count, settings.shortlist.size)
        compared = [(numbers, _euclidean(vectors, vector)) for numbers, vectors in self._candidates(vector, size)]
        nodes, distances = map(np.concatenate, zip(*compared, strict=True))
        shortlist = np.lexsort((nodes, distances))
        shortlist = shortlist[self._present[nodes[shortlist]]][:size]
        nodes, scores = nodes[shortlist], None
        if settings.match.enabled:
            images = self._result.graph.nodes
            held = take(images.columns(*LOCAL_FEATURES), images.rows[nodes])
            arrays = {name: np.concatenate([query[name], held[name]]) for name in LOCAL_FEATURES}
            seeds = np.array([int(content_hash(data)[:16], 16)], np.uint64)
            scores = score(settings, arrays, np.zeros(1, int), np.arange(1, len(nodes) + 1)[None], seeds)
        matches = Matches(nodes[None].astype(np.int32), distances[shortlist][None], scores)
        costs = match_costs(matches, settings.cut)[0]
        best = np.argsort(costs, kind="stable")[:count]
        return self._result.file_of_node[nodes[best]], 1 / (1 + costs[best])

    def _candidates(self, vector: np.ndarray, least: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of nodes and their vectors: all that are held, and those of the index's nearest cells."""
        yield from self._blocks or self._space.blocks(self._arrays, self._nodes)
        wanted = max(cells.EXACT_IMAGES, least)
        for arrays, numbers in cells_near(self._index, vector) if self._index else ():
            yield from self._space.blocks(arrays, numbers)
            if (wanted := wanted - int(self._present[numbers].sum())) <= 0:
                return

    def _describe(self, image: str, data: bytes) -> Features:
        try:
            found = self._extractor(decode(data, self._result.settings.features.side).pixels)
        except (NotAnImage, BadImage) as error:
            reason = error if isinstance(error, BadImage) else "it is not an image"
            raise UsageError(f"Cannot search with {redact(image)}: {reason}. Give a picture that opens.") from None
        if not len(found.descriptors):
            raise UsageError(f"{redact(image)} has no features to search by. Give a picture with some detail.")
        return found

    def _padded(self, found: Features) -> Arrays:
        """The features as one stored row."""
        settings = self._result.settings.features
        words = nearest_words(found.descriptors, self._codebook, binary=settings.binary)
        local = {"descriptors": found.descriptors, "positions": found.positions, "words": words}
        room = [(0, settings.max_features - len(words)), (0, 0)]
        row = {name: np.pad(array, room[: array.ndim])[None] for name, array in local.items()}
        return row | {"counts": np.array([len(words)], np.int32), "vectors": found.vector[None]}


def _euclidean(vectors: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.sqrt((np.einsum("nd,nd->n", vectors, vectors) - 2 * (vectors @ vector) + vector @ vector).clip(min=0))
