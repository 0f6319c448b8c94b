"""Presets, job files and single changes, laid over one another to give the settings."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from distcat.errors import UsageError
from distcat.settings import Settings
from distcat.sources.exclusions import stored_pattern
from distcat.storage.urls import absolute, scheme

_CLASSIC = {
    "features.kind": "keypoints",
    "features.side": 320,
    "features.max_features": 500,
    "codebook.words": 2000,
    "codebook.max_sample": 100_000,
    "encode.weighting": "l2",
    "match.score": "algorithm1",
    "match.iterations": 100,
    "match.matches": 5,
    "match.tolerance": 0.05,
    "match.inliers": 32,
}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "fast": {"features.side": 126, "features.position_grid": 7, "features.max_features": 48, "features.dimensions": 64},
    "best": {"features.kind": "dinov2_siglip"},
    "classic": _CLASSIC,
    "paper": {
        **_CLASSIC,
        "features.detectors": "hessian_affine",
        "features.descriptor": "sift",
        "dedupe.copies": "exact",
        "codebook.method": "som",
        "codebook.words": 10_000,
        "shortlist.size": 100,
        "match.matches": 5,
        "match.inliers": 4,
        "cut.method": "ncut",
    },
}

_SHORT = {
    "k": "cut.k",
    "granularity": "cut.granularity",
    "model": "features.model",
    "text_model": "features.text_model",
}
_MODELS = ("features.model", "features.text_model")
_JOB_KEYS = ("sources", "exclude", "include_clutter", "output", "preset", "workers", "scheduler", "device")


@dataclass(frozen=True)
class JobFile:
    """What a job file may hold beside settings, and its settings under dotted names."""

    sources: list[str] = field(default_factory=list)
    exclude: list[str] | None = None
    include_clutter: bool | None = None
    output: str | None = None
    preset: str | None = None
    workers: int | None = None
    scheduler: str | None = None
    device: str | None = None
    changes: dict[str, Any] = field(default_factory=dict)


def resolve(preset: str | None, *changes: Mapping[str, Any], earlier: Mapping[str, Any] | None = None) -> Settings:
    """Start from the preset if one is named, else from the earlier settings, and apply each set of changes in turn."""
    name = (preset or "default").strip().lower()
    if name not in PRESETS:
        raise UsageError(f"There is no preset {preset!r}. Choose from {', '.join(PRESETS)}.")
    values = dict(dotted(earlier)) if earlier and not preset else dict(PRESETS[name])
    for layer in changes:
        given = {known_setting(key): value for key, value in dotted(layer)}
        # Each way of choosing the number of categories takes the place of an earlier one.
        if given.keys() & {"cut.k", "cut.granularity"}:
            values |= {"cut.k": "auto", "cut.granularity": "normal"}
        values |= {key: _tidied(key, value) for key, value in given.items()}
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, setting = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[setting] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        raise UsageError(explained(error)) from None


def dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def parse_assignments(assignments: list[str]) -> dict[str, str]:
    """KEY=VALUE strings, as `--set` takes them."""
    for assignment in assignments:
        if "=" not in assignment:
            raise UsageError(f"--set takes KEY=VALUE, such as --set shortlist.size=100, not {assignment!r}.")
    return dict(assignment.split("=", 1) for assignment in assignments)


def read_toml(path: str | Path) -> dict[str, Any]:
    """The file's content, with its top-level keys in lower case."""
    try:
        content = tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the job file {path}: {error.strerror}. Check its path.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Save it as UTF-8, quote its text, and write paths with / for \\."
        ) from None
    return {key.lower(): value for key, value in content.items()}


def read_job_file(path: str | Path) -> JobFile:
    """Relative paths in it start from the file's own folder."""
    content = read_toml(path)
    names = {key: key.replace("-", "_") for key in content}
    own = {name: content.pop(key) for key, name in names.items() if name in _JOB_KEYS}
    own |= {name: [own[name]] for name in ("sources", "exclude") if isinstance(own.get(name), str)}
    try:
        job = TypeAdapter(JobFile).validate_python(own)
    except ValidationError as error:
        raise UsageError(f"In {path}, {explained(error)}") from None
    changes = {known_setting(key): value for key, value in dotted(content)}
    for name in _MODELS:
        if Path(model := beside(path, str(changes.get(name)))).is_dir():
            changes[name] = model
    sources, output = [beside(path, source) for source in job.sources], job.output and beside(path, job.output)
    exclude = job.exclude and [stored_pattern(pattern, beside(path, ".")) for pattern in job.exclude]
    return replace(job, sources=sources, exclude=exclude, output=output, changes=changes)


def beside(file: str | Path, location: str) -> str:
    """A location as written in a file."""
    return location if scheme(location) else absolute(Path(file).expanduser().parent / Path(location).expanduser())


def setting_names() -> list[str]:
    return [name for name, _ in dotted(Settings().model_dump())]


def known_setting(key: str, *others: str) -> str:
    """The setting's own name. `others` are names that the caller takes beside the settings."""
    name = key.strip().lower().replace("-", "_")
    name, names = _SHORT.get(name, name), [*setting_names(), *others]
    if name in names:
        return name
    if name.rpartition(".")[2] in ("exclude", "include_clutter"):
        raise UsageError(
            f"There is no setting {key.strip()!r}. Give --exclude or --include-clutter, "
            "or put it above the first [section] of a job file."
        )
    close = [known for known in names if known.endswith(f".{name.rpartition('.')[2]}")]
    close = close or difflib.get_close_matches(name, [*names, *_JOB_KEYS], n=1)
    remedy = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(names)}."
    raise UsageError(f"There is no setting {key.strip()!r}. {remedy}")


def model_name(given: object) -> str:
    """A folder's whole path, or a name on the hub."""
    name = str(given).strip()
    return absolute(name) if Path(name).expanduser().is_dir() else name


def _tidied(key: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_tidied(key, item) for item in value]
    if key in _MODELS:
        return model_name(value)
    if isinstance(value, bool) and not isinstance(dict(dotted(Settings().model_dump()))[key], bool):
        return str(value)  # Or it would pass for 0 or 1.
    if isinstance(value, str):
        return re.sub(r"(?<=[a-z]{2})-(?=[a-z])", "_", value.strip().lower())
    return value


def explained(error: ValidationError) -> str:
    found: dict[str, list[str]] = {}
    for problem in error.errors():
        where = ".".join(str(part) for part in problem["loc"][:2]) or "settings"
        if problem["type"] != "value_error":
            where += f" = {problem['input']!r}"
        found.setdefault(where, []).append(problem["msg"].removeprefix("Value error, ").replace("Input should", "must"))
    return "; ".join(f"{where}: {' or '.join(messages)}" for where, messages in found.items()) + "."
