"""`distcat edit`: check a file of edits against the run, add it to the journal, and publish again."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from distcat.errors import DistcatError, UsageError
from distcat.methods.decisions import Categories, Entry, in_force, settle
from distcat.results.edits_file import Edits, EditsFile, find_paths, read_edits, refusal
from distcat.results.migration import migrate
from distcat.results.result import Result, default_name
from distcat.results.revising import republish, require_finished
from distcat.results.statements import merged_groups, statements
from distcat.storage.journal import read_journal, read_shown, write_entry
from distcat.storage.keys import digest
from distcat.storage.lease import brief_lease
from distcat.storage.snapshot import require_snapshot
from distcat.storage.tables import Store

Note = Callable[[str], None]


def edit(result: Result, edits: Edits, note: Note) -> None:
    file, journal = read_edits(edits), _journal(result)
    _record(result, journal, entry_for(result, journal, file, note), note)


def undo(result: Result, note: Note) -> None:
    """Take back the latest file of edits that has not been taken back."""
    journal = _journal(result)
    if not (entries := [entry for entry in in_force(journal, result.assignments.cut) if not entry.is_provisional]):
        raise UsageError(f"{result.store.folder} has no edits to undo.")
    _record(result, journal, Entry(len(journal), undoes=entries[-1].number), note)
    note(f"Took back {entries[-1]}. Earlier files of edits that are in force: {len(entries) - 1:,}.")


def _journal(result: Result) -> list[Entry]:
    folder = result.store.folder
    require_finished(folder)
    return read_journal(folder, result.pointer["decisions"])


def _record(result: Result, journal: list[Entry], entry: Entry | None, note: Note) -> None:
    """All is checked before this takes the lease, so that a refused file does not leave the run looking failed."""
    folder, edges = result.store.folder.real, result.edges
    edges.divided().map(id)  # The report needs them, and damage must show before the entry is written.
    with brief_lease(folder, "edit") as lease:
        migrate(folder)
        snapshot = require_snapshot(folder)
        is_unchanged = snapshot.result == result.pointer and len(read_journal(folder, len(journal))) == len(journal)
        if is_unchanged:
            lease.check()
            if entry:
                write_entry(folder, entry)
                journal = [*journal, entry]
            republish(Store(folder, snapshot.adopted), result, result.assignments, journal, note)
    if not is_unchanged:
        raise DistcatError(f"Another job changed {folder} while the edits were checked. Apply them again.")


def entry_for(result: Result, journal: list[Entry], file: EditsFile, note: Note) -> Entry | None:
    """None where the file adds nothing."""
    assignments = result.assignments
    given = digest(file.model_dump(mode="json", exclude={"ids"} if file.draft else {"ids", "draft"}))
    entries, before = in_force(journal, assignments.cut), settle(assignments, journal)
    applied = [entry for entry in entries if entry.file == given]
    if file.report is None and any(entry.cut != assignments.cut for entry in applied):
        note(
            "These edits are in the run already. "
            f'To apply their numbers to the present categories, add "report": "{result.report}" to the file.'
        )
        return None
    if applied and (file.report or applied[-1].number == len(journal) - 1):
        note("These edits are in the run already.")
        return None

    page = f"{file.report} {file.draft}" if file.report else ""
    key, _, seen = (file.report or result.report).partition("-")
    if file.report is None:
        file = _in_current_numbers(before, file)
    shown = result.shown if key == result.shown.key else read_shown(result.store.folder, key)
    if shown is None:
        raise refusal("they were saved from the report of another run", "Give `distcat edit` the run that they are for")
    numbers = {*file.names, *(number for merge in file.merges for number in merge)}
    numbers.update(to for to in file.moves.values() if isinstance(to, int))
    if unknown := numbers.difference(np.unique(shown.numbers).tolist()):
        raise refusal(f"there is no category {min(unknown)}", "Use the numbers in the table's `category` column")

    # A page that stays open saves all of its edits each time, and so this file replaces its earlier ones.
    is_again = bool(page) and any(entry.page == page for entry in entries)
    others = settle(assignments, [entry for entry in journal if entry.page != page]) if is_again else before
    others = replace(others, names=before.names)  # A category that the page made keeps its number.
    stated = statements(file.names, file.merges, _by_image(result, file, note), shown, int(seen), others)
    entry = Entry(len(journal), stated, int(seen), assignments.cut, given, page)
    if is_again:
        note("These edits replace those saved earlier from the same page.")
    elif not page and _look_the_same(before, settle(assignments, [*journal, entry])):
        note("These edits are in the run already.")
        return None
    return entry


def _in_current_numbers(now: Categories, file: EditsFile) -> EditsFile:
    """A file written by hand, as the report would have saved it."""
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
    standing = [number for number in all_names if groups.get(number, [number])[0] == number]
    _check_names({number: names.get(number, all_names[number]) or default_name(number) for number in standing}, names)
    suggested = {number: words[0] for number, words in now.suggested.items()}
    called = {name.casefold(): number for source in (suggested, all_names, given) for number, name in source.items()}
    spellings: dict[str, str] = {}

    def destination(to: int | str) -> int | str:
        if isinstance(to, int) or (re.fullmatch(r"[0-9]{1,9}", to) and to not in called):
            return now.current(int(to))
        return called[to.casefold()] if to.casefold() in called else spellings.setdefault(to.casefold(), to)

    return EditsFile(names=names, merges=merges, moves={path: destination(to) for path, to in file.moves.items()})


def _check_names(all_names: dict[int, str], given: dict[int, str]) -> None:
    uses = Counter(all_names.values())
    for name in given.values():
        if uses[name] > 1:
            numbers = [number for number, known in all_names.items() if known == name]
            raise refusal(f"categories {numbers} would share the name {name!r}", "Merge them, or name them apart")


def _by_image(result: Result, file: EditsFile, note: Note) -> dict[int, int | str]:
    """The moves by image id: the report's own, which outlasts a rename, or that of the file at the path."""
    by_id = {int(file.ids[path], 16): to for path, to in file.moves.items() if path in file.ids}
    paths = [path for path in file.moves if path not in file.ids]
    found = find_paths(paths, result.usable["path"]) if paths else {}
    if missing := [path for path in paths if path not in found]:
        if file.report is None:
            raise refusal(f"{missing[0]} is not an image of the run", "Use the paths in the table's `path` column")
        note(f"Not moved, as the run has no file at their paths: {len(missing):,} of the images, such as {missing[0]}")
    moved: dict[int, str] = {}
    for path, keeper in zip(found, result.usable["keeper"][list(found.values())].tolist(), strict=True):
        other = moved.setdefault(keeper, path)
        if file.moves[other] != file.moves[path] and file.report is None:
            raise refusal(f"{other} and {path} are copies, which move together", "Give them one category")
    return by_id | {keeper: file.moves[path] for keeper, path in moved.items()}


def _look_the_same(one: Categories, other: Categories) -> bool:
    same_moves = np.array_equal(one.decided.moved_by >= 0, other.decided.moved_by >= 0)
    same_lists = one.decided.not_in_force == other.decided.not_in_force
    return same_moves and same_lists and one.names == other.names and np.array_equal(one.numbers, other.numbers)
