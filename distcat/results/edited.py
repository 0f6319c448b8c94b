"""A result with a person's edits: each round is replayed on the categories that now hold the images it was about."""

from collections.abc import Iterable
from itertools import count

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from distcat.results.edit_log import Assignment, Round, read_assignment, read_rounds
from distcat.results.result import Result

# A category is an heir of earlier ones when they supply this share of it, and it holds this share of one of them.
_PURITY, _PIECE = 2 / 3, 0.1


def default_name(number: int) -> str:
    return f"category_{number:03}"


def merged_groups(merges: Iterable[list[int]]) -> dict[int, list[int]]:
    """For each merged category, all that it is merged with, led by the one that keeps its number."""
    groups: dict[int, list[int]] = {}
    for merge in merges:
        group = list(dict.fromkeys(member for number in merge for member in groups.get(number, [number])))
        groups |= dict.fromkeys(group, group)
    return groups


class Edited:
    """`images` has the usable rows of the result's files, with `keeper`: where in `images` the copy to keep is."""

    def __init__(self, result: Result, rounds: list[Round] | None = None) -> None:
        self.result, self.rounds = result, read_rounds(result.store.folder) if rounds is None else rounds
        images = result.files[result.files["status"] == "ok"]
        keeper = pd.Index(images["path"]).get_indexer(images["duplicate_of"])
        keeper = np.where(keeper < 0, np.arange(len(images)), keeper)
        self._hashes, first, self._distinct = np.unique(_short(images["hash"]), return_index=True, return_inverse=True)
        # These have a value for each different hash.
        self._keeper, self._labels = keeper[first], images["category"].to_numpy(np.int32)[first]
        self._moved = np.zeros(len(first), bool)
        self.names: dict[int, str] = {}  # Only those that a person gave.
        self.merged_into: dict[int, int] = {}
        self._lost: list[tuple[str | None, str]] = []  # With the name, where that is what was lost.
        # The rounds, with each moved image's later copies named too, so that the move outlives any one of them.
        self.completed = [self._replay(edits) for edits in self.rounds]
        moved = self._moved[self._distinct]
        self.images = images.assign(
            keeper=keeper,
            category=self._labels[self._distinct],
            confidence=images["confidence"].mask(moved, 1.0),
            moved=moved,
        )
        self.numbers: list[int] = np.unique(self._labels).tolist()
        self.names = {number: self.names[number] for number in self.numbers if number in self.names}
        self.assignment = Assignment(self._hashes, self._labels)

    @property
    def report(self) -> str:
        """What an edits.json calls this state of the run."""
        return f"{self.assignment.key}-{len(self.rounds)}"

    @property
    def all_names(self) -> dict[int, str]:
        return {number: self.names.get(number) or default_name(number) for number in self.numbers}

    @property
    def not_carried(self) -> list[str]:
        """The edits that do not fit these categories, in words."""
        settled = {*self.names.values(), *(name for edits in self.rounds for name in edits.replaced), ""}
        return list(dict.fromkeys(text for name, text in self._lost if name not in settled))

    def _replay(self, edits: Round) -> Round:
        now = Assignment(self._hashes, self._labels)
        then = now if edits.report.startswith(now.key) else read_assignment(self.result.store.folder, edits.report)
        if then is None:
            self._lost.append((None, f"the edits to report {edits.report}, whose file in edits/assignments is lost"))
            return edits
        overlap, groups = _Overlap(then, now), merged_groups(edits.merges)
        target = np.arange(self._labels.max() + 1, dtype=np.int32)  # What each category is merged into.

        def called(number: int) -> str:
            return repr(edits.names[number]) if edits.names.get(number) else f"the earlier category {number}"

        for group in (group for number, group in groups.items() if number == group[0]):
            heirs = overlap.heirs(group)
            if len(heirs) > 1:
                target[heirs] = heirs[0]
                for heir in heirs[1:]:
                    self.merged_into[heir] = heirs[0]
                    self.names.pop(heir, None)
            if not overlap.together(group, target):
                self._lost.append((None, f"the merge of {' and '.join(map(called, group))}"))
        self._labels = target[self._labels]

        for number, name in edits.names.items():
            pieces = dict.fromkeys(target[overlap.heirs(groups.get(number, [number]))].tolist())
            for place, piece in enumerate(pieces, 1):
                self.names[piece] = f"{name} ({place})" if name and place > 1 else name
            if not pieces:
                self._lost.append((name, f"the name {name!r}"))
        self.names = {number: name for number, name in self.names.items() if name}

        moves = pd.Series(edits.moves, dtype=object)
        places = pd.Index(self._hashes).get_indexer(_short(moves.index)) if len(moves) else np.zeros(0, int)
        codes, destinations = pd.factorize(moves[places >= 0])
        if gone := int((places < 0).sum()):
            self._lost.append((None, f"the move of {_images(gone)} that the archive no longer holds"))
        # For each copy to keep, its destination's code, which all its copies then take.
        chosen = np.full(self._keeper.max() + 1, -1)
        chosen[self._keeper[places[places >= 0]]] = codes
        homes = {
            code: target[overlap.homes(groups.get(to, [to]))].tolist()
            for code, to in enumerate(destinations)
            if isinstance(to, int)
        }
        moving = pd.Series(chosen[self._keeper]).groupby(chosen[self._keeper]).indices
        for code, found in homes.items():
            if not found:
                how_many = _images(int((codes == code).sum()))
                self._lost.append((None, f"the move of {how_many} to {called(destinations[code])}"))
            elif code in moving:
                self._move(moving[code], found)
        numbers = count(edits.first_new)
        for code, name in enumerate(destinations):
            if code not in homes and code in moving:
                named = [number for number, known in self.names.items() if known == name]
                self._move(moving[code], named or [self._make(next(numbers), name)])
        copies = np.setdiff1d(np.flatnonzero(chosen[self._keeper] >= 0), places)
        later = {f"{self._hashes[place]:016x}": destinations[chosen[self._keeper[place]]] for place in copies}
        return edits.model_copy(update={"moves": edits.moves | later})

    def _move(self, images: np.ndarray, homes: list[int]) -> None:
        self._labels[images] = np.where(np.isin(self._labels[images], homes), self._labels[images], homes[0])
        self._moved[images] = True

    def _make(self, number: int, name: str) -> int:
        """Higher numbers make room, so that this one stays as it is when `add` makes categories of its own."""

        def shifted(other: int) -> int:
            return other + (other >= number)

        self._labels += self._labels >= number
        self.names = {shifted(other): known for other, known in self.names.items()} | {number: name}
        self.merged_into = {shifted(gone): shifted(into) for gone, into in self.merged_into.items()}
        return number


