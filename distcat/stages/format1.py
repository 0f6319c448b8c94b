"""Reading a run of format 1, which took thumbnails' word for a copy and read fewer kinds of picture."""

import numpy as np
import pandas as pd

from distcat.features.decoding import RAW_SUFFIXES
from distcat.settings import FeatureSettings
from distcat.storage.outputs import Arrays

_MISREAD = "truncated or damaged", "not an image"


def keyed(settings: FeatureSettings) -> dict:
    """What the features' key is made from. Keypoints are as in format 1, whose keys had a number of late patches."""
    unused = {"late_patches": 69} if settings.kind == "keypoints" and settings.late_patches is None else {}
    return settings.model_dump() | unused


def completed_facts(marker: Arrays, paths: pd.Series) -> Arrays:
    """A shard's marker, with the facts that format 1 did not note. `paths` are indexed by manifest row."""
    return marker if "raw" in marker else marker | _guessed(paths.loc[marker["row"]])


def _guessed(paths: pd.Series) -> Arrays:
    names = paths.str.lower().str
    return {
        "exif_time": np.full(len(paths), np.datetime64("NaT", "s")),
        "raw": names.endswith(tuple(RAW_SUFFIXES)).to_numpy(bool),
        "plain": names.endswith((".jpg", ".jpeg")).to_numpy(bool),
    }


def misread(marker: Arrays) -> np.ndarray:
    """Which of a shard's files format 1 turned away, and are worth reading again."""
    if "raw" in marker:
        return np.zeros(len(marker["row"]), bool)
    return np.array([reason.startswith(_MISREAD) for reason in marker["reason"].tolist()])


def completed_files(files: pd.DataFrame) -> pd.DataFrame:
    """A result's files. An altered copy of format 1 was never confirmed, so it is only a version until the next job."""
    if "version_of" in files:
        return files
    kept = files["duplicate_of"].where(files["duplicate_of"] != "", files["path"])
    is_altered = kept.map(files.set_index("path")["hash"]) != files["hash"]
    first_of_its_bytes = files.groupby("hash")["path"].transform("first")
    kept = kept.mask(is_altered, first_of_its_bytes)
    is_extra = kept != files["path"]
    return files.assign(
        duplicate_of=kept.where(is_extra, ""),
        duplicate_kind=np.where(is_extra, "identical", ""),
        version_of=files["duplicate_of"].where(is_altered, ""),
        format=1,
        **_guessed(files["path"]),
    )


def wrote(files: pd.DataFrame) -> bool:
    """Whether a result's files are of format 1."""
    return "format" in files


def summed_up(summary: dict) -> bool:
    """The same, from the result's summary in run.json."""
    return "unsupported" not in summary


def has_seen(earlier: pd.DataFrame, files: pd.DataFrame) -> bool:
    """Whether a result of format 1 lists every usable file, so that its categories can stand."""
    identity, usable = ["path", "size", "stamp"], files[files["status"] == "ok"]
    return len(usable[identity].merge(earlier[identity])) == len(usable)
