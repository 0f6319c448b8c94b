"""What a person decided, as facts about images, and the categories that follow from those and from the cut.

A label below 2³² is a category of the cut. A higher one is a person's own, and tells which statement made it.
"""

from collections import deque
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count
from typing import Literal, TypeVar

import numpy as np

from distcat.methods.assignments import Assignments, find, mapped, most_common, no_ids

CLASSIFY = "classify"  # The `page` of that command's entries, so that each replaces the last.

Labels = TypeVar("Labels", int, np.ndarray)


@dataclass(frozen=True)
class Statement:
    """A category as a person saw it, and the images that they moved into it."""

    # named, merged: these images are one category, the second even without a name. anchor: the members only show where
    # the moved images go. released: the same, and the members go back to the cut.
    role: Literal["named", "merged", "anchor", "released"]
    members: np.ndarray
    moved: np.ndarray
    name: str = ""
    number: int = -1  # that it would like, under the entry's cut
    replaces: list[int] = field(default_factory=list)  # The own categories that it takes in whole, absent images too.
    confidence: np.ndarray | None = None  # in each member, where `classify` chose them


@dataclass(frozen=True, eq=False)
class Entry:
    """One file of edits, one edit in `review`, one use of `classify`, or the taking back of an entry."""

    number: int
    statements: list[Statement] = field(default_factory=list)
    seen: int = 0  # How many entries there were when its report was written. 0 for a take-back that none builds on.
    cut: str = ""
    file: str = ""  # A digest of the edits as they were given.
    page: str = ""  # A later entry from the same page replaces this one.
    undoes: int | None = None
    is_provisional: bool = False  # It ends with its cut, or when an entry before it is undone.
    is_lost: bool = False
    discarded: np.ndarray = field(default_factory=no_ids)
    restored: np.ndarray = field(default_factory=no_ids)
    # The images that it, or the entry that it undoes, put elsewhere. With each, one that it left behind, or else 0.
    displaced: np.ndarray = field(default_factory=no_ids)
    left_behind: np.ndarray = field(default_factory=no_ids)
    words: str = ""  # What it does, in the names of its time.
    time: str = ""
    revision: int = 0  # of its page's draft

    def __str__(self) -> str:
        names = [repr(statement.name) for statement in self.statements if statement.name]
        about = f", about {', '.join(names[:5])}{' and others' * (len(names) > 5)}" if names else ""
        if self.page == CLASSIFY:
            return f"the sorting into {len(names):,} class{'es' * (len(names) != 1)}{about}"
        moved = sum(len(statement.moved) for statement in self.statements)
        return f"changes to {len(self.statements):,} of the categories{about}, which moved {images(moved)}"

    def labelled(self) -> Iterator[tuple[int, Statement]]:
        return enumerate(self.statements, (self.number + 1) << 32)


@dataclass
class Decided:
    labels: np.ndarray
    moved_by: np.ndarray  # The entry that last moved each image, or -1.
    is_stated: np.ndarray  # Whether a statement has the image, which otherwise only follows its category.
    confidence: np.ndarray
    is_discarded: np.ndarray
    own: dict[int, Statement] = field(default_factory=dict)  # Also those that have no image now.
    wishes: dict[int, int] = field(default_factory=dict)  # numbers, by label
    successors: dict[int, int] = field(default_factory=dict)  # of own categories that were taken in
    not_in_force: list[str] = field(default_factory=list)

    def copy(self) -> "Decided":
        return Decided(**{name: copy(value) for name, value in vars(self).items()})

    def lapse(self, entry: int, what: str) -> None:
        self.not_in_force.append(f"{what} (edit {entry})")


def entry_of(label: Labels) -> Labels:
    """Negative for a category of the cut."""
    return (label >> 32) - 1


def take_backs(journal: list[Entry]) -> dict[int, Entry]:
    """For each entry that stands taken back, the one that took it back. Taking that one back restores the first."""
    found: dict[int, Entry] = {}
    for entry in reversed(journal):
        if entry.undoes is not None and entry.number not in found:
            found[entry.undoes] = entry
    return found


def in_force(journal: list[Entry], cut: str) -> list[Entry]:
    undone = take_backs(journal)
    entries = [entry for entry in journal if entry.undoes is None and entry.number not in undone]
    latest_of_page = {entry.page: entry.number for entry in entries}

    def holds(entry: Entry) -> bool:
        if entry.is_provisional:
            return entry.cut == cut and all(number > entry.number for number in undone)
        return not entry.page or latest_of_page[entry.page] == entry.number

    return list(filter(holds, entries))


