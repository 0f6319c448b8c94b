"""The worker's half of extraction: from a shard's files to its chunks, thumbnails and marker."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from distcat.features.decoding import IMAGE_SUFFIXES, BadImage, Picture, decode, looks_like_image
from distcat.features.extractors import Extractor, make_extractor
from distcat.features.fingerprint import fingerprint
from distcat.features.isolation import isolated
from distcat.features.unsupported import unsupported_reason
from distcat.settings import FeatureSettings
from distcat.storage.archives import TOO_LARGE, file_name
from distcat.storage.outputs import SHARD_ROWS, Arrays, Output, overlapped
from distcat.storage.reading import Unreadable, read_files

PACKS = ("thumbnails", "proofs")
_BATCH_FILES, _BATCH_BYTES = 16, 2**24
_NO_TIME = np.datetime64("NaT", "s")


@dataclass(frozen=True)
class Fact:
    row: int
    status: str = "failed"
    reason: str = ""
    passing: bool = False  # The file could not be read, and the next run tries again.
    hash: str = ""
    width: int = 0
    height: int = 0
    count: int = 0  # local features
    signed: bool = False  # The fingerprint has something to compare.
    exif_time: np.datetime64 = _NO_TIME
    raw: bool = False
    plain: bool = False  # It is known that Pillow alone shows it as it should look.


Decoded = tuple[Fact, Picture | None]


@dataclass(frozen=True)
class Extraction:
    features: Output
    model: Output
    settings: FeatureSettings
    decode_seconds: float

    def __call__(self, shards: dict[int, list[dict[str, Any]]]) -> None:
        """Extract the shards, each a list of manifest rows, in one pass over their files."""
        shards = {shard: files for shard, files in shards.items() if not self.features.has(shard)}
        wanted = [file for files in shards.values() for file in files]
        with closing(read_files(wanted, looks_like_image)) as contents:  # type: ignore[type-var]
            for shard, files in shards.items():
                chunks = {name: self.features.blank_chunk(name) for name in self.features.zarr_arrays}
                packs = {name: [b""] * SHARD_ROWS for name in PACKS}
                batches = self._decoded(zip(files, islice(contents, len(files)), strict=True))
                facts = [vars(fact) for batch in batches for fact in self._describe(batch, chunks, packs)]
                writes = [partial(self.features.write_chunk, name, shard, chunk) for name, chunk in chunks.items()]
                writes += [partial(self.features.save_pack, name, shard, pack) for name, pack in packs.items()]
                overlapped(lambda write: write(), writes)
                self.features.finish(shard, {name: np.array([fact[name] for fact in facts]) for name in facts[0]})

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
        if isinstance(data, Unreadable) and data.left_out:
            return Fact(file["row"], status="skipped", reason=data.reason), None
        fact = Fact(file["row"])
        suffix = PurePosixPath(file_name(file["path"])).suffix.lower()
        if isinstance(data, Unreadable):
            if data.reason == TOO_LARGE and suffix not in IMAGE_SUFFIXES:
                return replace(fact, status="skipped", reason=unsupported_reason(b"", suffix) or data.reason), None
            return replace(fact, reason=data.reason, passing=data.passing), None
        if not looks_like_image(data):
            return _no_image(fact, data, suffix), None
        try:
            picture = isolated(decode, data, self.settings.side, seconds=self.decode_seconds)
        except BadImage as error:
            return replace(fact, reason=str(error)), None
        return Fact(
            fact.row,
            status="ok",
            reason=picture.damage,
            hash=content_hash(data),
            width=picture.width,
            height=picture.height,
            exif_time=np.datetime64(picture.time, "s"),
            raw=picture.is_raw,
            plain=picture.is_plain,
        ), picture

    def _describe(self, batch: list[Decoded], chunks: Arrays, packs: dict[str, list]) -> list[Fact]:
        """Fill in the pictures' rows of `chunks` and `packs`."""
        pictures = {fact.row % SHARD_ROWS: picture for fact, picture in batch if picture}
        for place, picture in pictures.items():
            chunks["signatures"][place], packs["proofs"][place] = fingerprint(picture.pixels)
            packs["thumbnails"][place] = picture.thumbnail
        for place, picture in pictures.items():
            found = load_extractor(self.model, self.settings)(picture.pixels)
            chunks["counts"][place] = count = len(found.descriptors)
            chunks["descriptors"][place, :count] = found.descriptors
            chunks["positions"][place, :count] = found.positions
            if len(found.vector):
                chunks["vectors"][place] = found.vector
        places = [fact.row % SHARD_ROWS for fact, _ in batch]
        return [
            replace(fact, count=int(chunks["counts"][place]), signed=bool(chunks["signatures"][place].any()))
            for (fact, _), place in zip(batch, places, strict=True)
        ]


def _no_image(fact: Fact, data: bytes, suffix: str) -> Fact:
    if data and (reason := unsupported_reason(data, suffix)):
        return replace(fact, status="skipped", reason=reason)
    if suffix in IMAGE_SUFFIXES:
        return replace(fact, reason="named as an image, but its content is not one" if data else "empty file")
    return replace(fact, status="skipped", reason="not an image" if data else "empty file")


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@lru_cache(maxsize=1)
def load_extractor(model: Output, settings: FeatureSettings) -> Extractor:
    return make_extractor(settings, stored_weights(model))


def stored_weights(model: Output) -> bytes:
    return model.load("weights", 0)["onnx"].tobytes()
