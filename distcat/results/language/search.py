"""The images that a text describes best, in this process."""

import numpy as np

from distcat.errors import UsageError
from distcat.features.siglip import TextTower, as_prompt
from distcat.features.siglip_model import prepare_tower
from distcat.results.language.mapping import Mapped
from distcat.results.result import Result
from distcat.storage.overlap import together

MAX_TEXT = 1000  # characters
_HELD_IMAGES = 1_300_000  # The vectors of this many are kept between searches, in 1 GB.


def check_query(text: object) -> None:
    if not isinstance(text, str) or not any(map(str.isalnum, text)):
        raise UsageError('Say in words what to search for, such as "a red boat".')
    if len(text) > MAX_TEXT:
        raise UsageError(f"The text has {len(text):,} characters, and the limit is {MAX_TEXT:,}. Shorten it.")


class Searcher:
    """Holds what makes a second search quick."""

    def __init__(self, result: Result, mapped: Mapped, model: str) -> None:
        self.model, self._result, self._mapped = model, result, mapped
        self._tower, self._held = together(
            lambda: TextTower(prepare_tower(model, "text")),
            lambda: list(mapped.stored()) if len(result.edges.images) <= _HELD_IMAGES else None,
        )

    def best(self, text: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows of the result's files, best first, and their cosines with the text."""
        query, scores = self._tower(as_prompt(text)), np.zeros(len(self._result.edges.images), np.float32)
        for chunk in self._held or self._mapped.stored():
            scores[chunk["places"]] = np.einsum("nd,d->n", chunk["steps"], query) * chunk["scale"]
        best = np.argsort(-scores, kind="stable")[:count]
        return self._result.kept_files[best], scores[best] + self._mapped.origin @ query
