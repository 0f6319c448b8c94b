"""Sources with wildcards."""

import fnmatch
import os
import re
from collections import deque
from collections.abc import Callable

from distcat.sources.walking import children, leads_to_folder, leads_up, shown, unlistable
from distcat.storage.retries import describe
from distcat.storage.snapshot import MARKER
from distcat.storage.urls import is_web, scheme

_PATTERN = re.compile(r"[*?]|\[.+\]")


def is_pattern(location: str) -> bool:
    return not is_web(location) and bool(_PATTERN.search(location))


def expand(pattern: str, run_folder: str, held_files: Callable[[str], bool]) -> list[str]:
    """The files and folders that match. A part that names something as it stands is no pattern."""
    parts = pattern.rstrip("/").split("/")
    first = next(at for at, part in enumerate(parts) if _PATTERN.search(part))
    if scheme(pattern):
        first = max(first, 3)  # never the bucket's name
    base = "/".join(parts[:first])
    matches: list[str] = []
    visited: set[tuple[str, int]] = set()
    pending = deque([(base, first, False)])
    while pending:
        folder, at, by_wildcard = pending.popleft()
        real = shown(folder) if scheme(folder) else os.path.realpath(folder + "/")
        if (real, at) in visited or shown(folder) == shown(run_folder).rstrip("/") != "":
            continue
        visited.add((real, at))
        try:
            is_folder = _entries(folder)
        except OSError as error:
            if not by_wildcard or held_files(folder):
                raise unlistable(folder, describe(error)) from None
            matches.append(folder)  # for the walker to give it its row
            continue
        if by_wildcard and MARKER in is_folder:
            continue
        if at == len(parts):
            matches.append(folder)
        elif parts[at] == "**":
            pending.appendleft((folder, at + 1, by_wildcard))
            inside = [name for name in sorted(is_folder) if is_folder[name] and at + 1 < len(parts)]
            pending += [(f"{folder}/{name}", at, True) for name in inside if not leads_up(folder, name)]
        else:
            names = [parts[at]] if parts[at] in is_folder else sorted(fnmatch.filter(is_folder, parts[at]))
            for name in names:
                if is_folder[name] and not leads_up(folder, name):
                    pending.append((f"{folder}/{name}", at + 1, name != parts[at]))
                elif not is_folder[name] and at + 1 == len(parts) and name != MARKER:
                    matches.append(f"{folder}/{name}")
    return matches


def _entries(folder: str) -> dict[str, bool]:
    """Whether each entry of a folder is a folder."""
    try:
        if scheme(folder):
            return {name: entry["type"] == "directory" for name, entry in children(folder).items()}
        with os.scandir(folder + "/") as entries:
            return {entry.name: leads_to_folder(entry) for entry in entries}
    except (FileNotFoundError, NotADirectoryError):
        return {}
