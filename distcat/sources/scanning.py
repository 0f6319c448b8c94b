"""The listing of the sources: one row for every file in them, archive members included."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pandas as pd

from distcat.errors import DistcatError, UsageError
from distcat.sources import archives, parquet
from distcat.sources.braces import expand_braces
from distcat.sources.exclusions import CLUTTER, Exclusions, below
from distcat.sources.globs import expand, is_pattern
from distcat.sources.listing import Listing, Spread
from distcat.sources.lists import is_list, read_paths
from distcat.sources.parquet import IsImage
from distcat.sources.walking import Tally, Walker, kind_of, shown, unlistable
from distcat.storage.retries import describe, with_retries
from distcat.storage.urls import absolute, is_web, redact, unescape, without_query


class SourceGone(UsageError):
    """A source is missing or empty."""

    def __init__(self, source: str, message: str) -> None:
        super().__init__(redact(source), message)
        self.source, self._message = redact(source), message

    def __str__(self) -> str:
        return self._message


def list_sources(
    sources: Sequence[str],
    *,
    spread: Spread,
    known: pd.DataFrame | None,
    run_folder: str,
    exclusions: Exclusions,
    is_image: IsImage,
) -> pd.DataFrame:
    """List folders, files, patterns, archives and path lists. The members of an archive lie together, by offset.

    `spread` maps a function over items on the workers. `known` is the earlier listing, which spares indexing an
    unchanged archive and tells an unmounted drive from a deletion.
    """
    listing = Listing(known, exclusions)
    names = {source: _names(source) for source in map(absolute, sources)}
    scan = _Scan(listing, exclusions, run_folder and absolute(run_folder), is_image)
    unwanted = scan.judge([name for group in names.values() for name in group])
    for source, group in names.items():
        with _listing_errors(source):
            scan.take(source, [name for name in group if name not in unwanted])
    return listing.finish(spread, is_image)


@contextmanager
def _listing_errors(source: str) -> Iterator[None]:
    try:
        yield
    except DistcatError:
        raise
    except Exception as error:  # Each driver has its own classes, for missing credentials as for the rest.
        raise unlistable(source, describe(error)) from None


def _names(source: str) -> list[str]:
    """What a source's braces stand for, unless the part of it that has them exists as it reads."""
    if "{" not in source or archives.split_member(source):
        return [source]
    braced = source[: (source + "/").find("/", source.rfind("}") + 1)]
    with _listing_errors(source):
        is_literal = not is_web(source) and len(braced.rpartition("/")[2]) < 256 and kind_of(braced)
    return [source] if is_literal else list(dict.fromkeys(expand_braces(source)))


def _judged_as(location: str) -> str:
    """The path that exclusions see: a member lies in its archive as in a folder."""
    member = archives.split_member(location)
    if member and not archives.is_parquet(member[0]):
        return f"{without_query(shown(member[0]))}/{shown(member[1])}"
    return without_query(shown(member[0] if member else location)).rstrip("/")


def _gone(source: str, name: str) -> SourceGone:
    return SourceGone(source, f"{shown(name)} does not exist. Check the spelling, and that its drive is mounted.")


