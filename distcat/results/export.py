"""Export: a folder for each category, as torchvision's ImageFolder reads them."""

import io
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from distcat.errors import DistcatError, UsageError
from distcat.features.decoding import IMAGE_SUFFIXES, RAW_SUFFIXES, BadImage, NotAnImage
from distcat.results.describing import require_pictures
from distcat.results.export_folder import ExportFolder, is_image_name
from distcat.results.export_names import rearrange
from distcat.results.picks import picks
from distcat.results.rendering import needs_rendering, rendered
from distcat.results.result import Result
from distcat.results.split import families, sides
from distcat.sources.archives import file_name, is_sequential
from distcat.sources.exclusions import is_disposable
from distcat.sources.reading import Unreadable, read_files, to_address
from distcat.storage.folder import Folder
from distcat.storage.images import content_hash
from distcat.storage.keys import digest
from distcat.storage.overlap import overlapped
from distcat.storage.retries import describe
from distcat.storage.urls import absolute, scheme, unescape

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
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f]|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.I)
_NAME_BYTES = 239  # with a code and a suffix, 255 at most
_FOLDER_BYTES = 150
_NAMED = 10  # categories, in a note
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
    per_category: int | None = None,
) -> dict[str, int]:
    """Bring the export up to date with the run. Returns how many images and categories it has."""
    if not 0 <= min_confidence <= 1:
        raise UsageError(f"A confidence lies between 0 and 1, and {min_confidence} does not. Give one such as 0.8.")
    if not 0 <= validation < 1:
        raise UsageError(
            f"The validation share lies from 0 to below 1, and {validation} does not. Give one such as 0.2."
        )
    if per_category is not None and per_category < 1:
        raise UsageError(f"Ask for at least 1 image of each category, not {per_category}.")
    require_pictures(result, "export --folders")
    if not os.fspath(location):
        raise UsageError("The folder to export to is an empty string. Name a new folder.")
    folder = Folder(absolute(location))
    plan = _plan(result, drop_duplicates, min_confidence, validation, per_category)
    plan["link"] = (folder.is_local and not copy) & (plan["path"].map(scheme) == "")
    try:
        out = ExportFolder(folder, result.store.folder, result.shown.key, lambda: set(_codes(result.usable)))
        originals = cache(lambda: _originals(result.usable) if folder.is_local and not copy else {})
        missing = rearrange(out, _with_developed(plan), lambda name: _is_spare(out, name, originals()))
        if missing["link"].any() and not out.takes_links:
            note(f"Links cannot be made in {folder}, so the images are copied.")
            missing = missing.assign(link=False)
        failures = [failure for failure in _write(out, missing) if failure]
        out.finish()
    except OSError as error:
        raise DistcatError(
            f"Cannot export to {folder}: {describe(error)}. Check that it may be written, and export again."
        ) from None
    if len(plan) < len(result.usable):
        note(_left_out(result, plan, min_confidence, per_category))
    if drop_duplicates and result.pointer["unconfirmed"] and (result.files["version_of"] != "").any():
        note(
            "An earlier distcat marked this run's altered copies without confirming them, so they are not dropped. "
            f"`distcat run -o {result.store.folder}` confirms them, and keeps the categories."
        )
    if unsplit := plan["category"][plan["folder"].str.startswith("unsplit/")].nunique():
        note(f"Categories of one picture cannot be split: {folder}/unsplit holds {unsplit:,} of them.")
    if failures:
        raise DistcatError(
            f"{len(failures):,} of the {len(plan):,} images could not be exported, such as {failures[0]}. Put them "
            f"back, or update the run with `distcat run -o {result.store.folder}`, and export again."
        )
    return {"images": len(plan), "categories": plan["category"].nunique()}


def _plan(
    result: Result, drop_duplicates: bool, min_confidence: float, validation: float, per_category: int | None
) -> pd.DataFrame:
    """The images to export, with `folder`, `own` name and `code`, in the order that reads archives in one pass."""
    images = result.usable.assign(family=families(result.usable))
    if images["discarded"].all():
        raise UsageError("Every image is discarded, so there is nothing to export. Restore some with `distcat edit`.")
    images = images[~images["discarded"]]
    images = images[images["confidence"].round(4) >= min_confidence]
    if drop_duplicates:
        images = images[images["duplicate_of"] == ""]
    if images.empty:
        raise UsageError(f"No image has a confidence of {min_confidence} or more. Give a lower --min-confidence.")
    if per_category:
        images = picks(result, images, per_category)
    folders = images["category"].map(_folder_names(result))
    if validation:
        folders = sides(images["category"], images["family"], validation) + folders
    own = [_safe(_own_name(path)) for path in images["path"]]
    return images.assign(folder=folders, own=own, code=_codes(images)).sort_values(["container", "offset", "row"])


def _own_name(path: str) -> str:
    """Without a picture's suffix. Whatever else follows a dot, as in `scan.2020.01`, is part of the name."""
    name = file_name(path)
    stem, suffix = posixpath.splitext(name)
    return stem if suffix.lower() in IMAGE_SUFFIXES or is_image_name(name) else name


