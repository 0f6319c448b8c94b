"""A study's plots, as PNG files. Bars and bands reach two standard deviations each way, as in the papers."""

import io
import textwrap
from collections import defaultdict

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from distcat.papers.match_graph import draw_match_graph
from distcat.papers.plan import Measure, Point
from distcat.papers.summary import TITLES, Results, shown

_MOST_LINES = 10  # Beyond this the colours repeat, and each point gets a row of its own instead.
_MOST_INCHES = 200


def draw(results: Results) -> dict[str, bytes]:
    """Each file's content, by what follows the study's name."""
    painters = {".png": _measures, "-retrieval.png": _retrieval, "-graph.png": _graph}
    files = {}
    with mpl.rc_context({"text.parse_math": False, "font.size": 9, "axes.grid": True, "grid.alpha": 0.3}):
        for ending in [".png", *(f"-{name}.png" for name in results.plan.header.plots)]:
            figure = Figure(layout="constrained")
            figure.suptitle(results.plan.header.title or results.plan.name, wrap=True)
            painters[ending](figure, results)
            figure.savefig(buffer := io.BytesIO(), format="png", dpi=100, metadata={"Software": None})
            files[ending] = buffer.getvalue()
    return files


def _caption(point: Point, without: str | None = None) -> str:
    named = (
        f"{key} = {shown(value)}" if isinstance(value, int | float) else shown(value)
        for key, value in point.label.items()
        if key != without
    )
    return textwrap.shorten(", ".join(named), 80)


def _measures(figure: Figure, results: Results) -> None:
    """Lines along the grid's first axis of numbers. Without one, a row for each point."""
    points, measures = results.points, results.plan.header.measures
    numeric = (key for key in points[0].label if all(type(point.label[key]) in (int, float) for point in points))
    along = next((key for key in numeric if len({point.label[key] for point in points}) > 1), None)
    lines = defaultdict(list)
    for number, point in enumerate(points):
        lines[_caption(point, along)].append(number)
    if along and len(lines) <= _MOST_LINES:
        figure.set_size_inches(1 + 3.6 * len(measures), 3.6)
        for axes, measure in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
            _lines(axes, results, measure, along, lines)
        if len(lines) > 1:
            figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    else:
        figure.set_size_inches(3 + 2.6 * len(measures), min(1.5 + 0.25 * len(points), _MOST_INCHES))
        for axes, measure in zip(
            figure.subplots(1, len(measures), sharey=True, squeeze=False)[0], measures, strict=True
        ):
            _rows(axes, results, measure)
        figure.axes[0].set_yticks(range(len(points)), [_caption(point) for point in points])
        figure.axes[0].invert_yaxis()


def _lines(axes: Axes, results: Results, measure: Measure, along: str, lines: dict[str, list[int]]) -> None:
    places, spread = np.array([point.label[along] for point in results.points]), results.spread(measure).fillna(0)
    for caption, numbers in lines.items():
        order = sorted(numbers, key=places.__getitem__)
        mean, std = spread.iloc[order].to_numpy().T
        axes.errorbar(places[order], mean, 2 * std, marker="o", markersize=4, capsize=3, label=caption)
    if places.max() >= 10 * places.min() > 0:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(np.unique(places), [f"{place:g}" for place in np.unique(places)])
    axes.set(xlabel=along, ylabel=TITLES[measure])


def _rows(axes: Axes, results: Results, measure: Measure) -> None:
    mean, std = results.spread(measure).fillna(0).to_numpy().T
    axes.errorbar(mean, range(len(mean)), xerr=2 * std, fmt="o", markersize=4, capsize=3, label="measured")
    marks = defaultdict(list)
    for number, entries in enumerate(results.published):
        for entry in entries:
            if measure in entry.figures:
                marks[entry.set].append((entry.figures[measure], number))
    for name, places in marks.items():
        axes.plot(*zip(*places, strict=True), "x", label=f"published, {name}")
    if marks:
        axes.legend(fontsize="small")
    axes.set_xlabel(TITLES[measure])


def _retrieval(figure: Figure, results: Results) -> None:
    figure.set_size_inches(5.5, 3.6)
    axes = figure.subplots()
    for point, (_, curves) in zip(results.points, results.curves().groupby("point"), strict=True):
        spread = curves.groupby("candidates")["share"].agg(["mean", "std"]).fillna(0)
        mean, std = spread.to_numpy().T
        axes.plot(spread.index, mean, label=_caption(point) or "measured")
        axes.fill_between(spread.index, mean - 2 * std, np.minimum(mean + 2 * std, 1), alpha=0.2)
    axes.set(xlabel="Best candidates", ylabel="Share of images with one of their class among them")
    axes.legend()


def _graph(figure: Figure, results: Results) -> None:
    figure.set_size_inches(8, 8)
    draw_match_graph(figure.subplots(), results.outcomes[0])
