"""The folder of an export: which run it belongs to, and which image each of its files is.

An image's code is a digest of its path and content. A file either bears the code in its name, or is listed with it in
the folder's marker. The marker is written before any file gets such a name, so an export may be killed at any point.
"""

import json
import os
import posixpath
import re
import unicodedata
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from distcat.errors import UsageError
from distcat.features.decoding import RAW_SUFFIXES
from distcat.sources.exclusions import is_disposable
from distcat.storage.folder import PARTIAL, Folder
from distcat.storage.journal import read_shown
from distcat.storage.retries import with_retries
from distcat.storage.snapshot import MARKER, require_snapshot
from distcat.storage.urls import filesystem, scheme

CODED = re.compile(r"(.*)~([0-9a-f]{10})", re.S)  # a name without its suffix
PENDING = ".*"  # in the marker, for the suffix of a file that is still to be written
_IMAGE = re.compile(r"\.(jpe?g|png|bmp|ppm|pgm|tiff?|webp|raw)", re.I)
_PARTIAL = re.compile(rf".*\.[0-9a-f]{{32}}{re.escape(PARTIAL)}", re.S)
_HEADING = "An export of the distcat run {}. distcat does not scan a folder that holds this file.\n"


def stem_of(name: str) -> str:
    return posixpath.splitext(name)[0]


def is_image_name(name: str) -> bool:
    suffix = posixpath.splitext(name)[1].lower()
    return bool(_IMAGE.fullmatch(suffix)) or suffix in RAW_SUFFIXES


def folded(name: str) -> str:
    """Equal for names that some file system takes for one."""
    return unicodedata.normalize("NFC", name).casefold()


def real(location: str) -> str:
    return (location if scheme(location) else _comparable(os.path.realpath(location))).rstrip("/")


def _comparable(path: str) -> str:
    """With forward slashes, and on Windows in lower case."""
    return os.path.normcase(path).replace(os.path.sep, "/")


class ExportFolder:
    """Names are relative to the folder. `codes` has the export's own files, and `others` everyone else's."""

    def __init__(self, folder: Folder, run: Folder, assignment: str, run_codes: Callable[[], set[str]]) -> None:
        """Raises unless the folder is empty or this run's export. `assignment` is the key of the run's categories."""
        self.folder, self._run, self._assignment = folder, run, assignment
        self._fs, root = filesystem(folder.url)
        self._root = root.rstrip("/")
        self._marker = folder.read(MARKER)
        maker, listed = _parsed(self._marker)
        if maker is None:
            self._check_vacant()
        self._listed: dict[str, str] = listed.get("files", {})
        names = [name for name in self._find() if not (_PARTIAL.fullmatch(name) or _is_litter(name))]
        self.codes = _identified(names, self._listed)
        self.others = [name for name in names if name not in self.codes]
        if maker is not None and not self._is_own(maker, listed.get("assignment"), run_codes):
            raise UsageError(f"{folder} is an export of another run ({maker}). Export to a new or empty folder.")

    def _check_vacant(self) -> None:
        """The marker hides the folder from scans, so it must hold nothing of anyone's."""
        snapshot, place = require_snapshot(self._run), real(str(self.folder))
        if any(f"{real(source)}/".startswith(f"{place}/") for source in snapshot.sources + snapshot.added):
            raise UsageError(
                f"{self.folder} is, or holds, a source of the run. Export to a new folder, such as one inside it."
            )
        names = [name for name in self.folder.contents() if not _is_litter(name)]
        if names := [name for name in names if not (name.startswith(MARKER) and _PARTIAL.fullmatch(name))]:
            raise UsageError(
                f"{self.folder} holds other files (such as {max(names)}), and is not an export of this run. "
                "Export to a new or empty folder."
            )

    def _is_own(self, maker: str, assignment: str | None, run_codes: Callable[[], set[str]]) -> bool:
        if maker == str(self._run):
            return True
        if assignment:  # A run keeps every assignment that it has had, wherever it is moved.
            return read_shown(self._run, assignment) is not None
        # A marker that is only a heading: the run has left the place named there, and these are its images.
        has_left = bool(scheme(maker)) or not os.path.lexists(f"{maker}/run.json")
        codes = set(self.codes.values())
        return has_left and 2 * len(codes & run_codes()) > len(codes)

    def path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def leads_elsewhere(self, name: str) -> bool:
        """Whether a subfolder is reached through a link, or a junction on Windows."""
        return real(self.path(name)) != _comparable(f"{real(self.folder.url)}/{name}")

    @cached_property
    def takes_links(self) -> bool:
        """Not on FAT and exFAT, on many shares, or on Windows without the right to make them."""
        probe = Path(self.path(_partial_name()))
        with suppress(OSError):
            probe.symlink_to(MARKER)
            probe.unlink()
            return True
        return False

    def respell(self, folders: Iterable[str]) -> None:
        """Where the file system ignores case, a category renamed from Cats to cats would keep its old folder."""
        present = {folded(name): name for name in set(map(posixpath.dirname, self.codes))}
        for name in folders:
            old, new = Path(self.path(present.get(folded(name), name))), Path(self.path(name))
            if old.name != new.name and new.exists() and new.samefile(old):
                # In two steps, as some ignore a rename to the same name. Files left halfway count as dragged there.
                old.rename(self.path(_partial_name())).rename(new)

    def record(self, pending: Mapping[str, str]) -> None:
        """Write the marker: the files that are here, and the names that are about to be given."""
        self._listed = {**self.codes, **pending}
        files = {name: code for name, code in self._listed.items() if not CODED.fullmatch(stem_of(name))}
        listed = json.dumps({"assignment": self._assignment, "files": files}, indent=0, sort_keys=True)
        if (marker := os.fsencode(_HEADING.format(self._run) + listed + "\n")) != self._marker:
            self.folder.write(MARKER, marker)
            self._marker = marker

    def write(self, name: str, data: bytes, modified: int) -> None:
        """`modified` is in nanoseconds, or 0 if unknown. A bucket dates its objects itself."""
        if not self.folder.is_local:
            return self.folder.write(name, data)
        # Beside the class folders, where ImageFolder does not look.
        self.folder.write(partial := _partial_name(), data)
        if modified:
            with suppress(OSError, OverflowError):  # Some shares let nobody set a date.
                os.utime(self.path(partial), ns=(modified, modified))
        self._rename(partial, name)

    def move(self, name: str, target: str) -> None:
        if self.folder.is_local:
            self._rename(name, target)
        else:
            with_retries(self._fs.cp_file, self.path(name), self.path(target))
            self.folder.delete(name)
        self.codes[target] = self.codes.pop(name)

    def _rename(self, name: str, target: str) -> None:
        Path(self.path(target)).parent.mkdir(parents=True, exist_ok=True)
        Path(self.path(name)).rename(self.path(target))

    def remove(self, name: str) -> None:
        self.folder.delete(name)
        del self.codes[name]

    def finish(self) -> None:
        """Record what was written, and clear away partial files and emptied folders, which ImageFolder refuses."""
        found = self._find()
        partial = {name for name in found if _PARTIAL.fullmatch(name)}
        litter = {name for name in found if _is_litter(name)}
        names = [name for name in found if name not in partial and name not in litter]
        self.codes = _identified(names, self._listed)
        self.record({})
        in_use = {"", *(above for folder in set(map(posixpath.dirname, names)) for above in _upwards(folder))}
        for name in partial | {name for name in litter if _littered_folder(name) not in in_use}:
            self.folder.delete(name)
        for path, _, files in os.walk(self.folder.url, topdown=False) if self.folder.is_local else ():
            if not files:
                with suppress(OSError):
                    Path(path).rmdir()

    def _find(self) -> list[str]:
        names = (path[len(self._root) + 1 :] for path in with_retries(self._fs.find, self._root))
        return [name for name in names if name not in ("", MARKER) and not name.endswith("/")]