class Replay:
    """Lays entries over a cut in order. Given the same ones and more, it goes on from where it stopped.

    It keeps the states before the last few entries as `checkpoints`, so that undoing those need not start again.
    """

    _steps: list[tuple[Entry, list[tuple[Entry, Entry]]]]  # Each entry, with those it built on and their take-backs.

    def __init__(self, assignments: Assignments, checkpoints: int = 0) -> None:
        self._assignments, self._most = assignments, checkpoints
        self._checkpoints: deque[tuple[int, Decided]] = deque(maxlen=checkpoints)  # with how many steps each had
        self._start()

    def __call__(self, journal: list[Entry]) -> Decided:
        undone = take_backs(journal)
        rearranging = [(number, by) for number, by in sorted(undone.items()) if by.seen]
        originals = {entry.number: entry for entry in journal}
        steps = [
            (entry, [(originals[number], by) for number, by in rearranging if number < entry.seen <= by.seen])
            for entry in in_force(journal, self._assignments.cut)
        ]
        while steps[: len(self._steps)] != self._steps:
            self._go_back()
        for done, (entry, built_on) in enumerate(steps[len(self._steps) :], len(self._steps)):
            if len(steps) - done <= self._most:
                self._checkpoints.append((done, self._decided.copy()))
            for original, by in built_on:
                entry = _without(entry, original, by, self._assignments, self._decided)
            _apply(entry, self._assignments, self._decided)
        self._steps = steps
        return self._decided.copy()

    def _go_back(self) -> None:
        if self._checkpoints:
            done, self._decided = self._checkpoints.pop()
            self._steps = self._steps[:done]
        else:
            self._start()

    def _start(self) -> None:
        labels, confidence = self._assignments.labels, self._assignments.confidence
        none = np.zeros(len(labels), bool)
        self._decided = Decided(labels.copy(), np.full(len(labels), -1, np.int32), none, confidence.copy(), none.copy())
        self._steps = []


def decide(assignments: Assignments, journal: list[Entry], replay: Replay | None = None) -> Decided:
    """Later decisions win. Each one that does not hold for another reason is in `not_in_force`."""
    decided = (replay or Replay(assignments))(journal)
    followers = np.flatnonzero((assignments.follows >= 0) & ~decided.is_stated)
    standing = [entry.number for entry in in_force(journal, assignments.cut)]
    orphans = followers[~np.isin(entry_of(assignments.follows[followers]), standing)]
    guides = assignments.places(assignments.guides[orphans])
    decided.labels[orphans[guides >= 0]] = decided.labels[guides[guides >= 0]]

    held = set(np.unique(decided.labels).tolist())
    for label, statement in decided.own.items():
        if label in held:
            continue
        what = f"the name {statement.name!r}" if statement.name else "a merge"
        homes = np.unique(decided.labels[assignments.present(np.concatenate([statement.members, statement.moved]))])
        if not len(homes):
            decided.lapse(entry_of(label), f"{what}, whose images the archive no longer holds")
        elif statement.name or len(homes) > 1:
            decided.lapse(entry_of(label), f"{what}, whose images later edits put elsewhere")
    decided.not_in_force = list(dict.fromkeys(decided.not_in_force))
    return decided


def _apply(entry: Entry, assignments: Assignments, decided: Decided) -> None:
    if entry.is_lost:
        decided.not_in_force.append(f"the edits of edits/journal/{entry.number}, which is missing")
    before = decided.labels.copy()
    _state(entry, assignments, decided)
    # A category that a person saw and emptied is done with.
    left = np.unique(before[decided.labels != before])
    seen = [label for label in left.tolist() if label in decided.own and entry_of(label) < entry.seen]
    for label in np.setdiff1d(seen, decided.labels[np.isin(decided.labels, seen)]).tolist():
        del decided.own[label]
    followers = (entry_of(assignments.follows) == entry.number) & ~decided.is_stated
    decided.labels[followers] = assignments.follows[followers]
    decided.is_discarded[assignments.present(entry.discarded)] = True
    decided.is_discarded[assignments.present(entry.restored)] = False


