"""Export: a folder for each category, as torchvision's ImageFolder reads them."""

import io
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from distcat.errors import DistcatError, UsageError
from distcat.features.decoding import RAW_SUFFIXES, BadImage, NotAnImage
from distcat.results.edited import Edited
from distcat.results.rendering import needs_rendering, rendered
from distcat.results.result import Result
from distcat.results.split import families, sides
from distcat.stages import format1
from distcat.storage.archives import is_sequential, split_member
from distcat.storage.folder import Folder
from distcat.storage.outputs import digest, overlapped
from distcat.storage.reading import Unreadable, read_files, to_address
from distcat.storage.record import MARKER, require_record
from distcat.storage.retries import describe, patiently
from distcat.storage.urls import absolute, filesystem, is_web, scheme, unescape

# The formats that ImageFolder takes, by Pillow's names, each with the suffixes that it may have.
_SUFFIXES = {
    "JPEG": (".jpg", ".jpeg"),
    "MPO": (".jpg", ".jpeg"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "PPM": (".ppm", ".pgm"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
}
_EXPORTED = re.compile(r"(.*~[0-9a-f]{10})\.[A-Za-z0-9]{3,4}")
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f]|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.I)
_NAME_BYTES = 150
_BATCH = 4096  # rows held as Python objects
_HELD_BYTES = 64 << 20


def export(
    result: Result,
    location: str | os.PathLike[str],
    copy: bool,
    drop_duplicates: bool,
    min_confidence: float,
    validation: float,
    note: Callable[[str], None],
) -> dict[str, int]:
    """Bring the export up to date with the run. Returns how many images and categories it has."""
    if not 0 <= min_confidence <= 1:
        raise UsageError(f"A confidence lies between 0 and 1, and {min_confidence} does not. Give one such as 0.8.")
    if not 0 <= validation < 1:
        raise UsageError(
            f"The validation share lies from 0 to below 1, and {validation} does not. Give one such as 0.2."
        )
    if not os.fspath(location):
        raise UsageError("The folder to export to is an empty string. Name a new folder.")
    run, folder = Edited(result), Folder(absolute(location))
    plan = _plan(run, drop_duplicates, min_confidence, validation)
    local = not scheme(folder.url)
    plan["link"] = (local and not copy) & (plan["path"].map(scheme) == "")
    _claim(folder, result.store.folder)
    files = _with_developed(plan)
    present = _rearrange(folder, files)
    failures = [failure for failure in _write(folder, files[~files["stem"].isin(present)]) if failure]
    if local:
        _prune(folder)
    if drop_duplicates and format1.wrote(result.files) and (result.files["version_of"] != "").any():
        note(
            "An earlier distcat marked this run's altered copies without confirming them, so they are not dropped. "
            f"`distcat run -o {result.store.folder}` confirms them, and keeps the categories."
        )
    if unsplit := plan["category"][plan["folder"].str.startswith("unsplit/")].nunique():
        note(f"Categories of one picture cannot be split: {unsplit:,} of them are in {folder}/unsplit.")
    if failures:
        raise DistcatError(
            f"{len(failures):,} of the {len(plan):,} images could not be exported, such as {failures[0]}. Put them "
            f"back, or update the run with `distcat run -o {result.store.folder}`, and export again."
        )
    return {"images": len(plan), "categories": plan["category"].nunique()}


def _plan(run: Edited, drop_duplicates: bool, min_confidence: float, validation: float) -> pd.DataFrame:
    """The images to export, each with its `folder` and `stem`, in the order that reads archives in one pass."""
    images = run.images.assign(family=families(run.images))
    images = images[images["confidence"].round(4) >= min_confidence]
    if drop_duplicates:
        images = images[images["duplicate_of"] == ""]
    if images.empty:
        raise UsageError(f"No image has a confidence of {min_confidence} or more. Give a lower --min-confidence.")
    folders = images["category"].map(_folder_names(run))
    if validation:
        folders = sides(images["category"], images["family"], validation) + folders
    stems = [
        f"{_safe(posixpath.splitext(_file_name(path))[0])}~{digest(path, content)[:10]}"
        for path, content in zip(images["path"], images["hash"], strict=True)
    ]
    return images.assign(folder=folders, stem=stems).sort_values(["container", "offset", "row"])


def _with_developed(plan: pd.DataFrame) -> pd.DataFrame:
    """ImageFolder passes over a raw file, which therefore gets a second row, for a JPEG beside it."""
    raw = plan[plan["raw"]]
    stems = [f"{stem[:-11]}~{digest(stem)[:10]}" for stem in raw["stem"]]
    files = pd.concat([plan.assign(developed=False), raw.assign(developed=True, stem=stems)], ignore_index=True)
    return files.sort_values(["container", "offset", "row"])


def _folder_names(run: Edited) -> dict[int, str]:
    """Different even where the file system ignores case."""
    names, taken = {}, set()
    for number, given in run.all_names.items():
        name = _safe(given)
        while name.casefold() in taken:
            name += f"_{number}"
        taken.add(name.casefold())
        names[number] = name
    return names


def _file_name(path: str) -> str:
    member = split_member(path)
    return posixpath.basename(member[1] if member else path.partition("?")[0] if is_web(path) else path)


def _safe(name: str) -> str:
    """One visible part of a path, on any system."""
    short = unicodedata.normalize("NFC", name).encode()[:_NAME_BYTES].decode(errors="ignore")
    return _UNSAFE.sub("_", short.strip(". ")) or "_"


