"""The features table, and a selection of its images.

An image is a distinct content, and its id is the first 64 bits of that content's hash. Extraction gives each file a
row, and an image's features lie in the row of the first file that had it. Rows are never used twice.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.keys import digest
from distcat.storage.overlap import overlapped, together
from distcat.storage.rows import Columns, by_shard
from distcat.storage.tables import Table

if TYPE_CHECKING:  # Workers do without it.
    import pandas as pd

THUMBNAILS, VERIFICATION_THUMBNAILS = PACKS = "thumbnails", "proofs"
LOCAL_FEATURES = ("descriptors", "positions", "counts")


@dataclass(frozen=True)
class Images:
    """Images in order of id. A stage that sees them in this order alone cannot be swayed by names or file order."""

    features: Table
    ids: np.ndarray  # uint64, which also seed each image's random draws
    rows: np.ndarray
    counts: np.ndarray  # of local features; 1 where the backbone has only a vector

    @classmethod
    def of(cls, features: Table, files: "pd.DataFrame") -> "Images":
        """Those that the files hold."""
        ids, first = np.unique(files["image"].to_numpy(np.uint64), return_index=True)
        return cls(features, ids, files["row"].to_numpy(np.int64)[first], files["count"].to_numpy(np.int32)[first])

    @classmethod
    def kept(cls, features: Table, files: "pd.DataFrame") -> "Images":
        """The best copy of each group that has features: the images that are sorted."""
        is_kept = (files["status"] == "ok") & (files["image"] == files["keeper"]) & (files["count"] > 0)
        return cls.of(features, files.loc[is_kept, ["image", "row", "count"]])

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: slice | np.ndarray) -> "Images":
        return Images(self.features, self.ids[index], self.rows[index], self.counts[index])

    @cached_property
    def key(self) -> str:
        return digest(self.features.name, self.ids)

    @property
    def has_local_features(self) -> bool:
        return "descriptors" in self.features.zarr_arrays

    @property
    def shards(self) -> set[int]:
        return set(np.unique(self.rows // SHARD_ROWS).tolist())

    def columns(self, *names: str) -> Columns:
        return dict.fromkeys(names, self.features)


def with_features(features: Table, model: Table) -> Table:
    """The features table with its arrays, of which the model's marker holds an example row."""
    return features.with_arrays(model.summary(), PACKS)


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def image_ids(hashes: "pd.Series | list[str]") -> np.ndarray:
    """0 for an empty hash."""
    return np.array([int(text[:16] or "0", 16) for text in np.asarray(hashes, object)], np.uint64)


def file_keys(files: "pd.DataFrame") -> np.ndarray:
    """A number for each file of a listing that changes with its path, size, stamp or problem."""
    keys = np.empty(len(files), np.uint64)
    for start in range(0, len(files), 65_536):
        part = files[start : start + 65_536]
        texts = map(repr, zip(*(part[name].tolist() for name in ("path", "size", "stamp", "problem")), strict=True))
        digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
        keys[start : start + 65_536] = np.frombuffer(digests, "<u8")
    return keys


def reserve_shards(features: Table, count: int) -> range:
    """Numbers that no other job has had, since a dead driver's tasks may still be writing."""
    names, finished = together(partial(features.folder.names, f"{features.path}/reserved"), features.finished)
    ends = [int(name) for name in names if name.isdigit()]
    first = max([0, *ends, *(shard + 1 for shard in finished)])
    features.folder.write(f"{features.path}/reserved/{first + count}", b"", durable=True)
    for end in ends:
        if end < first + count:
            features.folder.delete(f"{features.path}/reserved/{end}")
    features.write_metadata(first + count)
    return range(first, first + count)


def drop_rows(features: Table, rows: np.ndarray) -> None:
    """Take these rows, with the likeness of their images, out of their shards."""

    def drop(part: tuple[int, np.ndarray]) -> None:
        shard, places = part
        facts = features.summary(shard)
        gone = np.isin(facts["row"], rows[places])
        facts["has_image"][gone] = False
        features.finish(shard, facts)  # First, so that an image that comes back is not found without its thumbnails.
        for pack in PACKS:
            items = features.load_pack(pack, shard)
            for place in rows[places] % SHARD_ROWS:
                items[place] = b""
            features.save_pack(pack, shard, items)
        features.finish(shard, {name: values[~gone] for name, values in facts.items()})

    overlapped(drop, by_shard(rows))
