"""Extract: a Dask bag over the shards decodes each new image once, and writes its features to Zarr."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd

from distcat.cluster.embeddings import GivenExtraction, copy_vectors, stage_vectors
from distcat.cluster.extraction import PASSES, Extraction, decode_seconds
from distcat.cluster.gpu_extraction import Files, extract_on_gpus
from distcat.cluster.job import Job
from distcat.cluster.tasks import Task
from distcat.errors import DistcatError
from distcat.features.backbones import backbone_of, make_backbone, prepare
from distcat.features.fingerprint import fingerprint
from distcat.memory import release_freed
from distcat.settings import Settings
from distcat.sources.embeddings import Embeddings
from distcat.sources.reading import is_sequential
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.facts import read_facts, unsettled, with_facts
from distcat.storage.images import file_keys, reserve_shards, with_features
from distcat.storage.keys import Recipe
from distcat.storage.rows import by_shard, row_bytes
from distcat.storage.tables import Arrays, Store, Table
from distcat.storage.texts import concatenated

VERSION = 1  # of decoding, thumbnails and fingerprints. Each backbone has its own beside it.
_AUDITED_BYTES = 128 * 2**20  # Features this small are checked by every job; others, a chunk as it is read.
_SMALL_JOB_SHARDS = 16  # A few files go into part-filled shards, so that several workers have something to do.


@dataclass(frozen=True)
class Extracted:
    model: Table
    features: Table
    used: set[int]  # The shards that the files need,
    unused_rows: np.ndarray  # and the rows in those that they do not.


def recipe(name: str, settings: Settings) -> Recipe:
    """Of the "features" or their "model"."""
    backbone = backbone_of(settings.features)
    reads = tuple(f"features.{setting}" for setting in ("kind", "side", "max_features", *backbone.reads))
    return Recipe(name, (VERSION, backbone.version), reads)


def feature_table(store: Store, settings: Settings, name: str = "features") -> Table:
    return store.table(recipe(name, settings).table_name(settings))


def store_model(store: Store, settings: Settings, model: bytes | None = None) -> Table:
    """Put the prepared model into the run, unless it is there. Its marker holds an example row of each array."""
    table = feature_table(store, settings, "model")

    def examples() -> Arrays:
        weights = prepare(settings.features) if model is None else model
        blank = np.zeros((settings.features.side, settings.features.side, 3), np.uint8)
        found = make_backbone(settings.features, weights)([blank])
        table.save("weights", 0, {"onnx": np.frombuffer(weights, np.uint8)})
        return {name: np.asarray(rows[0]) for name, rows in found.items()} | {"signatures": fingerprint(blank)[0]}

    return table.once(examples)


def extract(
    job: Job, listing: pd.DataFrame, meanwhile: Callable[[], None] | None = None, embeddings: Embeddings | None = None
) -> tuple[Extracted, pd.DataFrame]:
    """With the listing's files, each with its `status`, `reason`, `hash` and `image`, and that image's facts.

    A file that is known by its path, size and stamp is not read. One that is known by its content is only read.
    """
    with job.stage("extract"):
        model = store_model(job.store, job.settings)
        features = with_features(feature_table(job.store, job.settings), model)
        row_size = row_bytes(dict.fromkeys(features.zarr_arrays, features))
        if 0 < len(features.finished()) * SHARD_ROWS * row_size <= _AUDITED_BYTES:
            features.audit()
        keys, facts = file_keys(listing), stored_facts(job, "extract", features)
        is_new = unsettled(keys, facts, decode_seconds())
        job.progress.count(len(listing), "files", done=int((~is_new).sum()))
        if is_new.any():
            new = listing.assign(key=keys) if is_new.all() else listing[is_new].assign(key=keys[is_new])
            hashes = None if facts is None else facts["hash"][facts["has_image"]]
            shards = _extract_files(job, model, features, new, hashes, meanwhile, embeddings)
            del new, hashes
            release_freed()
            added = read_facts(features, shards, job.spread("extract"))
            facts = added if facts is None else concatenated([facts, added])
            del added
        assert facts is not None
        rows = facts["row"].to_numpy()
        files, is_used = with_facts(listing, keys, facts)
        del keys, facts
    if not (files["status"] == "ok").any():
        first = files.sort_values("status").iloc[0]
        raise DistcatError(
            f"None of the {len(files):,} files could be used as an image ({first['path']}: {first['reason']}). "
            "Check that they open in an image viewer."
        )
    used, unused = np.unique(rows[is_used] // SHARD_ROWS), rows[~is_used]
    return Extracted(model, features, set(used.tolist()), unused[np.isin(unused // SHARD_ROWS, used)]), files


def stored_facts(job: Job, stage: str, features: Table) -> pd.DataFrame | None:
    """None where nothing has been extracted."""
    shards = sorted(features.finished())
    return read_facts(features, shards, job.spread(stage)) if shards else None


def count_unsettled(job: Job, listing: pd.DataFrame) -> int:
    """How many of the files `extract` would read."""
    if not (shards := sorted((features := feature_table(job.store, job.settings)).finished())):
        return len(listing)
    return int(unsettled(file_keys(listing), read_facts(features, shards), decode_seconds()).sum())


def _extract_files(
    job: Job,
    model: Table,
    features: Table,
    files: pd.DataFrame,
    hashes: pd.Series | None,
    meanwhile: Callable | None,
    embeddings: Embeddings | None,
) -> range:
    """Returns the shards that they went into. `hashes` are those of the images that the table holds."""
    filled = min(max(math.ceil(len(files) / _SMALL_JOB_SHARDS), 16), SHARD_ROWS)
    shards = reserve_shards(features, math.ceil(len(files) / filled))
    numbers, places = np.divmod(np.arange(len(files)), filled)
    files = files.assign(row=(shards.start + numbers) * SHARD_ROWS + places)
    known = None
    if hashes is not None and len(hashes):
        known = features.scratch("known", shards.start).once(lambda: {"hashes": np.sort(_as_bytes(hashes))})
    work = Extraction(features, model, job.settings.features, decode_seconds(), known)
    if embeddings:
        rows = files["vector_row"][files["vector"] != ""].to_numpy()
        staged = stage_vectors(job, embeddings, features.scratch("staged", shards.start), rows)
        work = GivenExtraction(**vars(work), staged=staged, has_pictures=embeddings.has_pictures)
        if not embeddings.has_pictures:
            copy_vectors(job, work, files)
            return shards
    members = dict(by_shard(files["row"].to_numpy()))

    def files_of(batch: list[int]) -> Files:
        return {shard: files.iloc[members[shard]].to_dict("records") for shard in batch}

    def task(batch: list[int]) -> Task:
        records = files_of(batch)
        return Task(partial(work, records), sum(map(len, records.values())))

    containers = {shard: files["container"].iat[members[shard][-1]] for shard in shards}
    left = extract_on_gpus(job, work, list(_batches(containers)), files_of, meanwhile)
    job.cluster.run_bag("extract", map(task, left), meanwhile)
    return shards


def _as_bytes(hashes: pd.Series) -> np.ndarray:
    return np.concatenate([hashes[at : at + 65_536].to_numpy("S32") for at in range(0, len(hashes), 65_536)])


def _batches(containers: dict[int, str]) -> Iterator[list[int]]:
    """A shard to a task, but for the shards of a compressed tar, which can be read from its start alone."""
    for container, members in groupby(containers, containers.__getitem__):
        shards = list(members)
        step = math.ceil(len(shards) / PASSES) if container and is_sequential(container) else 1
        yield from (shards[start : start + step] for start in range(0, len(shards), step))
