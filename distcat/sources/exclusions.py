"""What a listing leaves out: the user's patterns, and the clutter that systems and photo managers make."""

import fnmatch
import hashlib
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from distcat.sources.braces import expand_braces
from distcat.storage.urls import absolute, escape, redact, unescape

LEFT_OUT = "left out: "  # starts the `problem` of a row that is skipped, not failed
CLUTTER = LEFT_OUT + "clutter"
MAX_CHOICES = 1000  # that the braces of one pattern stand for
_FROM_A_PLACE = re.compile(r"(\.\.?|~)/|file://")

# Made again when needed, so nothing in them is anyone's only copy.
_METADATA = (".DS_Store", "._*", "Thumbs.db", "ehthumbs.db", "desktop.ini", ".directory", "__MACOSX", ".AppleDouble")
_THUMBNAILS = ("@eaDir", ".@__thumb", "@__thumb", ".thumbnails", ".wdmc")
_CLUTTER = {
    "file manager's metadata": _METADATA,
    "thumbnails": _THUMBNAILS,
    "photo manager's previews": (
        *("*.lrdata", "*.photoslibrary/resources", "*.photoslibrary/private", "CaptureOne/Cache"),
        *("*.photolibrary/Thumbnails", "*.photolibrary/Previews", "*.aplibrary/Thumbnails", "*.aplibrary/Previews"),
    ),
    "deleted files": (
        *("#recycle", "@Recycle", ".recycle", "$RECYCLE.BIN", ".Trashes", ".Trash", ".Trash-*", ".trashed-*"),
        *(".dtrash", ".local/share/Trash"),
    ),
    "earlier versions": (
        *("#snapshot", "@Recently-Snapshot", ".snapshot", ".snapshots", ".zfs", ".stversions"),
        *(".DocumentRevisions-V100", ".ipynb_checkpoints", ".git"),
    ),
    "system files": ("System Volume Information", ".Spotlight-V100", ".fseventsd", ".TemporaryItems", ".dropbox.cache"),
}


def _any_of(names: Iterable[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, names)), re.I).match


is_disposable = _any_of(_METADATA + _THUMBNAILS)  # takes one name
_may_be_clutter = _any_of(pattern.rpartition("/")[2] for patterns in _CLUTTER.values() for pattern in patterns)


class Exclusions:
    """Patterns match the end of a path, name by name. Paths are written as in the `path` column.

    `include_clutter` is None for a run that has never chosen: it keeps the clutter that it has, and takes no more.
    """

    def __init__(self, patterns: Sequence[str] = (), include_clutter: bool | None = False) -> None:
        self.patterns, self.include_clutter = tuple(patterns), include_clutter
        self._globs = [
            (_parts(glob), glob.endswith(("/", "/**")), excluded_by(pattern))
            for pattern in patterns
            for glob in dict.fromkeys([pattern, *expand_braces(pattern, MAX_CHOICES)])
        ]

    @property
    def key(self) -> str:
        """Tells an archive's index under these rules from one under others."""
        is_unset = self.include_clutter is None and not self.patterns
        rules = ascii((self.patterns, self.include_clutter)).encode()
        return "" if is_unset else ":" + hashlib.sha256(rules).hexdigest()[:12]

    def reason(self, path: str, is_folder: bool) -> str:
        """Why this very file or folder is left out, or "". The folders above it are not judged."""
        if self._globs:
            names = unicodedata.normalize("NFC", path).split("/")
            for parts, only_folders, reason in self._globs:
                if (is_folder or not only_folders) and _ends_with(names, parts):
                    return reason
        return "" if self.include_clutter else clutter_reason(path)


def stored_pattern(text: str, start: str = ".") -> str:
    """A pattern as a run keeps it: without secrets, and absolute if it starts from a place, such as `start` by ./."""
    text = text.replace(os.sep, "/")
    if not _FROM_A_PLACE.match(text):
        pattern = redact(text)
    else:
        pattern = absolute(posixpath.join(start, text) if text.startswith(".") else text) + "/" * text.endswith("/")
    expand_braces(pattern, MAX_CHOICES)
    return escape(unescape(pattern))


def excluded_by(pattern: str) -> str:
    return f"{LEFT_OUT}matches --exclude {pattern}"


def clutter_reason(path: str) -> str:
    if _may_be_clutter(path.rpartition("/")[2]):
        names = path.lower().split("/")
        for kind, patterns in _CLUTTER.items():
            if any(_ends_with(names, pattern.lower().split("/")) for pattern in patterns):
                return f"{CLUTTER} ({kind})"
    return ""


def below(base: str, reason: Callable[[str, bool], str]) -> Callable[[str, bool], tuple[str, str] | None]:
    """A test that gives the uppermost part of a path that is left out, and why. It spares `base` and what is above."""
    spared = base.rstrip("/") + "/"

    @lru_cache(maxsize=4096)
    def of_folder(folder: str) -> tuple[str, str] | None:
        end = 0
        while (end := folder.find("/", end + 1)) > 0:
            if not spared.startswith(folder[: end + 1]) and (why := reason(folder[:end], True)):
                return folder[:end], why
        return None

    def test(path: str, is_folder: bool) -> tuple[str, str] | None:
        if found := of_folder(path[: path.rfind("/") + 1]):
            return found
        why = not spared.startswith(path + "/") and reason(path, is_folder)
        return (path, why) if why else None

    return test


def _parts(glob: str) -> list[str]:
    """`raw/` and `raw/**` both mean the folder."""
    return unicodedata.normalize("NFC", glob).removesuffix("/**").rstrip("/").split("/")


def _ends_with(names: list[str], parts: list[str]) -> bool:
    ends = {len(names)}  # how many names may be left to match
    for part in reversed(parts):
        if part == "**":
            ends = set(range(max(ends) + 1))
        else:
            ends = {end - 1 for end in ends if end and _fits(names[end - 1], part)}
        if not ends:
            return False
    return True


def _fits(name: str, part: str) -> bool:
    return name == part or fnmatch.fnmatchcase(name, part)  # `trip [2020]` also matches as it reads.