def _originals(images: pd.DataFrame) -> dict[str, tuple[str, str]]:
    """For the code of each file that is exported from a local one, that one's path and hash."""
    local = images[images["path"].map(scheme) == ""]
    files = _with_developed(local.assign(code=_codes(local)))
    return dict(zip(files["code"], zip(files["path"], files["hash"], strict=True), strict=True))


def _is_spare(out: ExportFolder, name: str, originals: dict[str, tuple[str, str]]) -> bool:
    """Whether a file stands in for a link: its original is unchanged, and exports as exactly these bytes."""
    if out.codes[name] not in originals:
        return False
    path, content = originals[out.codes[name]]
    try:
        original = Path(unescape(path))
        data, exported = original.read_bytes(), out.folder.read(name)
        if content_hash(data) != content or original.samefile(out.path(name)):
            return False
        return not out.takes_links if exported == data else exported == rendered(data)[1]
    except (OSError, BadImage, NotAnImage):
        return False


def _codes(images: pd.DataFrame) -> list[str]:
    return [digest(path, content)[:10] for path, content in zip(images["path"], images["hash"], strict=True)]


def _left_out(result: Result, plan: pd.DataFrame, min_confidence: float, per_category: int | None) -> str:
    total = len(result.usable) - len(plan)
    is_discarded = result.usable["discarded"]
    unsure = int(((result.usable["confidence"].round(4) < min_confidence) & ~is_discarded).sum())
    causes = {"discarded": int(is_discarded.sum()), "by --min-confidence": unsure}
    causes["by --per-category" if per_category else "by --drop-duplicates"] = total - sum(causes.values())
    by = " and ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
    kept = set(plan["category"])
    lost = [name for number, name in result.all_names.items() if number not in kept]
    named = ", ".join(lost[:_NAMED]) + ", ..." * (len(lost) > _NAMED)
    whole = f", and {len(lost):,} of the {len(result.all_names):,} categories whole ({named})" if lost else ""
    return f"Left out {total:,} of the {len(result.usable):,} images ({by}){whole}."


def _with_developed(plan: pd.DataFrame) -> pd.DataFrame:
    """ImageFolder passes over a raw file, which therefore gets a second row, for a JPEG beside it."""
    raw = plan[plan["raw"]]
    names, codes = [_safe(file_name(path)) for path in raw["path"]], [digest(code)[:10] for code in raw["code"]]
    developed = raw.assign(developed=True, own=names, code=codes)
    files = pd.concat([plan.assign(developed=False), developed], ignore_index=True)
    return files.sort_values(["container", "offset", "row"])


def _folder_names(result: Result) -> dict[int, str]:
    """Different even where the file system ignores case."""
    names, taken = {}, set()
    for number, given in result.all_names.items():
        name = _safe(given, _FOLDER_BYTES)
        while name.casefold() in taken:
            name += f"_{number}"
        taken.add(name.casefold())
        names[number] = name
    return names


def _safe(name: str, limit: int = _NAME_BYTES) -> str:
    """One visible part of a path, on any system."""
    short = unicodedata.normalize("NFC", name).encode()[:limit].decode(errors="ignore")
    safe = _UNSAFE.sub("_", short.strip(". ")) or "_"
    return f"_{safe}" if is_disposable(safe) else safe


def _write(out: ExportFolder, plan: pd.DataFrame) -> Iterator[str | None]:
    """For each image, why it could not be exported."""
    # A compressed tar is one batch, however large: each further batch would read it from its start again.
    streams = plan["container"].where(plan["container"].map(is_sequential).astype(bool), "")
    for _, batch in plan.groupby([streams, np.where(streams == "", np.arange(len(plan)) // _BATCH, 0)]):
        unlinked = []
        for file in batch.to_dict("records"):
            try:
                if not (file["link"] and _link(out.folder, file)):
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
                    dated = zip(writes, (_modified(file) for file, _ in held), strict=True)
                    overlapped(lambda job: out.write(*job), [(*w, date) for w, date in dated if not isinstance(w, str)])
                    yield from (failure for failure in writes if isinstance(failure, str))
                    held, size = [], 0


def _modified(file: dict) -> int:
    """The original's date in nanoseconds, or 0 where the run does not know it."""
    return file.get("modified", 0) * 10**9 if scheme(file["path"]) else int(file["stamp"])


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
    if scheme(file["path"]) and content_hash(data) != file["hash"]:  # Without its key, a URL may give another picture.
        return f"{file['path']}: changed since it was listed"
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
        own = posixpath.splitext(file_name(file["path"]))[1]
        name = f"{file['folder']}/{file['stem']}{own if own.lower() in RAW_SUFFIXES else '.raw'}"
        return "" if file["developed"] else name
    if not file["plain"] and needs_rendering(original.read_bytes() if isinstance(original, Path) else original):
        return ""
    with Image.open(original if isinstance(original, Path) else io.BytesIO(original)) as image:
        return _target(file, image.format)


def _target(file: dict, kind: str | None) -> str:
    if kind not in _SUFFIXES:
        return ""
    own = posixpath.splitext(file_name(file["path"]))[1]
    return f"{file['folder']}/{file['stem']}{own if own.lower() in _SUFFIXES[kind] else _SUFFIXES[kind][0]}"