class _Scan:
    """Takes sources into a listing, one after another."""

    def __init__(self, listing: Listing, exclusions: Exclusions, run_folder: str, is_image: IsImage) -> None:
        self._listing, self._exclusions, self._run_folder, self._is_image = listing, exclusions, run_folder, is_image
        self._walker = Walker(listing.add, listing.held_files, run_folder, self._reason)
        self._asked_for: set[str] = set()

    def _reason(self, path: str, is_folder: bool) -> str:
        reason = self._exclusions.reason(path, is_folder)
        if not reason or path in self._asked_for:
            return ""
        keeps_its_clutter = self._exclusions.include_clutter is None and reason.startswith(CLUTTER)
        return "" if keeps_its_clutter and self._listing.had(path) else reason

    def judge(self, sources: list[str]) -> set[str]:
        """Leave out the sources that a shell's `*` has swept in: those that are unwanted, beside others that are not.

        Any other source is taken whatever its name.
        """
        paths = {source: _judged_as(source) for source in sources}
        reasons = {}
        for source, path in paths.items():
            with _listing_errors(source):
                kind = kind_of(source) if self._reason(path, True) and not archives.split_member(source) else ""
            reasons[source] = kind and self._reason(path, kind == "directory")
        folders = {posixpath.dirname(paths[source]) for source, reason in reasons.items() if not reason}
        unwanted = {source for source, why in reasons.items() if why and posixpath.dirname(paths[source]) in folders}
        for source in sorted(unwanted):
            self._listing.add(source.rstrip("/"), 0, "", reasons[source])
        self._asked_for = {paths[source] for source in reasons.keys() - unwanted}
        return unwanted

    def take(self, source: str, names: list[str]) -> None:
        """`names` is the source, or what its braces stand for."""
        if len(names) > 1 and all(
            archives.is_archive(name) and not (is_list(name) or is_pattern(name)) for name in names
        ):
            return self._take_shards(source, names)
        for name in names:
            self._walker.tally = Tally()
            self._take_one(source, name)
            _check(source, name, self._walker.tally, self._listing)

    def _take_shards(self, source: str, shards: list[str]) -> None:
        """All at once, since a server answers many questions at a time. A wrong range is wrong at one of its ends."""
        if missing := [shard for shard in (shards[0], shards[-1]) if not kind_of(shard)]:
            raise _gone(source, missing[0])
        self._walker.tally = Tally()
        self._walker.take(shards, listed=True)
        if dangling := self._walker.tally.dangling:
            _check_allowed(dangling[0], self._walker.tally)
            raise _gone(source, dangling[0])

    def _take_one(self, source: str, name: str) -> None:
        member = archives.split_member(name)
        kind = kind_of(member[0] if member else name)
        listed = kind == "file" and not member and self._is_list(name)
        if listed:
            locations = self._wanted([unescape(path) for path in read_paths(name)], posixpath.dirname(_judged_as(name)))
        elif kind:
            locations = [name]
        elif not is_pattern(name):
            raise _gone(source, name)
        elif matches := expand(name, self._run_folder, self._listing.held_files):
            locations = self._wanted(matches, _judged_as(name))
        else:
            raise SourceGone(
                source, f"Nothing matches {shown(name)}. Check the pattern, and that its drive is mounted."
            )
        members = [archives.split_member(location) for location in locations]
        self._walker.take([place for place, found in zip(locations, members, strict=True) if not found], listed=listed)
        for container, inside in filter(None, members):
            self._walker.tally.readable += self._listing.add_member(absolute(container), inside)

    def _is_list(self, file: str) -> bool:
        if not (archives.is_parquet(file) and with_retries(parquet.holds_images, file, self._is_image)):
            return is_list(file)
        if self._exclusions.include_clutter is None and not self._listing.had(shown(file)):
            with suppress(UsageError):  # A run of format 1 read it as a list, and goes on so if that gave it files.
                return bool(self._listing.were_readable([shown(path) for path in read_paths(file)]))
        return False

    def _wanted(self, locations: list[str], base: str) -> list[str]:
        """The locations that are not left out, by their own name or a folder's that is not `base` or above it."""
        left_out, wanted, reported = below(base, self._reason), [], set()
        for location in locations:
            path = _judged_as(location)
            found = left_out(path, True)
            if found and found != left_out(path, False) and not _is_folder(location):
                found = left_out(path, False)
            if not found:
                wanted.append(location)
            elif found not in reported or found[0] == path:
                reported.add(found)
                self._listing.add(_location_of(found[0], location), 0, "", found[1])
        if not wanted:
            self._walker.tally.readable += 1
        return wanted


def _is_folder(location: str) -> bool:
    return not (is_web(location) or archives.split_member(location)) and kind_of(location) == "directory"


def _location_of(part: str, location: str) -> str:
    """Where a leading part of `_judged_as(location)` is."""
    if part == _judged_as(location):
        return location
    member = archives.split_member(location)
    if member and part.startswith(archive := _judged_as(member[0]) + "/"):
        return archives.member_url(member[0], unescape(part[len(archive) :]))
    return unescape(part)


def _check_allowed(path: str, tally: Tally) -> None:
    """A file that its server refuses is not to be told of as a missing one."""
    if path in tally.refused:
        raise unlistable(unescape(path), tally.refused[path], "Check the permissions and the credentials")


def _check(source: str, name: str, tally: Tally, listing: Listing) -> None:
    vanished = listing.were_readable(tally.dangling)
    if vanished and (not tally.readable or len(vanished) > max(1, tally.pointers / 2)):
        _check_allowed(vanished[0], tally)
        raise DistcatError(
            f"{len(vanished):,} of the {tally.pointers:,} files that {shown(name)} points to have vanished, such as "
            f"{vanished[0]}. Nothing was changed. Mount their drive or, if they are gone for good, remove the links or "
            "lines that name them."
        )
    if not tally.readable and tally.dangling:
        _check_allowed(tally.dangling[0], tally)
        raise UsageError(
            f"None of the files that {shown(name)} points to can be found, such as {tally.dangling[0]}. Check that "
            "their drive is mounted. Relative paths in a list start from the list's own folder."
        )
    if not tally.readable:
        raise SourceGone(
            source,
            f"{shown(name)} holds no files that can be listed. Check the path and its permissions, and that its "
            "drive is mounted.",
        )