def _partial_name() -> str:
    return f"{MARKER}.{uuid.uuid4().hex}{PARTIAL}"


def _parsed(marker: bytes | None) -> tuple[str | None, dict]:
    """The run that an export's marker names, and what it lists."""
    before, after = map(re.escape, _HEADING.split("{}"))
    if not (found := re.fullmatch(f"{before}(.*?){after}(.*)", os.fsdecode(marker or b""), re.S)):
        return None, {}
    try:
        return found[1], dict(json.loads(found[2] or "{}"))
    except (ValueError, TypeError):
        raise UsageError(f"The export's list of files, {MARKER}, is damaged. Export to a new folder.") from None


def _identified(names: list[str], listed: Mapping[str, str]) -> dict[str, str]:
    """The code of each of the names that is an exported file."""
    images = [name for name in names if is_image_name(name)]
    codes = {}
    for name in images:
        coded = CODED.fullmatch(stem_of(name))
        if code := coded[2] if coded else listed.get(name) or listed.get(stem_of(name) + PENDING):
            codes[name] = code
    # A listed file that is gone may be there in another letter case, or have been dragged to another folder.
    for key in folded, posixpath.basename:
        present = set(codes.values())
        gone = _grouped((name for name, code in listed.items() if code not in present), key)
        for shared, strays in _grouped((name for name in images if name not in codes), key).items():
            if len(strays) == len(gone.get(shared, ())) == 1:
                codes[strays[0]] = listed[gone[shared][0]]
    return codes


def _grouped(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups


def _is_litter(name: str) -> bool:
    return _littered_folder(name) is not None


def _littered_folder(name: str) -> str | None:
    """For a file manager's own file, the folder that it describes."""
    parts = name.split("/")
    return next(("/".join(parts[:at]) for at, part in enumerate(parts) if is_disposable(part)), None)


def _upwards(folder: str) -> Iterable[str]:
    while folder:
        yield folder
        folder = posixpath.dirname(folder)
