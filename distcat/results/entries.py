"""From a file of edits to the journal's entries."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count

import numpy as np

from distcat.methods.assignments import no_ids
from distcat.methods.decisions import (
    Categories,
    Entry,
    Statement,
    displacement,
    entry_of,
    images,
    in_force,
    settle,
    take_backs,
)
from distcat.results.by_hand import in_current_numbers
from distcat.results.edits_file import IMAGE_ID, EditsFile, find_paths, refusal
from distcat.results.result import Result, default_name
from distcat.results.splitting import split
from distcat.results.standing import Standing
from distcat.results.statements import merged_groups, statements
from distcat.storage.journal import Shown, read_run_id, read_shown
from distcat.storage.log import utc

Note = Callable[[str], None]

_ALREADY = "These edits are in the run already."
_OTHER_RUN = "they were saved from the report of another run", "Give `distcat edit` the run that they are for"
_DESCRIBED = 4  # edits of one file


def with_edits(now: Standing, file: EditsFile, note: Note) -> Standing:
    """`now` itself where the file adds nothing."""
    if file.run and file.run != read_run_id(now.result.store.folder):
        raise refusal(*_OTHER_RUN)
    if unknown := [number for number in file.take_back if number >= len(now.journal)]:
        raise refusal(f"there is no edit {unknown[0]}", "`distcat edit RUN --history` lists them")
    page = f"{file.report} {file.draft}" if file.report else ""
    is_again = bool(page) and any(entry.page == page for entry in in_force(now.journal, now.result.assignments.cut))
    after = now
    if is_again or file.categories or file.images:
        after = _with_changes(now, file, page, is_again, note)
    own = [entry for entry in now.journal if page and entry.page == page and entry.undoes is not None]
    withdrawn = [entry.number for entry in own if entry.undoes not in file.take_back]
    for number in [*withdrawn, *sorted(set(file.take_back), reverse=True)]:
        if number not in take_backs(after.journal):
            own_page = "" if number in withdrawn else page
            after = after.after(replace(_taking_back(after, number), page=own_page, revision=file.revision))
    if after is now:
        note(_ALREADY)
    return after


def _with_changes(now: Standing, file: EditsFile, page: str, is_again: bool, note: Note) -> Standing:
    result, journal, assignments = now.result, now.journal, now.result.assignments
    given = file.digest
    applied = [entry for entry in in_force(journal, assignments.cut) if entry.file == given]
    if file.report is None and file.categories and any(entry.cut != assignments.cut for entry in applied):
        note(f'To apply the same numbers to the present categories, add "report": "{result.report}" to the file.')
        return now
    if applied and (file.report or applied[-1].number == len(journal) - 1):
        return now
    if applied and file.splits and file.draft is None:  # Or each further use would split the largest part again.
        note('To split a category again in the same way, give the file a "draft" of its own, such as "second".')
        return now

    before, ids = now.categories, _image_ids(result, file, note)
    shown, seen = now.shown, len(journal)
    if file.report is None:
        file = in_current_numbers(before, file, _ids_of(file.moves, ids))
    else:
        key, _, entries = file.report.partition("-")
        if (earlier := shown if key == shown.key else read_shown(result.store.folder, key)) is None:
            raise refusal(*_OTHER_RUN)
        shown, seen = earlier, int(entries)
    numbers = set(np.unique(shown.numbers).tolist())
    if unknown := file.categories - numbers - file.parts.keys():
        raise refusal(f"there is no category {min(unknown)}", "Use the numbers in the table's `category` column")
    if taken := numbers & file.parts.keys():
        raise refusal(f"a part has the number {min(taken)}, which is a category's", "Give it a new number")

    # A page that stays open saves all of its edits each time, and so this file replaces its earlier ones.
    others = settle(assignments, [entry for entry in journal if entry.page != page]) if is_again else before
    others = replace(others, names=before.names)  # A category that the page made keeps its number.
    moves = _moves(file, ids)
    parts = {number: _ids_of(part, ids) for number, part in file.parts.items()} | _splits(now, file, shown)
    stated = statements(file.names, file.merges, moves, shown, seen, others, parts)
    entry = Entry(
        len(journal),
        _named_apart(stated, others, seen, note),
        seen,
        assignments.cut,
        given,
        page,
        discarded=_chosen(file.discard, ids, shown, _ids_of(file.moves, ids), before),
        restored=_chosen(file.restore, ids, shown, no_ids(), before),
        time=utc(time.time()),
        revision=file.revision,
    )
    name = now.name if shown is now.shown else lambda _: "a category"
    after = now.after(replace(entry, words=_in_words(file, entry, name)))
    if is_again:
        note("These edits replace those saved earlier from the same page.")
    return now if not page and _look_the_same(before, after.categories) else after


def _taking_back(now: Standing, number: int) -> Entry:
    journal, assignments = now.journal, now.result.assignments
    entry = Entry(len(journal), cut=assignments.cut, undoes=number, time=utc(time.time()))
    standing = in_force(journal, assignments.cut)
    if journal[number] not in standing or not any(number < later.seen for later in standing):
        return entry
    if (undone := journal[number]).cut != assignments.cut:  # The categories that it changed cannot be made again.
        return replace(entry, seen=len(journal), displaced=undone.displaced, left_behind=undone.left_behind)
    # Each has the entries that take back others, so that only this one differs.
    without, with_it = (
        settle(now.categories.assignments, [one for one in journal if one.number < end or one.undoes is not None])
        for end in (number, number + 1)
    )
    displaced, left_behind = displacement(without, with_it)
    return replace(entry, seen=len(journal), displaced=displaced, left_behind=left_behind)


def _image_ids(result: Result, file: EditsFile, note: Note) -> dict[str, int]:
    """The id of each image that the file cites: the one given, which outlasts a rename, or that at the path."""
    ids = {text: int(given[1], 16) for text in file.images if (given := IMAGE_ID.fullmatch(text))}
    paths = [text for text in file.images if text not in ids]
    found = find_paths(paths, result.file_table.read(["path"])["path"][result.is_usable]) if paths else {}
    if missing := [path for path in paths if path not in found]:
        if file.report is None:
            raise refusal(f"{missing[0]} is not an image of the run", "Use the paths in the table's `path` column")
        note(f"Left out, as the run has no file at their paths: {len(missing):,} of the images, such as {missing[0]}")
    return ids | dict(zip(found, result.brief["keeper"][list(found.values())].tolist(), strict=True))


def _ids_of(cited: Iterable[int | str], ids: dict[str, int]) -> np.ndarray:
    return np.array([ids[text] for text in cited if isinstance(text, str) and text in ids], np.uint64)


def _moves(file: EditsFile, ids: dict[str, int]) -> dict[int, int | str]:
    first: dict[int, str] = {}
    for path in filter(ids.__contains__, file.moves):
        other = first.setdefault(ids[path], path)
        if file.moves[other] != file.moves[path] and file.report is None:
            raise refusal(f"{other} and {path} are copies, which move together", "Give them one category")
    return {image: file.moves[path] for image, path in first.items()}


def _splits(now: Standing, file: EditsFile, shown: Shown) -> dict[int, np.ndarray]:
    """All but the largest part of each, by new numbers. A category is split after the file's merges."""
    assignments, groups = now.categories.assignments, merged_groups(file.merges)
    numbers = count(max(assignments.next_number, int(shown.numbers.max()) + 1, *(n + 1 for n in file.parts)))
    found: dict[int, np.ndarray] = {}
    for number, wanted in file.splits.items():
        places = np.unique(assignments.present(shown.ids[np.isin(shown.numbers, groups.get(number, [number]))]))
        members = assignments.ids[places[~now.categories.decided.is_discarded[places]]]
        parts = split(now.result, members, wanted)
        found |= {next(numbers): members[parts == part] for part in range(1, wanted)}
    return found


