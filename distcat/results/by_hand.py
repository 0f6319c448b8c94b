"""A file of edits written by hand, as the report would have saved it."""

import re
from collections import Counter

import numpy as np

from distcat.methods.decisions import Categories
from distcat.results.edits_file import EditsFile, refusal
from distcat.results.result import default_name
from distcat.results.statements import merged_groups


def in_current_numbers(now: Categories, file: EditsFile, moved: np.ndarray) -> EditsFile:
    """`moved` are the ids of the images that it moves."""
    places = now.assignments.present(moved)
    emptied = set(np.setdiff1d(now.numbers[places], np.delete(now.numbers, places)).tolist())
    groups = merged_groups([now.current(number) for number in merge] for merge in file.merges)
    merges = [group for number, group in groups.items() if number == group[0] and len(group) > 1]
    # Where a number that was merged away is named too, the name given to the one that took it in wins.
    given = {now.current(number): file.names.get(now.current(number), name) for number, name in file.names.items()}
    names = {number: name for number, name in given.items() if len(groups.get(number, [number])) == 1}
    for group in merges:
        known = [source[number] for source in (given, now.names) for number in group if number in source]
        if known:
            names[group[0]] = known[0]

    all_names = {number: now.names.get(number) or default_name(number) for number in np.unique(now.numbers).tolist()}
    emptied -= {*groups, *names, *file.moves.values()}  # The name of any other is free.
    standing = [number for number in all_names if groups.get(number, [number])[0] == number and number not in emptied]
    _check_names({number: names.get(number, all_names[number]) or default_name(number) for number in standing}, names)
    suggested = {number: words[0] for number, words in now.suggested.items()}
    called = {name.casefold(): number for source in (suggested, all_names, given) for number, name in source.items()}
    spellings: dict[str, str] = {}

    def destination(to: int | str) -> int | str:
        if isinstance(to, int) or (re.fullmatch(r"[0-9]{1,9}", to) and to not in called):
            return now.current(int(to))
        return called[to.casefold()] if to.casefold() in called else spellings.setdefault(to.casefold(), to)

    def current(cited: list[int | str]) -> list[int | str]:
        return [now.current(one) if isinstance(one, int) else one for one in cited]

    changes = {
        "names": names,
        "merges": merges,
        "moves": {path: destination(to) for path, to in file.moves.items()},
        "splits": {now.current(number): count for number, count in file.splits.items()},
        "discard": current(file.discard),
        "restore": current(file.restore),
    }
    return file.model_copy(update=changes)


def _check_names(all_names: dict[int, str], given: dict[int, str]) -> None:
    uses = Counter(all_names.values())
    for name in given.values():
        if uses[name] > 1:
            numbers = [number for number, known in all_names.items() if known == name]
            raise refusal(f"categories {numbers} would share the name {name!r}", "Merge them, or name them apart")
