"""A study file, and the grid points that it spans."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, ValidationError

from distcat.errors import UsageError
from distcat.presets import beside, dotted, explained, known_setting, read_toml, resolve
from distcat.settings import Section, Settings
from distcat.storage.urls import absolute

MAX_TRIALS = 10_000  # grid points times repeats

Measure = Literal["accuracy", "nmi", "ari", "sivic", "conditional_entropy", "first_match", "categories", "features"]
Changes = dict[str, Any]  # Dotted names of settings, or of a draw's sizes, and their values.

_SHARES = ("accuracy", "nmi", "ari", "sivic", "first_match")
_DRAW_KEYS = ("classes", "per_class")


def _words(value: object) -> object:
    listed = value.replace(",", " ").split() if isinstance(value, str) else value
    return [str(word).strip().lower() for word in listed] if isinstance(listed, list) else listed


def _no_switch(value: object) -> object:
    return str(value) if isinstance(value, bool) else value


Count = Annotated[int, Field(ge=1), BeforeValidator(_no_switch)]


class Header(Section):
    """What a study file holds beside settings."""

    title: str = ""
    about: str = ""
    images: str | None = None
    backgrounds: str | None = None
    preset: str | None = None
    repeats: Count = 1
    measures: Annotated[tuple[Measure, ...], BeforeValidator(_words), Field(min_length=1)] = ("accuracy", "nmi", "ari")
    plots: Annotated[tuple[Literal["retrieval", "graph"], ...], BeforeValidator(_words)] = ()
    grid: dict[str, Any] = Field(default_factory=dict)
    cases: Annotated[tuple[dict[str, Any], ...], Field(min_length=1)] = ({},)
    published: tuple[dict[str, Any], ...] = ()


class Draw(Section):
    """How many classes are drawn, and how many images from each. None is all of them."""

    classes: Annotated[Count, Field(ge=2)] | None = None
    per_class: Count | None = None


class Published(Section):
    """A paper's figures on one data set, for the grid points that have the settings in `where`."""

    set: str
    figures: dict[Measure, float]
    where: Changes


@dataclass(frozen=True)
class Point:
    """`label` holds what tells it from the other points. With `k_is_classes`, the draw decides `settings.cut.k`."""

    label: dict[str, Any]
    settings: Settings
    draw: Draw
    k_is_classes: bool

    def has(self, changes: Changes) -> bool:
        if changes.get("cut.k") == "classes":
            return self.k_is_classes and self.has(changes | {"cut.k": "auto"})
        try:
            settings, draw = _resolved(None, self.draw.model_dump() | changes, self.settings.model_dump())
        except UsageError:  # The changes cannot be had together with this point's other settings.
            return False
        return (settings, draw) == (self.settings, self.draw)

    def settings_for(self, classes: int, repeat: int) -> Settings:
        cut = self.settings.cut.model_copy(update={"k": classes} if self.k_is_classes else {})
        return self.settings.model_copy(update={"cut": cut, "seed": (self.settings.seed + repeat) % 2**32})


@dataclass(frozen=True)
class Plan:
    name: str  # The study file's, without its suffix.
    header: Header
    images: str
    backgrounds: str | None
    points: list[Point]
    published: list[Published]


def read_plan(file: str | Path, options: Mapping[str, Any], changes: Mapping[str, Any]) -> Plan:
    """`options` replace entries of the header. `changes` set a value at every point, or give an axis its values."""
    content = read_toml(file)
    own = {name: content.pop(name) for name in Header.model_fields if name in content}
    given = {name: value for name, value in options.items() if value is not None}
    given |= {name: absolute(given[name]) for name in given.keys() & {"images", "backgrounds"}}
    try:
        header = Header.model_validate(own | given)
        resolve(header.preset)  # An unknown preset is no grid point's fault.
        base = _changes(content)
        points = _points(header, base, _changes(changes))
        published = [_published(entry, header.preset, base) for entry in header.published]
    except ValidationError as error:
        raise UsageError(f"In {file}, {explained(error)}") from None

    def folder(name: str) -> str | None:
        if name in given:
            return given[name]
        written = getattr(header, name)
        if written and (unset := [found for found in re.findall(r"\$\{?(\w+)", written) if found not in os.environ]):
            raise UsageError(f"{file} has its {name} in {written}, but {unset[0]} is not set. Give --{name} FOLDER.")
        return written and beside(file, os.path.expandvars(written))

    if not (images := folder("images")):
        raise UsageError(f"{file} names no images. Give --images FOLDER, with a subfolder for each class.")
    return Plan(Path(file).stem, header, images, folder("backgrounds"), points, published)


