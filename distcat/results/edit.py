"""`distcat edit`: check a file of edits against the run, add it to the run's log, and publish again."""

import re
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from distcat.errors import DistcatError
from distcat.results.edit_log import Round, read_assignment, read_rounds, write_rounds
from distcat.results.edited import Edited, merged_groups
from distcat.results.edits_file import Edits, EditsFile, find_paths, read_edits, refusal
from distcat.results.publish import publish_categories
from distcat.results.result import Result
from distcat.storage.lease import Lease, read_status
from distcat.storage.outputs import digest
from distcat.storage.record import require_record, write_record

_STATUS = {"stage": "edit", "done": 0, "total": 0, "unit": "", "seconds_left": None}


def edit(result: Result, edits: Edits, note: Callable[[str], None]) -> None:
    folder, file = result.store.folder, read_edits(edits)
    status = read_status(folder)
    if status["state"] not in ("finished", "running") and status["stage"] != "edit":
        raise DistcatError(
            f"The last job on {folder} did not finish. Finish it with `distcat run -o {folder}`, then apply the edits."
        )
    # Checked before the lease is taken, so that a refused file does not leave the run looking failed.
    before = Edited(result)
    after = _with_file(before, file, note)
    result.graph.matches  # noqa: B018 (the report needs them, and damage must show before the edits are logged)
    with Lease(folder, uuid.uuid4().hex, lambda: _STATUS) as lease:
        lease.acquire()
        record = require_record(folder)
        unchanged = record.result and record.result["key"] == result.key and read_rounds(folder) == before.rounds
        if unchanged:
            if after is before:
                note(_nothing_new(before, file))
            else:
                write_rounds(folder, after.rounds)
            publish_categories(after, note)
            lease.check()
            write_record(folder, replace(record, result=result.pointer(len(after.numbers))))
    if not unchanged:
        raise DistcatError(f"Another job changed {folder} while the edits were checked. Apply them again.")


def _with_file(before: Edited, file: EditsFile, note: Callable[[str], None]) -> Edited:
    """The run with the file's edits: `before` itself, where they add nothing."""
    result, rounds = before.result, before.rounds
    given, cut = _keys(result, file)
    if file.report is None:
        if _of_an_earlier_cut(before, file) or (rounds and rounds[-1].file == given):
            return before
        file = _in_current_numbers(before, file)
    report = file.report or before.report
    shown = before.assignment if report == before.report else read_assignment(result.store.folder, report)
    if shown is None:
        raise refusal("they were saved from the report of another run", "Give `distcat edit` the run that they are for")
    numbers = {*file.names, *(number for merge in file.merges for number in merge)}
    if unknown := numbers.union(to for to in file.moves.values() if isinstance(to, int)) - set(shown.labels.tolist()):
        raise refusal(f"there is no category {min(unknown)}", "Use the numbers in the table's `category` column")

    used = [*before.numbers, *before.merged_into, int(result.files["category"].max())]
    new = Round(
        report=report,
        names=file.names,
        merges=file.merges,
        moves=_by_hash(before, file, note),
        first_new=max(used) + 1,
        cut=cut,
        file=given,
    )
    # A report that stays open saves its earlier edits again with the later ones.
    place = next((place for place, edits in enumerate(rounds) if edits.report == report), len(rounds))
    if place < len(rounds):
        earlier = rounds[place]
        merges = earlier.merges + [merge for merge in new.merges if merge not in earlier.merges]
        joined = {"names": earlier.names | new.names, "merges": merges, "moves": earlier.moves | new.moves}
        if (new := earlier.model_copy(update=joined)) == earlier:
            return before
    after = Edited(result, [*rounds[:place], new, *rounds[place + 1 :]])
    if file.report is None:
        _check_names(after, file)
    if report == before.report and _looks_the_same(before, after):
        return before
    new.replaced = sorted({*new.replaced, *before.names.values()} - set(after.names.values()))
    return after


def _nothing_new(run: Edited, file: EditsFile) -> str:
    again = f' To apply their numbers to the present categories, add "report": "{run.report}" to the file.'
    return "These edits are in the run already." + (again if _of_an_earlier_cut(run, file) else "")


def _of_an_earlier_cut(run: Edited, file: EditsFile) -> bool:
    """After a new cut, the numbers in a hand-written file that was applied earlier stand for other categories."""
    given, cut = _keys(run.result, file)
    return file.report is None and any(edits.file == given and edits.cut != cut for edits in run.rounds)


def _keys(result: Result, file: EditsFile) -> tuple[str, str]:
    return digest(file.model_dump(mode="json")), result.graph.founders.output("cut", result.settings).key


def _in_current_numbers(run: Edited, file: EditsFile) -> EditsFile:
    """A file written by hand, as the report would have saved it."""

    def current(number: int) -> int:
        while number in run.merged_into:
            number = run.merged_into[number]
        return number

    groups = merged_groups([current(number) for number in merge] for merge in file.merges)
    merges = [group for number, group in groups.items() if number == group[0] and len(group) > 1]
    # Where a number that was merged away is named too, the name given to the one that took it in wins.
    given = {current(number): file.names.get(current(number), name) for number, name in file.names.items()}
    names = {number: name for number, name in given.items() if number not in groups or len(groups[number]) == 1}
    for group in merges:
        known = [source[number] for source in (given, run.names) for number in group if number in source]
        if known:
            names[group[0]] = known[0]
    called = {name.casefold(): number for number, name in [*run.all_names.items(), *given.items()]}
    spellings: dict[str, str] = {}

    def destination(to: int | str) -> int | str:
        if isinstance(to, int) or (re.fullmatch(r"[0-9]{1,9}", to) and to not in called):
            return current(int(to))
        return called[to.casefold()] if to.casefold() in called else spellings.setdefault(to.casefold(), to)

    moves = {path: destination(to) for path, to in file.moves.items()}
    return EditsFile(names=names, merges=merges, moves=moves)


def _by_hash(run: Edited, file: EditsFile, note: Callable[[str], None]) -> dict[str, int | str]:
    """The moves by content hash. Each copy is named, so that a move outlives any one of them."""
    if not file.moves:
        return {}
    images = run.images.reset_index(drop=True)
    found = find_paths(file.moves, images["path"])
    if missing := [path for path in file.moves if path not in found]:
        if file.report is None:
            raise refusal(f"{missing[0]} is not an image of the run", "Use the paths in the table's `path` column")
        note(f"Not moved, as the run no longer holds them: {len(missing):,} of the images, such as {missing[0]}")
    keepers = images["keeper"].to_numpy()
    moved: dict[int, str] = {}
    for path, place in found.items():
        other = moved.setdefault(keepers[place], path)
        if file.moves[other] != file.moves[path] and file.report is None:
            raise refusal(f"{other} and {path} are copies, which move together", "Give them one category")
    copies = images[np.isin(keepers, list(moved))]
    return {text[:16]: file.moves[moved[keeper]] for text, keeper in zip(copies["hash"], copies["keeper"], strict=True)}


def _check_names(run: Edited, file: EditsFile) -> None:
    uses = Counter(run.all_names.values())
    for name in file.names.values():
        if uses[name] > 1:
            numbers = [number for number, known in run.all_names.items() if known == name]
            raise refusal(f"categories {numbers} would share the name {name!r}", "Merge them, or name them apart")


def _looks_the_same(one: Edited, other: Edited) -> bool:
    same_members = one.assignment.key == other.assignment.key and one.images["moved"].equals(other.images["moved"])
    return same_members and one.names == other.names
