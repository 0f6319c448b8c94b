"""The worker's half of extraction: from a shard's files to its features, thumbnails and marker."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from distcat.features.backbones import Backbone, make_backbone
from distcat.features.decoding import IMAGE_SUFFIXES, BadImage, Picture, decode, looks_like_image
from distcat.features.fingerprint import fingerprint
from distcat.features.isolation import TimedOut, isolated
from distcat.features.unsupported import unsupported_reason
from distcat.settings import FeatureSettings
from distcat.sources.archives import TOO_LARGE, file_name
from distcat.sources.reading import Unreadable, read_files
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.images import PACKS, THUMBNAILS, VERIFICATION_THUMBNAILS, content_hash
from distcat.storage.overlap import overlapped, together
from distcat.storage.tables import Arrays, Table

PASSES = 8  # The most tasks, and so passes, that share one compressed tar.
_BATCH_FILES, _BATCH_BYTES = 16, 2**24
_NO_TIME = np.datetime64("NaT", "s")


@dataclass(frozen=True)
class Fact:
    """A row of a shard's marker."""

    row: int
    key: int = 0  # of the file
    status: str = "failed"
    reason: str = ""
    final_up_to: float = math.inf  # A job that gives the decoder more seconds than this tries the file again.
    hash: str = ""
    has_image: bool = False  # This row holds the image's features and the rest. Otherwise, an earlier row may.
    width: int = 0
    height: int = 0
    count: int = 0  # local features
    signed: bool = False  # The fingerprint has something to compare.
    exif_time: np.datetime64 = _NO_TIME
    raw: bool = False
    plain: bool = False  # It is known that Pillow alone shows it as it should look.


Decoded = tuple[Fact, Picture | None]


def as_marker(facts: list[Fact]) -> Arrays:
    types = {"key": np.uint64, "final_up_to": np.float64}
    return {name: np.array([getattr(fact, name) for fact in facts], types.get(name)) for name in vars(Fact(0))}


def decode_seconds() -> float:
    return float(os.environ.get("DISTCAT_DECODE_SECONDS", 120))