class _Overlap:
    """Where the images of an earlier assignment's categories are now. Images that only one side has do not count."""

    def __init__(self, then: Assignment, now: Assignment) -> None:
        _, old, new = np.intersect1d(then.hashes, now.hashes, assume_unique=True, return_indices=True)
        shape = then.labels.max() + 1, now.labels.max() + 1
        self._counts = csr_array((np.ones(len(old), int), (then.labels[old], now.labels[new])), shape=shape)
        self._sizes = self._counts.sum(axis=0)

    def heirs(self, group: list[int]) -> list[int]:
        """The categories that consist of the group's images, if they hold most of them. Its leader's come first."""
        parts = [self._row(number) for number in group]
        held = sum(parts[1:], parts[0])
        pieces = np.any([part > _PIECE * part.sum() for part in parts], axis=0)
        heirs = np.flatnonzero(pieces & (held >= _PURITY * self._sizes))
        if 2 * held[heirs].sum() <= held.sum():
            return []
        return heirs[np.lexsort((-held[heirs], -parts[0][heirs]))].tolist()

    def homes(self, group: list[int]) -> list[int]:
        """The heirs, or else the category that holds most of the group's images among others."""
        held = sum(map(self._row, group[1:]), self._row(group[0]))
        return self.heirs(group) or np.flatnonzero(2 * held > held.sum()).tolist()

    def together(self, group: list[int], target: np.ndarray) -> bool:
        """Whether, once each category has gone into its target, one holds most of each member of the group."""
        parts = [np.bincount(target, self._row(number)) for number in group]
        return bool(np.all([2 * part > part.sum() for part in parts if part.any()], axis=0).any())

    def _row(self, number: int) -> np.ndarray:
        return self._counts[[number]].toarray()[0]


def _short(hashes: "pd.Series | pd.Index") -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(hashes.str[:16].tolist())), ">u8").astype(np.uint64)


def _images(number: int) -> str:
    return f"{number:,} image{'s' * (number != 1)}"
