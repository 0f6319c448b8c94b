"""The category of each image, by its id, as the cut or `add` gave it."""

from dataclasses import dataclass, field

import numpy as np

_FOUND_AT_ONCE = 2**18


def no_ids() -> np.ndarray:
    return np.zeros(0, np.uint64)


@dataclass(frozen=True)
class Assignments:
    """Each kept image's category before any decision, in order of id."""

    ids: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray
    outlier_score: np.ndarray
    follows: np.ndarray  # The person's category that the image was placed in without their word, or -1.
    guides: np.ndarray  # The member that it is then most like, which it goes with if that category is undone.
    copies: np.ndarray  # The ids of their copies in order, also of those that have left the archive,
    copy_of: np.ndarray  # and the kept image of each.
    cut: str = ""  # Stays the same through `add`, as the numbers do.
    levels: dict[str, int] = field(default_factory=dict)
    blank: int = -1  # The label of images without features, once there are any.
    numbers: dict[int, int] = field(default_factory=dict)  # For each label that is not its own number.
    next_number: int = 0  # No category of this cut has had it, or a higher one.
    suggestions: dict[int, list[str]] = field(default_factory=dict)  # Names for each number, the best first,
    suggested_for: dict[int, int] = field(default_factory=dict)  # and how many images the category had then.

    @classmethod
    def plain(cls, ids: np.ndarray, labels: np.ndarray) -> "Assignments":
        scores, follows = np.zeros(len(ids), np.float32), np.full(len(ids), -1)
        return cls(ids, labels.astype(np.int64), scores, scores, follows, np.zeros_like(ids), no_ids(), no_ids())

    def places(self, ids: np.ndarray) -> np.ndarray:
        """Where each image, or the kept copy of it, is in `ids`. -1 where there is neither."""
        as_copy = find(self.copies, ids)
        kept = ids.copy()
        kept[as_copy >= 0] = self.copy_of[as_copy[as_copy >= 0]]
        return find(self.ids, kept)

    def present(self, ids: np.ndarray) -> np.ndarray:
        places = self.places(ids)
        return places[places >= 0]

    def places_of_groups(self, ids: np.ndarray, keepers: np.ndarray) -> np.ndarray:
        """For each different keeper in order, its own place or else that of one of its copies."""
        kept, group = np.unique(keepers, return_inverse=True)
        of_copies = np.full(len(kept), -1)
        np.maximum.at(of_copies, group, self.places(ids))
        own = self.places(kept)
        return np.where(own >= 0, own, of_copies)


def find(ordered: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Where each id is among ascending ones, or -1."""
    found = np.full(len(ids), -1)
    if not len(ordered):
        return found
    for start in range(0, len(ids), _FOUND_AT_ONCE):
        some = start + np.argsort(ids[start : start + _FOUND_AT_ONCE])  # In order, searches stay in the CPU's cache.
        wanted = ids[some]
        places = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
        found[some] = np.where(ordered[places] == wanted, places, -1)
    return found


def distinct(*arrays: np.ndarray) -> np.ndarray:
    """Their values, ascending. Asked for counts, NumPy sorts, which for many values is far quicker than its hashing."""
    return np.unique(np.concatenate(arrays), return_counts=True)[0]


def most_common(labels: np.ndarray) -> int:
    """The lowest of several, and -1 of none."""
    values, counts = np.unique(labels[labels >= 0], return_counts=True)
    return int(values[counts.argmax()]) if len(values) else -1


def mapped(labels: np.ndarray, mapping: dict[int, int], default: np.ndarray | int) -> np.ndarray:
    keys = sorted(mapping)
    places = find(np.array(keys, np.int64), labels)
    return np.where(places >= 0, np.array([*map(mapping.get, keys), 0], np.int64)[places], default)
