"""The images that a text describes best, in this process."""

from collections.abc import Iterable

import numpy as np

from distcat.errors import UsageError
from distcat.features.siglip import TextTower, as_prompt
from distcat.features.siglip_model import prepare_tower
from distcat.results.result import Result
from distcat.storage.rows import without_cache
from distcat.storage.space import Space

MAX_TEXT = 1000  # characters
_HELD_IMAGES = 350_000  # The vectors of this many are kept between searches, in 1 GB.


def check_query(text: object) -> None:
    if not isinstance(text, str) or not any(map(str.isalnum, text)):
        raise UsageError('Say in words what to search for, such as "a red boat".')
    if len(text) > MAX_TEXT:
        raise UsageError(f"The text has {len(text):,} characters, and the limit is {MAX_TEXT:,}. Shorten it.")


class Searcher:
    """Holds what makes a second search quick."""

    def __init__(self, result: Result, space: Space, model: str) -> None:
        self.model, self._result, self._space = model, result, space
        self._tower = TextTower(prepare_tower(model, "text"))
        self._held = list(self._read()) if len(result.edges.images) <= _HELD_IMAGES else None

    def best(self, text: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows of the result's files, best first, and their cosines with the text."""
        query, scores = self._tower(as_prompt(text)), np.zeros(len(self._result.edges.images), np.float32)
        for places, vectors in self._held or self._read():
            scores[places] = vectors @ query
        best = np.argsort(-scores, kind="stable")[:count]
        return self._result.kept_files[best], scores[best]

    def _read(self) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        with without_cache():
            yield from self._space.read(self._result.edges.images)
