"""A trial is one repeat of one grid point: the pipeline's stages on a draw, scored against its classes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from distcat.cluster.graph import Archive
from distcat.cluster.job import Job
from distcat.methods.decisions import settle
from distcat.methods.graph import ranked
from distcat.methods.metrics import agreement, retrieval_curve
from distcat.papers.draws import Classes, drawn, fitted
from distcat.papers.plan import Plan, Point
from distcat.results.result import placed
from distcat.settings import Settings
from distcat.stages.assign import assign
from distcat.stages.codebook import codebook
from distcat.stages.cut import check_cut, cut
from distcat.stages.dedupe import dedupe
from distcat.stages.encode import encode
from distcat.stages.index import index
from distcat.stages.match import match
from distcat.stages.shortlist import shortlist
from distcat.storage.edges import Edges
from distcat.storage.images import Images
from distcat.storage.tables import Table


@dataclass(frozen=True)
class Trial:
    number: int  # of the point
    point: Point
    repeat: int
    settings: Settings
    classes: pd.Series  # of each drawn path


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    row: dict[str, Any]  # of the results table
    curve: np.ndarray  # as `retrieval_curve` gives it
    edges: Edges
    cut: Table


def make_trials(plan: Plan, classes: Classes) -> list[Trial]:
    """Every repeat of each point, checked. Points that a small folder makes equal are run once."""
    points: dict[tuple, Point] = {}
    for point in plan.points:
        draw = fitted(point.draw, classes)
        label = {key: getattr(draw, key, value) for key, value in point.label.items()}
        points.setdefault(tuple(label.items()), replace(point, label=label))
    draws: dict[tuple, pd.Series] = {}
    trials = []
    for repeat in range(plan.header.repeats):
        for number, point in enumerate(points.values()):
            settings = point.settings_for(fitted(point.draw, classes).classes or 0, repeat)
            if not any(key.startswith("match.") for key in point.label):
                settings = _without_idle_matching(settings)
            if (key := (point.draw, settings.seed)) not in draws:
                draws[key] = drawn(classes, *key)
            check_cut(settings, len(draws[key]), "drawn images")
            trials.append(Trial(number, point, repeat, settings, draws[key]))
    return trials


def _without_idle_matching(settings: Settings) -> Settings:
    """A method that works on vectors reads the graph only to guess k."""
    if settings.cut.on_graph or (settings.cut.k == "auto" and not settings.cut.finds_own_k):
        return settings
    return settings.model_copy(update={"match": settings.match.model_copy(update={"enabled": False})})


def run_trial(job: Job, features: Table, files: pd.DataFrame, trial: Trial) -> Outcome:
    files = dedupe(job, features, files[files["path"].isin(trial.classes.index)])
    images = Images.kept(features, files)
    encoding = encode(job, images, codebook(job, images))
    indexed = index(job, images, encoding)
    edges = match(job, shortlist(job, images, encoding, indexed))
    archive, matches = Archive(encoding, edges, indexed), edges.read()
    found = cut(job, archive)

    table = files.join(placed(files, settle(assign(job, files, archive, found, None, []), []))).sort_values("path")
    table["class"] = pd.factorize(table["path"].map(trial.classes))[0]
    kept = table[table["image"].isin(images.ids) & (table["duplicate_of"] == "")].sort_values("image")
    best_first = np.argsort(-ranked(matches, job.settings.cut), axis=1, kind="stable")
    neighbours = np.take_along_axis(matches.neighbours, best_first, axis=1)
    curve = retrieval_curve(neighbours, kept["class"].to_numpy()) if len(kept) else np.zeros(neighbours.shape[1])
    usable = table[table["status"] == "ok"]
    row = {
        "point": trial.number,
        **trial.point.label,
        "repeat": trial.repeat,
        "seed": job.settings.seed,
        "classes": trial.classes.nunique(),
        "images": len(table),
        "failed": len(table) - len(usable),
        "features": float(usable["count"].mean()),
        "categories": usable["category"].nunique(),
        **agreement(table["class"].to_numpy(), table["category"].to_numpy()),
        "first_match": float(curve[0]),
    }
    return Outcome(trial, row, curve, edges, found)
