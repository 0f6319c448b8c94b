"""The images nearest to any picture, by the run's own shortlist and spatial match, in this process."""

from collections.abc import Iterator

import numpy as np

from distcat.cluster import partitions
from distcat.errors import UsageError
from distcat.features.decoding import BadImage, NotAnImage
from distcat.methods.graph import Matches, match_costs
from distcat.methods.neighbours import nearest
from distcat.results.describing import Describer
from distcat.results.result import Result
from distcat.results.revising import require_features
from distcat.sources.reading import read_url
from distcat.sources.walking import shown
from distcat.stages.match import score
from distcat.storage.images import LOCAL_FEATURES, content_hash, image_ids
from distcat.storage.index import Index, Reader
from distcat.storage.rows import take
from distcat.storage.tables import Arrays
from distcat.storage.urls import absolute, redact

_HELD_BYTES = 2**30  # Vectors are kept between searches up to this size; past it they are made again from the words.


class Finder:
    """Holds what makes a second search quick."""

    def __init__(self, result: Result) -> None:
        require_features(result)
        self._result, self._images, self._space = result, result.edges.images, result.encoding.space
        self._describer, words = Describer(result), len(result.encoding.codebook.summary()["words"])
        self._index = result.index and Index(result.index, self._images)
        self._others = self._index.others if self._index else np.arange(len(self._images))
        self._arrays = take(self._space.columns, self._images.rows[self._others])
        width = words + sum(self._arrays[name].shape[1] for name in ("vectors", "multimodal") if name in self._arrays)
        size = 4 * len(self._others) * width
        self._blocks = list(self._space.blocks(self._arrays, self._others)) if size <= _HELD_BYTES else None

    def nearest(self, image: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows of the result's files, best first, and their scores, which fall from 1 towards 0."""
        settings = self._result.settings
        data = read_url(image) if self._images.has_local_features else b""
        query = self._stored(image) or self._describe(image, data)
        vector, size = self._space.vectors(query), min(max(count, settings.shortlist.size), len(self._images))
        found, distances = nearest(vector, np.array([-1]), self._candidates(vector[0], size), size)
        found, distances, scores = found[0, found[0] >= 0], distances[found >= 0], None
        if settings.match.enabled:
            held = take(self._images.columns(*LOCAL_FEATURES), self._images.rows[found])
            arrays = {name: np.concatenate([query[name], held[name]]) for name in LOCAL_FEATURES}
            candidates = np.arange(1, len(found) + 1)[None]
            scores = score(settings, np.zeros(1, int), candidates, image_ids([content_hash(data)]), arrays)["scores"]
        costs = match_costs(Matches(found[None], distances[None], scores), settings.cut)[0]
        best = np.argsort(costs, kind="stable")[:count]
        return self._result.kept_files[found[best]], 1 / (1 + costs[best])

    def _candidates(self, vector: np.ndarray, least: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of images and their vectors: those that no index has, and those of its nearest partitions."""
        yield from self._blocks or self._space.blocks(self._arrays, self._others)
        if not (index := self._index):
            return
        wanted, reader = max(partitions.EXACT_IMAGES, least), Reader(index.table, self._space, lambda: index.places)
        nearest_first = np.argsort(np.linalg.norm(index.centres - vector, axis=1), kind="stable")
        for images, vectors in reader.blocks(nearest_first.tolist()):
            yield images, vectors
            if (wanted := wanted - len(images)) <= 0:
                return

    def _stored(self, image: str) -> Arrays | None:
        """Embeddings that the user brought are found by their path."""
        if self._images.has_local_features:
            return None
        is_named = self._result.files["path"].isin([image, shown(absolute(image))]).to_numpy()
        nodes = self._result.nodes[is_named & (self._result.nodes >= 0)]
        return take(self._space.columns, self._images.rows[nodes[:1]]) if len(nodes) else None

    def _describe(self, image: str, data: bytes) -> Arrays:
        try:
            return self._describer(data)
        except (NotAnImage, BadImage) as error:
            reason = error if isinstance(error, BadImage) else "it is not an image"
            remedy = "Give a picture that opens, and has some detail."
            raise UsageError(f"Cannot search with {redact(image)}: {reason}. {remedy}") from None
