"""The journal as people read it."""

import re
from typing import Any

from distcat.methods.decisions import Entry, in_force, take_backs

_DEFAULT_NAME = re.compile(r"\bcategory_\d+\b")


def history(journal: list[Entry], cut: str) -> list[dict[str, Any]]:
    """`state` is "in force", "taken back", or "replaced" by a later file of the same page or a later `classify`."""
    undone, standing = take_backs(journal), {entry.number for entry in in_force(journal, cut)}

    def state(entry: Entry) -> str:
        if entry.number in undone:
            return "taken back"
        return "in force" if entry.number in standing or entry.undoes is not None else "replaced"

    return [
        {
            "edit": entry.number,
            "time": entry.time or None,
            "what": what(entry, cut),
            "state": state(entry),
            "takes_back": entry.undoes,
        }
        for entry in journal
        if not entry.is_provisional
    ]


def what(entry: Entry, cut: str) -> str:
    if entry.undoes is not None:
        return f"Took back edit {entry.undoes}"
    words = entry.words or str(entry)
    if entry.cut != cut:  # Its numbers have gone to other categories.
        words = _DEFAULT_NAME.sub("an unnamed category", words)
    return words[0].upper() + words[1:]


def to_undo(journal: list[Entry], cut: str) -> int | None:
    """The latest edit that is in force or, if an earlier one has just been taken back, that take-back."""
    latest = next((entry.number for entry in reversed(in_force(journal, cut)) if not entry.is_provisional), None)
    undone = journal[-1].undoes if journal else None
    if undone is not None and latest is not None and undone < latest and journal[undone].undoes is None:
        return journal[-1].number
    return latest


def to_redo(journal: list[Entry]) -> int | None:
    """The latest take-back of an edit that still stands, if no edit has come since."""
    undone = take_backs(journal)
    for entry in reversed(journal):
        if entry.undoes is None:
            break
        if entry.number not in undone and journal[entry.undoes].undoes is None:
            return entry.number
    return None


def applied_drafts(journal: list[Entry]) -> dict[str, int]:
    """For each report and draft, the revision that was applied last. A browser may forget that one."""
    return {entry.page: entry.revision for entry in journal if entry.page and entry.revision}