def _chosen(
    cited: list[int | str], ids: dict[str, int], shown: Shown, moved: np.ndarray, now: Categories
) -> np.ndarray:
    """The images that are cited, and those of the categories that are, unless the file moves them."""
    members = shown.ids[np.isin(shown.numbers, [number for number in cited if isinstance(number, int)])]
    places = np.setdiff1d(now.assignments.present(members), now.assignments.present(moved))
    return np.union1d(now.assignments.ids[places], _ids_of(cited, ids))


def _named_apart(stated: list[Statement], now: Categories, seen: int, note: Note) -> list[Statement]:
    """One name is one category. A name that another has got since the report would merge the two, unasked."""
    replaced = {label for statement in stated for label in statement.replaces}
    own = {label: statement.name for label, statement in now.decided.own.items() if label not in replaced}
    unseen = {name for label, name in own.items() if name and entry_of(label) >= seen}
    taken = {*own.values(), *(statement.name for statement in stated)}

    def apart(statement: Statement) -> Statement:
        if statement.name not in unseen or not len(statement.members):
            return statement
        name = next(name for n in count(2) if (name := f"{statement.name} ({n})") not in taken)
        note(f"Another category has been named {statement.name!r} since that report, so this one is {name!r}.")
        return replace(statement, name=name)

    return list(map(apart, stated))


def _in_words(file: EditsFile, entry: Entry, name: Callable[[int], str]) -> str:
    leaders = {merge[0]: name(merge[0]) for merge in file.merges}
    renamed = {number: new for number, new in file.names.items() if new != leaders.get(number)}
    said = [f"merged {', '.join(map(name, merge[1:]))} into {name(merge[0])}" for merge in file.merges]
    said += [f"renamed {name(number)} to {new or default_name(number)}" for number, new in renamed.items()]
    said += [f"split {name(number)} into {parts}" for number, parts in file.splits.items()]
    said += [f"split off {images(len(part))} as {name(number)}" for number, part in file.parts.items()]
    for to, moved in Counter(file.moves.values()).items():
        said.append(f"moved {images(moved)} to {name(to) if isinstance(to, int) else to}")
    for verb, cited, ids in ("discarded", file.discard, entry.discarded), ("restored", file.restore, entry.restored):
        if whole := [name(number) for number in cited if isinstance(number, int)]:
            said.append(f"{verb} {images(len(ids))}, with all of {', '.join(whole)}")
        elif cited:
            said.append(f"{verb} {images(len(ids))}")
    more = [f"and {len(said) - _DESCRIBED:,} more"] * (len(said) > _DESCRIBED)
    return "; ".join(said[:_DESCRIBED] + more) or "withdrew the earlier edits of its page"


def _look_the_same(one: Categories, other: Categories) -> bool:
    return (
        np.array_equal(one.numbers, other.numbers)
        and np.array_equal(one.decided.moved_by >= 0, other.decided.moved_by >= 0)
        and np.array_equal(one.decided.is_discarded, other.decided.is_discarded)
        and (one.names, one.decided.not_in_force) == (other.names, other.decided.not_in_force)
    )