@dataclass(frozen=True)
class Extraction:
    features: Table
    model: Table
    settings: FeatureSettings
    decode_seconds: float
    known: Table | None = None  # The hashes of the images that need no extraction, in order.

    def __call__(self, shards: dict[int, list[dict[str, Any]]]) -> None:
        """Extract the shards, each a list of a listing's files with their `row` and `key`, in one pass over them."""
        is_done = overlapped(self.features.has, shards)
        shards = {shard: shards[shard] for shard, done in zip(shards, is_done, strict=True) if not done}
        wanted = [file for files in shards.values() for file in files]
        with closing(self._contents(wanted)) as contents:  # type: ignore[type-var]
            for shard, files in shards.items():
                arrays = {name: self.features.blank_shard(name) for name in self.features.zarr_arrays}
                packs = {name: [b""] * SHARD_ROWS for name in PACKS}
                facts = self._fill(files, islice(contents, len(files)), arrays, packs)
                self._store(shard, facts, arrays, packs)

    def _store(self, shard: int, facts: list[Fact], arrays: Arrays, packs: dict[str, list]) -> None:
        write_parts(self.features, shard, arrays, packs)
        self.features.finish(shard, as_marker(facts))

    def _contents(self, files: list[dict[str, Any]]) -> Iterator[bytes | Unreadable]:
        return read_files(files, looks_like_image)

    def _fill(
        self,
        files: list[dict[str, Any]],
        contents: Iterator[bytes | Unreadable],
        arrays: Arrays,
        packs: dict[str, list],
    ) -> list[Fact]:
        """Fill in one shard's `arrays` and `packs`."""
        batches = self._decoded(zip(files, contents, strict=True))
        return [fact for batch in batches for fact in self._describe(batch, arrays, packs)]

    def _decoded(self, files: Iterable[tuple[dict[str, Any], bytes | Unreadable]]) -> Iterator[list[Decoded]]:
        """A few pictures at a time. The network empties the processor's caches, so each step takes them all in turn."""
        batch: list[Decoded] = []
        for file, data in files:
            batch.append(self._one(file, data))
            held = sum(picture.pixels.nbytes for _, picture in batch if picture)
            if len(batch) == _BATCH_FILES or held >= _BATCH_BYTES:
                yield batch
                batch = []
        yield batch

    def _one(self, file: dict[str, Any], data: bytes | Unreadable) -> Decoded:
        fact = Fact(file["row"], file["key"])
        suffix = PurePosixPath(file_name(file["path"])).suffix.lower()
        if isinstance(data, Unreadable) or not looks_like_image(data):
            return _no_image(fact, data, suffix), None
        usable = replace(fact, status="ok", hash=content_hash(data))
        if self.known and _is_among(usable.hash.encode(), _hashes(self.known)):
            return usable, None
        try:
            picture = isolated(decode, data, self.settings.side, seconds=self.decode_seconds)
        except TimedOut as error:
            return replace(fact, reason=str(error), final_up_to=self.decode_seconds), None
        except BadImage as error:
            return replace(fact, reason=str(error)), None
        return replace(
            usable,
            has_image=True,
            reason=picture.damage,
            width=picture.width,
            height=picture.height,
            exif_time=np.datetime64(picture.time, "s"),
            raw=picture.is_raw,
            plain=picture.is_plain,
        ), picture

    def _describe(self, batch: list[Decoded], arrays: Arrays, packs: dict[str, list]) -> list[Fact]:
        """Fill in the pictures' rows of `arrays` and `packs`."""
        pictures = {fact.row % SHARD_ROWS: picture for fact, picture in batch if picture}
        for place, picture in pictures.items():
            arrays["signatures"][place], packs[VERIFICATION_THUMBNAILS][place] = fingerprint(picture.pixels)
            packs[THUMBNAILS][place] = picture.thumbnail
        if pictures:
            self._add_features(pictures, arrays)
        places = [fact.row % SHARD_ROWS for fact, _ in batch]
        return [
            replace(fact, count=int(arrays["counts"][place]), signed=bool(arrays["signatures"][place].any()))
            for (fact, _), place in zip(batch, places, strict=True)
        ]

    def _add_features(self, pictures: dict[int, Picture], arrays: Arrays) -> None:
        backbone = load_backbone(self.model, self.settings)
        for name, values in backbone([picture.pixels for picture in pictures.values()]).items():
            arrays[name][list(pictures)] = values


def write_parts(features: Table, shard: int, arrays: Arrays, packs: dict[str, list]) -> None:
    writes = [partial(features.write_shard, name, shard, array) for name, array in arrays.items()]
    together(*writes, *(partial(features.save_pack, name, shard, pack) for name, pack in packs.items()))


def _no_image(fact: Fact, data: bytes | Unreadable, suffix: str) -> Fact:
    if isinstance(data, Unreadable):
        if data.left_out:
            return replace(fact, status="skipped", reason=data.reason)
        if data.reason == TOO_LARGE and suffix not in IMAGE_SUFFIXES:
            return replace(fact, status="skipped", reason=unsupported_reason(b"", suffix) or data.reason)
        return replace(fact, reason=data.reason, final_up_to=-math.inf if data.transient else math.inf)
    if data and (reason := unsupported_reason(data, suffix)):
        return replace(fact, status="skipped", reason=reason)
    if suffix in IMAGE_SUFFIXES:
        return replace(fact, reason="named as an image, but its content is not one" if data else "empty file")
    return replace(fact, status="skipped", reason="not an image" if data else "empty file")


def _is_among(value: bytes, ordered: np.ndarray) -> bool:
    return bool(ordered[min(int(np.searchsorted(ordered, value)), len(ordered) - 1)] == value)


@lru_cache(maxsize=1)
def _hashes(known: Table) -> np.ndarray:
    return known.summary()["hashes"]


@lru_cache(maxsize=1)
def load_backbone(model: Table, settings: FeatureSettings) -> Backbone:
    return make_backbone(settings, stored_weights(model))


def stored_weights(model: Table) -> bytes:
    return model.load("weights", 0)["onnx"].tobytes()
