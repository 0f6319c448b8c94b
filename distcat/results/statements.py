"""From edits in a report's category numbers to statements about images."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd

from distcat.methods.assignments import mapped, most_common, no_ids
from distcat.methods.decisions import Categories, Statement, entry_of
from distcat.storage.journal import Shown


def merged_groups(merges: Iterable[list[int]]) -> dict[int, list[int]]:
    """For each merged category, all that it is merged with, led by the one that keeps its number."""
    groups: dict[int, list[int]] = {}
    for merge in merges:
        group = list(dict.fromkeys(member for number in merge for member in groups.get(number, [number])))
        groups |= dict.fromkeys(group, group)
    return groups


def statements(
    names: Mapping[int, str],
    merges: list[list[int]],
    moves: Mapping[int, int | str],
    shown: Shown,
    seen: int,
    now: Categories,
    parts: Mapping[int, np.ndarray] | None = None,
) -> list[Statement]:
    """`moves` go by image id. The report showed `shown`, after `seen` entries of the journal.

    `parts` are the images of the categories that splits make, by new numbers, which the other edits may use.
    """
    parts = parts or {}
    groups = merged_groups(merges)
    leaders = {number: group[0] for number, group in groups.items()}
    names = {leaders.get(number, number): name for number, name in names.items()}
    arrivals: dict[int | str, list[int]] = {}
    for image, to in moves.items():
        arrivals.setdefault(leaders.get(to, to) if isinstance(to, int) else to, []).append(image)
    view = _View(shown, leaders, seen, now, parts)
    numbers_by_name = {name: number for number, name in now.names.items()}
    new_numbers = count(max(now.assignments.next_number, max(parts, default=-1) + 1))

    found = []
    for category in dict.fromkeys([*leaders.values(), *names, *view.divided, *arrivals]):
        moved = np.array(arrivals.get(category, []), np.uint64)
        if isinstance(category, str):
            number = numbers_by_name[category] if category in numbers_by_name else next(new_numbers)
            found.append(Statement("merged", no_ids(), moved, category, number))
        elif category in view.divided:
            statement = view.changed(category, names.get(category, view.name_of(category)), True, moved)
            found.append(replace(statement, number=category) if category in parts else statement)
        elif category in names or category in groups:
            found.append(view.changed(category, names.get(category), category in groups, moved))
        else:
            found.append(view.destination(category, moved))
    return found


class _View:
    """A report's categories beside the present ones.

    An image that came or was moved since counts with the shown category that most of its present one was in.
    """

    def __init__(
        self, shown: Shown, leaders: dict[int, int], seen: int, now: Categories, parts: Mapping[int, np.ndarray]
    ) -> None:
        self._now, self._seen = now, seen
        labels, places = now.decided.labels, now.assignments.places(shown.ids)
        is_as_shown = (places < 0) | (now.decided.moved_by[places] < seen)
        places, numbers = places[is_as_shown], shown.numbers[is_as_shown].astype(np.int64)
        merged = mapped(numbers, leaders, numbers)
        pairs = pd.DataFrame({"label": labels[places], "shown": merged})[places >= 0]
        shares = pairs.groupby("label")["shown"].value_counts(normalize=True)
        self._shown_as: dict[int, int] = dict(shares.index[shares > 0.5].tolist())

        is_other = np.ones(len(labels), bool)
        is_other[places[places >= 0]] = False
        others = np.flatnonzero(is_other)
        self._ids = np.concatenate([shown.ids[is_as_shown], now.assignments.ids[others]])
        self._own_numbers = np.concatenate([numbers, np.full(len(others), -1)])
        merged = np.concatenate([merged, mapped(labels[others], self._shown_as, -1)])
        self.divided: list[int] = []  # The parts, and the categories that they come from.
        for number, ids in parts.items():
            is_inside = np.isin(np.concatenate([places, others]), now.assignments.present(ids))
            self.divided += np.unique(merged[is_inside & (merged >= 0)]).tolist()
            self.divided += [leaders.get(number, number)] * bool(is_inside.any())
            self._own_numbers[is_inside], merged[is_inside] = number, leaders.get(number, number)
        self._members = pd.Series(merged).groupby(merged).indices

    def name_of(self, category: int) -> str:
        own = self._now.decided.own
        names = (own[label].name for label, number in self._shown_as.items() if number == category and label in own)
        return next(filter(None, names), "")

    def changed(self, category: int, name: str | None, is_merge: bool, moved: np.ndarray) -> Statement:
        """A category that is named or merged. With no `name`, it has one that was given since the report."""
        own = self._now.decided.own
        taken_in = [label for label, number in self._shown_as.items() if number == category and label in own]
        unseen = [label for label in taken_in if entry_of(label) >= self._seen]
        if name is None:
            name = next((own[label].name for label in unseen if own[label].name), "")
        is_merge = is_merge or any(own[label].role == "merged" for label in taken_in)
        members = self._members.get(category, np.zeros(0, int))
        leading = self._now.assignments.present(self._ids[members[self._own_numbers[members] == category]])
        replaces = [label for label in taken_in if label not in unseen or own[label].name in (name, "")]
        return Statement(
            "merged" if is_merge else "named" if name else "released",
            self._without_followers(self._ids[members], replaces),
            moved,
            name,
            most_common(self._now.numbers[leading]),
            replaces,
        )

    def destination(self, category: int, moved: np.ndarray) -> Statement:
        """A category that only takes images in."""
        now, members = self._now, self._ids[self._members.get(category, np.zeros(0, int))]
        label = most_common(now.decided.labels[now.assignments.present(members)])
        own = now.decided.own.get(label)
        if own is None or not (own.name or own.role == "merged"):
            return Statement("anchor", members, moved)
        members = self._without_followers(now.assignments.ids[now.decided.labels == label], [label])
        return Statement(own.role, members, moved, own.name, now.assignments.numbers[label], [label])

    def _without_followers(self, ids: np.ndarray, labels: list[int]) -> np.ndarray:
        """Images that were placed in these own categories go along with them, and stay free for the next cut."""
        places, decided = self._now.assignments.places(ids), self._now.decided
        return ids[(places < 0) | decided.is_stated[places] | ~np.isin(decided.labels[places], labels)]