def _changes(table: Mapping[str, Any]) -> Changes:
    return {known_setting(key, *_DRAW_KEYS): value for key, value in dotted(table)}


def _points(header: Header, base: Changes, changes: Changes) -> list[Point]:
    axes = _changes(header.grid)
    for key in [key for key, value in changes.items() if key in axes or _is_several(key, value)]:
        axes[key] = changes.pop(key)
    for key, values in axes.items():
        axes[key] = values.split(",") if isinstance(values, str) else values if isinstance(values, list) else [values]
        if not axes[key]:
            raise UsageError(f"The grid gives {key} no values. List some, or take it out.")
    if (trials := len(header.cases) * math.prod(map(len, axes.values())) * header.repeats) > MAX_TRIALS:
        raise UsageError(
            f"The grid and its repeats make {trials:,} trials, and the limit is {MAX_TRIALS:,}. "
            "Take out values, lower --repeats, or split the study."
        )
    points = []
    for name, case in _named(header.cases).items():
        if both := case.keys() & {*axes, *changes}:
            other = "the grid" if min(both) in axes else "--set"
            raise UsageError(f"{min(both)} is set by both {other} and the case {name!r}. Take it out of one.")
        for values in product(*axes.values()):
            varied = dict(zip(axes, values, strict=True))
            points.append(_point(header.preset, base | case | varied | changes, name, varied))
    return points


def _is_several(key: str, value: object) -> bool:
    """One value of the detectors is a list too, and a model's folder may have a comma in its name."""
    listed = isinstance(value, list) or (isinstance(value, str) and "," in value)
    return listed and key not in ("features.detectors", "features.model")


def _named(cases: tuple[dict[str, Any], ...]) -> dict[str, Changes]:
    named: dict[str, Changes] = {}
    for table in cases:
        entries = {key.lower(): value for key, value in table.items()}
        name = " ".join(str(entries.pop("name", "")).split())
        case = _changes(entries)
        if (name := name or described(case)) in named:
            raise UsageError(f"Two cases are named {name!r}. Give each a name of its own.")
        if name.startswith(("=", "+", "-", "@")):
            raise UsageError(f"A spreadsheet would run the case name {name!r} as a formula. Start it with a letter.")
        named[name] = case
    return named


def described(changes: Changes) -> str:
    return ", ".join(f"{key} = {value}" for key, value in changes.items())


def _point(preset: str | None, changes: Changes, case: str, varied: Changes) -> Point:
    by_draw = str(changes.get("cut.k", "classes")).strip().lower() == "classes" and "cut.granularity" not in changes
    try:
        settings, draw = _resolved(preset, changes | ({"cut.k": "auto"} if by_draw else {}))
    except UsageError as error:
        where = ", ".join(filter(None, [case, described(varied)]))
        raise UsageError(f"At the grid point {where}: {error}") if where else error from None
    by_draw = by_draw and not settings.cut.finds_own_k
    values = dict(dotted(settings.model_dump())) | draw.model_dump() | ({"cut.k": "classes"} if by_draw else {})
    values["features.detectors"] = "+".join(settings.features.detectors)
    return Point(({"case": case} if case else {}) | {key: values[key] for key in varied}, settings, draw, by_draw)


def _resolved(preset: str | None, changes: Changes, earlier: Changes | None = None) -> tuple[Settings, Draw]:
    sizes = {key: None if str(changes.get(key)).strip().lower() == "all" else changes.get(key) for key in _DRAW_KEYS}
    try:
        draw = Draw.model_validate(sizes)
    except ValidationError as error:
        raise UsageError(explained(error)) from None
    return resolve(preset, {key: value for key, value in changes.items() if key not in sizes}, earlier=earlier), draw


def _published(table: dict[str, Any], preset: str | None, base: Changes) -> Published:
    entries = {key.lower(): value for key, value in dotted(table)}
    figures = {name: entries.pop(name) for name in get_args(Measure) if name in entries}
    entry = Published(set=entries.pop("set", "published"), figures=figures, where=_changes(entries))
    for name, value in entry.figures.items():
        if name in _SHARES and value > 1:
            raise UsageError(f"The published {name} of {value:g} is above 1. Write a percentage as {value / 100:g}.")
    _point(preset, base | entry.where, f"of the figures published for {entry.set}", {})
    return entry