def _claim(folder: Folder, run: Folder) -> None:
    """Mark the folder, which hides it from scans. So it must be empty, or this run's export already."""
    mark = f"An export of the distcat run {run}. distcat does not scan a folder that holds this file.\n"
    if folder.read(MARKER) == os.fsencode(mark):
        return
    record = require_record(run)
    if any(f"{_real(source)}/".startswith(f"{_real(str(folder))}/") for source in record.sources + record.added):
        raise UsageError(f"{folder} is, or holds, a source of the run. Export to a new folder, such as one inside it.")
    if names := folder.contents():
        raise UsageError(
            f"{folder} holds other files (such as {max(names)}), and is not an export of this run. "
            "Export to a new or empty folder."
        )
    folder.write(MARKER, os.fsencode(mark))


def _real(location: str) -> str:
    return (location if scheme(location) else os.path.realpath(location)).rstrip("/")


def _rearrange(folder: Folder, plan: pd.DataFrame) -> set[str]:
    """Put an earlier export's files where they now belong, and return their stems. Only links are ever removed."""
    fs, root = filesystem(folder.url)
    root, local = root.rstrip("/"), not scheme(folder.url)
    for name in plan["folder"].unique() if local else ():
        if _real(f"{root}/{name}") != f"{_real(root)}/{name}":
            raise UsageError(f"{folder}/{name} is a link, which may lead out of {folder}. Remove the link.")
    wanted = dict(zip(plan["stem"], zip(plan["folder"], plan["link"], strict=True), strict=True))
    present, stale, misplaced = set(), [], {}
    for path in patiently(fs.find, root):
        if not (exported := _EXPORTED.fullmatch(name := posixpath.basename(path))):
            continue
        place, as_link = wanted.get(exported[1], (None, False))
        if local and Path(path).is_symlink() and not (as_link and os.path.exists(path)):  # noqa: PTH110 (Path's raises without permission)
            stale.append(path)
        elif place is None:
            raise UsageError(
                f"{folder} holds copies that this export leaves out (such as {path[len(root) + 1 :]}), and distcat "
                "deletes no image. Export to a new folder, or delete them."
            )
        else:
            present.add(exported[1])
            if path != f"{root}/{place}/{name}":
                misplaced[path] = f"{root}/{place}/{name}"
    for path in stale:
        Path(path).unlink()
    for path, target in misplaced.items():
        if local and not os.path.lexists(target):
            os.renames(path, target)
        elif not local and not patiently(fs.exists, target):
            patiently(fs.cp_file, path, target)
            patiently(fs.rm_file, path)
    return present


def _write(folder: Folder, plan: pd.DataFrame) -> Iterator[str | None]:
    """For each image, why it could not be exported."""
    # A compressed tar is one batch, however large: each further batch would read it from its start again.
    streams = plan["container"].where(plan["container"].map(is_sequential).astype(bool), "")
    for _, batch in plan.groupby([streams, np.where(streams == "", np.arange(len(plan)) // _BATCH, 0)]):
        unlinked = []
        for file in batch.to_dict("records"):
            try:
                if not (file["link"] and _link(folder, file)):
                    unlinked.append(file | {"address": to_address(file["path"])})
            except OSError as error:
                yield f"{file['path']}: {describe(error)}"
            except (BadImage, NotAnImage):
                yield f"{file['path']}: changed since it was listed"
        with closing(read_files(unlinked, lambda head: True)) as contents:  # type: ignore[type-var]
            held, size = [], 0
            for place, (file, data) in enumerate(zip(unlinked, contents, strict=True), 1):
                held.append((file, data))
                size += max(file["size"], 0)
                if size > _HELD_BYTES or place == len(unlinked):
                    writes = [_converted(file, data) for file, data in held]  # In turn, as decoding takes memory.
                    overlapped(lambda write: folder.write(*write), (w for w in writes if not isinstance(w, str)))
                    yield from (failure for failure in writes if isinstance(failure, str))
                    held, size = [], 0


def _link(folder: Folder, file: dict) -> bool:
    """False for a format that has to be converted."""
    original = Path(unescape(file["path"]))
    if original.stat().st_size != file["size"]:
        raise OSError("changed since it was listed")
    if not (name := _unchanged_name(file, original)):
        return False
    link = Path(folder.url, name)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(original)
    return True


def _converted(file: dict, data: bytes | Unreadable) -> tuple[str, bytes] | str:
    """The name and content to write, or why there are none."""
    if isinstance(data, Unreadable):
        return f"{file['path']}: {data.reason}"
    try:
        if name := _unchanged_name(file, data):
            return name, data
        kind, content = rendered(data)
    except (OSError, BadImage, NotAnImage):
        return f"{file['path']}: changed since it was listed"
    return _target(file, kind), content


def _unchanged_name(file: dict, original: Path | bytes) -> str:
    """The name under which the original itself serves; "" if it has to be converted."""
    if file["raw"]:
        own = posixpath.splitext(_file_name(file["path"]))[1]
        name = f"{file['folder']}/{file['stem']}{own if own.lower() in RAW_SUFFIXES else '.raw'}"
        return "" if file["developed"] else name
    if not file["plain"] and needs_rendering(original.read_bytes() if isinstance(original, Path) else original):
        return ""
    with Image.open(original if isinstance(original, Path) else io.BytesIO(original)) as image:
        return _target(file, image.format)


def _target(file: dict, kind: str | None) -> str:
    if kind not in _SUFFIXES:
        return ""
    own = posixpath.splitext(_file_name(file["path"]))[1]
    return f"{file['folder']}/{file['stem']}{own if own.lower() in _SUFFIXES[kind] else _SUFFIXES[kind][0]}"


def _prune(folder: Folder) -> None:
    """ImageFolder refuses a class folder with no image in it."""
    for path, _, files in os.walk(folder.url, topdown=False):
        if not files:
            with suppress(OSError):
                Path(path).rmdir()
