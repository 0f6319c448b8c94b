"""What the page asks of the run. Each answer lists images by the page's numbers."""

from collections.abc import Callable

import numpy as np

from distcat.errors import UsageError
from distcat.methods.assignments import find
from distcat.methods.classes import worth_a_look
from distcat.methods.graph import match_costs
from distcat.methods.groups import unit_rows
from distcat.results.language.mapping import mapped_vectors
from distcat.results.language.search import Searcher, check_query
from distcat.results.result import Result
from distcat.results.review.view import View
from distcat.results.revising import require_features
from distcat.results.splitting import split
from distcat.settings import Settings

_SEARCHED = 200
_TO_LABEL, _DOUBTFUL = 48, 1000  # The first are chosen among the second.


def with_path(view: View, text: str) -> list[int]:
    is_found = view.result.files["path"].str.contains(text, case=False, regex=False).to_numpy(bool)
    return np.flatnonzero(is_found[view.files]).tolist()


def most_like(view: View, image: int) -> list[int]:
    """The image's stored shortlist, best first, as the cut ranks it."""
    result = view.result
    if not 0 <= image < len(view.files):
        raise UsageError(f"The run has no image {image}.")
    if (node := result.nodes[view.files[image]]) < 0:
        return []
    shortlist = result.edges.of(np.array([node]))
    nodes = shortlist.neighbours[0, np.argsort(match_costs(shortlist, result.settings.cut)[0], kind="stable")]
    return view.numbers(result.kept_files[nodes[nodes >= 0]])


def to_label(view: View) -> list[int]:
    """Of the images that nobody has placed, doubtful ones that each stand for many others."""
    result, decided = view.result, view.now.categories.decided
    require_features(result)
    images = result.edges.images
    places = find(result.assignments.ids, images.ids)
    is_open = (decided.moved_by[places] < 0) & ~decided.is_discarded[places]
    doubt = np.where(is_open, 1 - decided.confidence[places], 0)
    pool = np.argsort(-doubt, kind="stable")[: min(_DOUBTFUL, max(len(doubt) // 4, _TO_LABEL))]
    vectors = unit_rows(result.encoding.space.of(images[pool]))
    return view.numbers(result.kept_files[pool[worth_a_look(vectors, doubt[pool], _TO_LABEL, result.settings.seed)]])


def parts_of(view: View, category: int, count: int) -> list[list[int]]:
    """A preview of a split, the largest part first."""
    result = view.result
    members = view.now.members(category)
    places = find(members, result.files["keeper"].to_numpy()[view.files])
    parts = np.where(places >= 0, split(result, members, count)[places], -1)
    return [np.flatnonzero(parts == part).tolist() for part in range(count)]


class WordSearch:
    """`prepare` runs the job that a run's first search needs."""

    def __init__(self, settings: Callable[[Result], Settings], prepare: Callable[[], None]) -> None:
        self._settings, self.prepare = settings, prepare
        self._held: tuple[str, Searcher] | None = None

    def best(self, view: View, text: str) -> list[int] | None:
        """None until the run is prepared."""
        check_query(text)
        files = view.contents["ids"] + view.contents["images"]  # Edits leave them, and so the searcher, as they are.
        if self._held is None or self._held[0] != files:
            settings = self._settings(view.result)
            if not (mapped := mapped_vectors(view.result, settings)):
                return None
            self._held = files, Searcher(view.result, mapped, settings.features.text_model)
        return view.numbers(self._held[1].best(text, _SEARCHED)[0])
