"""A trial is one repeat of one grid point: the pipeline's stages on a draw, scored against its classes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from distcat.methods.graph import ranked
from distcat.methods.metrics import agreement, retrieval_curve
from distcat.results.result import assigned
from distcat.settings import Settings
from distcat.stages.cut import check_cut, cut
from distcat.stages.dedupe import dedupe
from distcat.stages.graph import build_graph
from distcat.stages.job import Job, Selection
from distcat.storage.outputs import Output
from distcat.study.draws import Classes, drawn, fitted
from distcat.study.plan import Plan, Point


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
    images: Selection  # that the trial's graph and cut are stored under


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


def run_trial(job: Job, features: Output, files: pd.DataFrame, trial: Trial) -> Outcome:
    groups = dedupe(job, features, files[files["path"].isin(trial.classes.index)])
    graph = build_graph(job, groups.images)
    categories = cut(job, graph)

    table = assigned(job.settings, groups, graph, categories)
    table["class"] = pd.factorize(table["path"].map(trial.classes))[0]
    nodes = table[table["node"] >= 0].sort_values("duplicate_of", kind="stable").drop_duplicates("node")
    best_first = np.argsort(-ranked(graph.matches, job.settings.cut), axis=1, kind="stable")
    neighbours = np.take_along_axis(graph.matches.neighbours, best_first, axis=1)
    curve = np.zeros(neighbours.shape[1])
    if len(nodes):
        curve = retrieval_curve(neighbours, nodes.sort_values("node")["class"].to_numpy())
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
    return Outcome(trial, row, curve, groups.images)
