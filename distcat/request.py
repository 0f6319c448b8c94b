"""What a caller asks for, checked against the run that is already there."""

import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from distcat.errors import UsageError
from distcat.features.backbones import backbone_of, given_vectors
from distcat.presets import dotted, known_setting, resolve
from distcat.settings import Settings
from distcat.sources.embeddings import Embeddings, vector_length
from distcat.sources.embeddings_table import as_parquet
from distcat.sources.exclusions import Exclusions, stored_pattern
from distcat.storage.folder import Folder
from distcat.storage.images import content_hash
from distcat.storage.snapshot import Snapshot, check_usable, is_study, mark, read_snapshot, require_snapshot
from distcat.storage.tables import TABLES
from distcat.storage.urls import PublicNames, absolute, has_secret

DEVICES = ("auto", "cpu", "cuda")
REPLACING = (
    "If a source has moved, is empty or is gone for good, name all the present ones and give --replace-sources: "
    "to `distcat add` to keep the categories, or to `distcat run` to sort the archive again."
)


@dataclass(frozen=True)
class Request:
    """All that the driver needs. `sources` may hold secrets, and so is never stored; `snapshot` holds none."""

    folder: Folder
    sources: list[str] = field(repr=False)
    snapshot: Snapshot
    job: str = field(default_factory=lambda: uuid.uuid4().hex)
    device: str = "auto"  # Like the number of workers, it is this job's alone: no key reads it, and no run keeps it.
    names_precision: bool = False  # Or else the job may choose one that suits its devices.

    def on(self, device: str | None) -> "Request":
        name = str(device or "auto").strip().lower()
        if (name := "cuda" if name == "gpu" else name) not in DEVICES:
            raise UsageError(
                f"There is no device {device!r}. Choose from {', '.join(DEVICES)}. "
                "CUDA_VISIBLE_DEVICES chooses among a machine's GPUs."
            )
        return replace(self, device=name)

    @property
    def settings(self) -> Settings:
        return Settings.model_validate(self.snapshot.settings)

    @property
    def exclusions(self) -> Exclusions:
        return Exclusions(self.snapshot.exclude, self.snapshot.include_clutter)

    @property
    def embeddings(self) -> Embeddings | None:
        if not (name := self.snapshot.embeddings):
            return None
        return Embeddings(_file_of(self.folder, name), self.settings.features.embedding_length or 0, bool(self.sources))

    def over(self, stored: Snapshot | None, versions: dict[str, str]) -> Snapshot:
        """What was asked for, with the result that the run has now that the job holds it."""
        fields = ("sources", "settings", "added", "redacted", "exclude", "include_clutter", "adding", "afresh")
        asked = {name: getattr(self.snapshot, name) for name in fields}
        return replace(stored or self.snapshot, versions=versions, embeddings=self.snapshot.embeddings, **asked)


def request_run(
    folder: Folder,
    sources: Sequence[str],
    preset: str | None,
    *changes: Mapping[str, Any],
    replace_sources: bool = False,
    afresh: bool = False,
    exclude: Sequence[str] | None = None,
    include_clutter: bool | None = None,
    embeddings: Any = None,
) -> Request:
    """`exclude` and `include_clutter` replace what the run remembers, unless they are None."""
    snapshot, given = read_snapshot(folder), _by_stored_name(sources, replace_sources)
    check_usable(folder)
    if is_study(folder):
        raise UsageError(f"{folder} holds a study. Resume it by its `distcat study` command, or give -o a new folder.")
    remembered = snapshot.embeddings if snapshot and not preset else ""
    vectors = remembered if embeddings is None else _kept(folder, embeddings)
    if vectors and not (snapshot and snapshot.adding and embeddings is None):
        changes = given_vectors(vector_length(_file_of(folder, vectors))), *changes
    resolved = resolve(preset, *changes, earlier=snapshot.settings if snapshot else None)
    if backbone_of(resolved.features).is_given != bool(vectors):
        raise UsageError("A run has either --embeddings or a backbone. Give --embeddings, or --preset, and no kind.")
    if snapshot and not (vectors or given or snapshot.sources):
        raise UsageError(f"{folder} has embeddings and no images. Give --embeddings again, or leave --preset out.")
    settings = resolved.model_dump(mode="json")
    names_precision = any(known_setting(key) == "features.precision" for own in changes for key, _ in dotted(own))
    if snapshot is None:
        if not (given or vectors):
            raise UsageError(f"{folder} holds no run to resume. Name the images: `distcat run SOURCE -o {folder}`.")
        new = Snapshot(list(given), settings, include_clutter=False, embeddings=vectors)
        return _request(folder, _leaving_out(new, exclude, include_clutter), given, names_precision)
    snapshot = _leaving_out(replace(snapshot, embeddings=vectors), exclude, include_clutter)
    if replace_sources:
        snapshot = _with_sources(snapshot, given)
    if given and not set(snapshot.sources) <= given.keys() <= {*snapshot.sources, *snapshot.added}:
        raise UsageError(
            f"{folder} holds a run of other sources ({', '.join(snapshot.sources) or 'embeddings alone'}). "
            f"Give -o a new folder, or bring more images into this run with `distcat add {folder} SOURCE`. "
            f"{REPLACING}"
        )
    adding = snapshot.adding and settings == snapshot.settings and not afresh
    snapshot = replace(snapshot, settings=settings, adding=adding, afresh=afresh or snapshot.afresh)
    return _request(folder, snapshot, given, names_precision)