def _state(entry: Entry, assignments: Assignments, decided: Decided) -> None:
    """The entry's categories first, and then its moves."""
    labels, is_stated, stated = decided.labels, decided.is_stated, dict(entry.labelled())
    categories = {label: statement for label, statement in stated.items() if statement.role != "anchor"}
    _take_over(decided, {old: label for label, statement in categories.items() for old in statement.replaces})
    for label, statement in categories.items():
        members = assignments.present(statement.members)
        labels[members], is_stated[members] = label, True
        if statement.confidence is not None:
            decided.confidence[members] = statement.confidence[assignments.places(statement.members) >= 0]
        decided.own[label] = statement
        if entry.cut == assignments.cut and statement.number >= 0:
            decided.wishes[label] = statement.number

    homes = {label: _home(label, statement, assignments, decided) for label, statement in stated.items()}
    for label, statement in stated.items():
        moved = assignments.present(statement.moved)
        if gone := len(statement.moved) - len(moved):
            decided.lapse(entry.number, f"the move of {images(gone)} that the archive no longer holds")
        if homes[label] >= 0:
            labels[moved], is_stated[moved], decided.moved_by[moved] = homes[label], True, entry.number
        elif len(moved):
            what = f"the move of {images(len(moved))} to images that the archive no longer holds"
            decided.lapse(entry.number, what)

    named = {statement.name: label for label, statement in decided.own.items() if statement.name}
    namesakes = {label: named[statement.name] for label, statement in decided.own.items() if statement.name}
    _take_over(decided, {label: latest for label, latest in namesakes.items() if label != latest})


def _without(entry: Entry, undone: Entry, by: Entry, assignments: Assignments, decided: Decided) -> Entry:
    """The entry as if `undone` had never been made. It states whole categories, and so repeats what that one did.

    The images that `undone` displaced go with most of those that they are now among, and its names lapse. Under a later
    cut they may be among strangers, and so go with the images that they left behind.
    """
    if entry.page == CLASSIFY:  # It builds on no category.
        return entry
    is_displaced = np.zeros(len(decided.labels), bool)
    is_displaced[assignments.present(by.displaced)] = True
    is_displaced &= decided.moved_by < undone.number
    sizes = dict(zip(*np.unique(decided.labels[~is_displaced], return_counts=True), strict=True))
    names = {statement.name for statement in undone.statements}

    def restated(statement: Statement) -> Statement:
        places = assignments.places(statement.members)
        stays = (places < 0) | ~is_displaced[places]
        core = decided.labels[np.unique(places[stays & (places >= 0)])]
        if len(places) and not stays.any():  # The whole category was the work of `undone`.
            if statement.name and len(statement.moved):
                return replace(statement, members=no_ids())
            if statement.name:
                decided.lapse(entry.number, f"the name {statement.name!r}, whose category was taken back")
            return Statement("anchor", statement.members, statement.moved)
        labels, counts = np.unique(core, return_counts=True)
        taken_in = [label for label, count in zip(labels.tolist(), counts, strict=True) if 2 * count > sizes[label]]
        if entry.cut == assignments.cut:
            joining = assignments.ids[is_displaced & np.isin(decided.labels, taken_in)]
        else:
            fellows = assignments.present(by.displaced[np.isin(by.left_behind, statement.members[stays])])
            joining = assignments.ids[fellows[is_displaced[fellows]]]
        statement = replace(statement, members=np.concatenate([statement.members[stays], joining]))
        if not statement.replaces:
            return statement
        own = {label: decided.own[label] for label in taken_in if label in decided.own}
        statement = replace(statement, replaces=[*statement.replaces, *own])
        if statement.name and statement.name in names:
            name = next((earlier.name for earlier in own.values() if earlier.name), "")
            role = statement.role if name or statement.role == "merged" else "anchor"
            return replace(statement, name=name, role=role)
        return statement

    return replace(entry, statements=list(map(restated, entry.statements)))


def _home(label: int, statement: Statement, assignments: Assignments, decided: Decided) -> int:
    """Where the statement's moved images go. Hands a released category back to the cut."""
    if statement.role == "anchor":
        return most_common(decided.labels[assignments.present(statement.members)])
    if statement.role == "released":
        members = np.flatnonzero(decided.labels == label)
        unmoved = members[decided.moved_by[members] < 0]
        if (home := most_common(assignments.labels[unmoved])) >= 0:
            decided.labels[members] = home
            decided.labels[unmoved] = assignments.labels[unmoved]
            decided.confidence[unmoved] = assignments.confidence[unmoved]
            del decided.own[label]
            return home
    return label


