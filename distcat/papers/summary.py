"""A study's results as a tidy table, and as a Markdown page of means beside the published figures."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

import pandas as pd

from distcat.papers.plan import Measure, Plan, Point, Published
from distcat.papers.trials import Outcome
from distcat.storage.urls import redact

TITLES: dict[Measure, str] = {
    "accuracy": "Accuracy",
    "nmi": "NMI",
    "ari": "ARI",
    "sivic": "Sivic's measure",
    "conditional_entropy": "Conditional entropy (bits)",
    "first_match": "First match right",
    "categories": "Categories",
    "features": "Features an image",
}


@dataclass(frozen=True)
class Study:
    """A finished study: a row for each trial, the means as a Markdown table, and the files that it wrote."""

    table: pd.DataFrame = field(repr=False)
    summary: str = field(repr=False)
    files: list[str]


@dataclass(frozen=True)
class Results:
    plan: Plan
    outcomes: list[Outcome]

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = pd.DataFrame([outcome.row for outcome in self.outcomes])
        return rows.sort_values(["point", "repeat"], ignore_index=True)

    @cached_property
    def points(self) -> list[Point]:
        numbered = {outcome.trial.number: outcome.trial.point for outcome in self.outcomes}
        return [numbered[number] for number in range(len(numbered))]

    @cached_property
    def published(self) -> list[list[Published]]:
        """For each point: the figures for the set that the images' folder is named after, or else for every set."""
        name = _plain(PurePosixPath(redact(self.plan.images)).name)
        entries = [entry for entry in self.plan.published if _plain(entry.set) == name] or self.plan.published
        return [[entry for entry in entries if point.has(entry.where)] for point in self.points]

    def spread(self, measure: Measure) -> pd.DataFrame:
        """Each point's `mean`, and its sample standard deviation `std`, which is NaN for one repeat."""
        return self.table.groupby("point")[measure].agg(["mean", "std"])

    def curves(self) -> pd.DataFrame:
        """`share` of the images have one of their own class among their first `candidates`."""
        return pd.concat(
            pd.DataFrame(
                {"point": outcome.trial.number, **outcome.trial.point.label, "repeat": outcome.trial.repeat}
                | {"candidates": range(1, len(outcome.curve) + 1), "share": outcome.curve}
            )
            for outcome in self.outcomes
        )

    def tables(self) -> dict[str, bytes]:
        """Each file's content, by what follows the study's name."""
        tables = {".csv": self.table} | (
            {"-retrieval.csv": self.curves()} if "retrieval" in self.plan.header.plots else {}
        )
        return {ending: table.to_csv(index=False, float_format="%.6g").encode() for ending, table in tables.items()}

    def summary(self) -> str:
        columns = {key: [shown(point.label[key]) for point in self.points] for key in self.points[0].label}
        columns["Images"] = [f"{count:,.0f}" for count in self.table.groupby("point")["images"].mean()]
        for measure in self.plan.header.measures:
            columns[TITLES[measure]] = [
                _figure(measure, mean) + ("" if pd.isna(std) else f" ± {_figure(measure, std)}")
                for mean, std in self.spread(measure).to_numpy()
            ]
        if any(self.published):
            columns["Published"] = ["; ".join(map(_cited, entries)) for entries in self.published]
        rows = [list(columns), ["---"] * len(columns), *zip(*columns.values(), strict=True)]
        return "\n".join(f"| {' | '.join(map(_as_text, row))} |" for row in rows)

    def page(self, pictures: list[str]) -> bytes:
        header, repeats = self.plan.header, self.plan.header.repeats
        counted = f"Means ± one standard deviation over {repeats} repeats" if repeats > 1 else "One repeat"
        folders = [
            PurePosixPath(redact(folder).partition("?")[0]).name
            for folder in (self.plan.images, self.plan.backgrounds)
            if folder
        ]
        parts = [f"# {_as_text(header.title or self.plan.name)}", _as_text(header.about)]
        parts += [_as_text(f"{counted}, on {', randomised onto '.join(folders)}."), self.summary()]
        if failed := self.table["failed"].max():
            parts.append(f"Up to {failed:,} of a trial's images could not be read. They count as wrongly placed.")
        parts += [f"![Plot]({quote(name, errors='surrogateescape')})" for name in pictures]
        return "\n\n".join(filter(None, parts)).encode(errors="backslashreplace") + b"\n"


def shown(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else "all" if value is None else str(value)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _figure(measure: Measure, value: float) -> str:
    return f"{value:,.0f}" if measure in ("categories", "features") else f"{value:.3f}"


def _cited(entry: Published) -> str:
    figures = (f"{TITLES[measure]} {_figure(measure, value)}" for measure, value in entry.figures.items())
    return f"{entry.set}: {', '.join(figures)}"


def _as_text(text: str) -> str:
    return re.sub(r"[\\|<\[`*]", r"\\\g<0>", " ".join(text.split()))