def request_add(
    folder: Folder,
    sources: Sequence[str],
    *,
    replace_sources: bool = False,
    exclude: Sequence[str] = (),
    include_clutter: bool | None = None,
    embeddings: Any = None,
) -> Request:
    """`sources` and `exclude` join those that the run remembers, and may be empty."""
    snapshot, given = require_snapshot(folder), _by_stored_name(sources, replace_sources)
    if snapshot.result is None:
        raise UsageError(f"{folder} has no result to add to yet. Finish it first: `distcat run -o {folder}`.")
    settings = snapshot.result["settings"]
    is_given = backbone_of(Settings.model_validate(settings).features).is_given
    if embeddings is not None and not is_given:
        raise UsageError(f"{folder} was not sorted by embeddings. Leave --embeddings out, or give it to `distcat run`.")
    if given and not snapshot.sources:
        raise UsageError(f"{folder} has embeddings and no images. Name no source, and give --embeddings FILE.parquet.")
    vectors = snapshot.embeddings if embeddings is None else _kept(folder, embeddings)
    if is_given and not vectors:
        raise UsageError(f"{folder} was sorted by embeddings. Give --embeddings FILE.parquet.")
    snapshot = replace(snapshot, embeddings=vectors if is_given else "")
    snapshot = _leaving_out(snapshot, [*snapshot.exclude, *exclude], include_clutter)
    if replace_sources:
        snapshot = _with_sources(snapshot, given)
    added = [*snapshot.added, *(name for name in given if name not in snapshot.sources + snapshot.added)]
    return _request(folder, replace(snapshot, settings=settings, added=added, adding=True, afresh=False), given)


def _kept(folder: Folder, embeddings: Any) -> str:
    """What the snapshot calls the embeddings. Those in memory go into the run, where workers can read them."""
    if isinstance(embeddings, str | os.PathLike):
        if has_secret(location := absolute(embeddings)):
            raise UsageError("A run keeps no password or signature. Give --embeddings a URL without one, or a file.")
        return location
    data = as_parquet(embeddings)
    name = f"embeddings-{content_hash(data)}"
    mark(folder)
    folder.write(f"{TABLES}/{name}/given.parquet", data, durable=True)
    return name


def _file_of(folder: Folder, name: str) -> str:
    return name if "/" in name else f"{folder.url.rstrip('/')}/{TABLES}/{name}/given.parquet"


def _leaving_out(snapshot: Snapshot, exclude: Sequence[str] | None, include_clutter: bool | None) -> Snapshot:
    if exclude is not None:
        patterns = [stored_pattern(text) for text in exclude if text.strip()]
        snapshot = replace(snapshot, exclude=list(dict.fromkeys(patterns)))
    return snapshot if include_clutter is None else replace(snapshot, include_clutter=include_clutter)


def _with_sources(snapshot: Snapshot, given: dict[str, str]) -> Snapshot:
    return replace(snapshot, sources=list(given), added=[], redacted=[], adding=False)


def _by_stored_name(sources: Sequence[str], replace_sources: bool) -> dict[str, str]:
    if replace_sources and not sources:
        raise UsageError("--replace-sources needs every source that the run is to have. Name them.")
    if not all(map(str, sources)):
        raise UsageError("A source is an empty string. Give a folder, file, pattern or URL.")
    names = PublicNames()
    return {names(source): source for source in map(absolute, sources)}


def _request(folder: Folder, snapshot: Snapshot, given: dict[str, str], names_precision: bool = True) -> Request:
    if missing := [name for name in snapshot.redacted if name not in given]:
        raise UsageError(
            f"The run does not keep the password or signature in the URL of {missing[0]}. "
            "Name the sources again, with it and in the same order."
        )
    redacted = [name for name, source in given.items() if name != source]
    sources = [given.get(name, name) for name in snapshot.sources + snapshot.added]
    return Request(folder, sources, replace(snapshot, redacted=redacted), names_precision=names_precision)