def _take_over(decided: Decided, successors: dict[int, int]) -> None:
    if successors:
        taken = np.flatnonzero(np.isin(decided.labels, list(successors)))
        decided.labels[taken] = mapped(decided.labels[taken], successors, -1)
        decided.successors |= successors
        for label in successors:
            decided.own.pop(label, None)


@dataclass(frozen=True)
class Categories:
    """The outcome, as people see it."""

    assignments: Assignments  # with the numbers that have been given
    decided: Decided
    numbers: np.ndarray  # for each image
    names: dict[int, str]  # those that a person gave

    @cached_property
    def suggested(self) -> dict[int, list[str]]:
        """For each category that has a suggestion and no person's name, a distinct name and then its alternatives.

        A suggestion lapses while its category has under half of the images that it was made for.
        """
        taken, suggested = {name.casefold() for name in self.names.values()}, {}
        numbers, sizes = np.unique(self.numbers, return_counts=True)
        for number, size in zip(numbers.tolist(), sizes.tolist(), strict=True):
            words = self.assignments.suggestions.get(number)
            if words and number not in self.names and 2 * size >= self.assignments.suggested_for[number]:
                variants = chain(words[:1], (f"{words[0]} {n}" for n in count(2)))
                name = next(name for name in variants if name.casefold() not in taken)
                taken.add(name.casefold())
                suggested[number] = [name, *words[1:]]
        return suggested

    def current(self, number: int) -> int:
        """The number of the category that has taken in this one, or else its own."""
        if (self.numbers == number).any():
            return number
        holders = [label for label, given in self.assignments.numbers.items() if given == number]
        if not holders:
            is_unmoved_member = (self.assignments.labels == number) & (self.decided.moved_by < 0)
            return most_common(self.numbers[is_unmoved_member]) if is_unmoved_member.any() else number
        label = holders[-1]
        while label in self.decided.successors:
            label = self.decided.successors[label]
        return self.assignments.numbers.get(label, number)


def settle(assignments: Assignments, journal: list[Entry], replay: Replay | None = None) -> Categories:
    decided = decide(assignments, journal, replay)
    assignments = _numbered(assignments, decided)
    held = {label: decided.own[label] for label in np.unique(decided.labels).tolist() if label in decided.own}
    names = {assignments.numbers[label]: statement.name for label, statement in held.items() if statement.name}
    return Categories(assignments, decided, mapped(decided.labels, assignments.numbers, decided.labels), names)


def displacement(before: Categories, after: Categories) -> tuple[np.ndarray, np.ndarray]:
    """The images whose number differs, and for each the surest that stayed where it was, or 0 where none did."""
    ids, has_left = before.assignments.ids, before.numbers != after.numbers
    stayed = np.flatnonzero(~has_left & np.isin(before.numbers, before.numbers[has_left]))
    stayed = stayed[np.argsort(-before.decided.confidence[stayed], kind="stable")]
    numbers, first = np.unique(before.numbers[stayed], return_index=True)
    return ids[has_left], np.append(ids[stayed[first]], np.uint64(0))[find(numbers, before.numbers[has_left])]


def _numbered(assignments: Assignments, decided: Decided) -> Assignments:
    """With a number for each decided category. One that has a number keeps it."""
    labels = np.unique(decided.labels).tolist()
    choices: tuple[Callable[[int], int | None], ...] = (
        assignments.numbers.get,
        lambda label: None if label in decided.own else label,
        decided.wishes.get,
        lambda label: most_common(assignments.labels[decided.labels == label]),
    )
    given: dict[int, int] = {}
    taken: set[int] = set()
    for choice in choices:
        for label in labels:
            if label not in given and (number := choice(label)) is not None and number not in taken:
                given[label] = number
                taken.add(number)
    free = max(assignments.next_number, assignments.labels.max() + 1, *(number + 1 for number in given.values()))
    for label in labels:
        if label not in given:
            given[label], free = int(free), free + 1
    numbers = {label: number for label, number in (assignments.numbers | given).items() if number != label}
    return replace(assignments, numbers=numbers, next_number=int(free))


def images(number: int) -> str:
    return f"{number:,} image{'s' * (number != 1)}"
