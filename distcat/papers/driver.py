"""Running a study: every check first, then the trials on one cluster, then the tables and plots."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from textwrap import shorten
from uuid import uuid4

import pandas as pd

from distcat.cluster.driving import driving
from distcat.cluster.job import Job, healing
from distcat.cluster.preflight import Needs
from distcat.cluster.tasks import Cluster
from distcat.errors import Cancelled, UsageError
from distcat.features.backbones import prepare
from distcat.methods.codebook import import_learners
from distcat.papers import randomise
from distcat.papers.draws import find_classes
from distcat.papers.plan import Plan, described
from distcat.papers.summary import Results, Study
from distcat.papers.trials import Outcome, Trial, make_trials, run_trial
from distcat.progress import Progress
from distcat.results.migration import opened
from distcat.stages.extract import extract, feature_table, store_model
from distcat.stages.scan import probes, scan
from distcat.storage.folder import Folder
from distcat.storage.manifest import read_manifest, write_manifest
from distcat.storage.snapshot import check_usable, mark_study, read_snapshot
from distcat.storage.tables import Store


def drive_study(plan: Plan, folder: Folder, cluster: Cluster, progress: Progress) -> Study:
    """It may be stopped anywhere and called again: the stages skip what the folder holds already."""
    check_usable(folder)
    if read_snapshot(folder):
        raise UsageError(f"{folder} holds a run, and a study would change its list of files. Give -o a new folder.")
    for settings in {point.settings.features: point.settings for point in plan.points}.values():
        if not feature_table(Store(folder), settings, "model").has():
            prepare(settings.features)
    if not (can_plot := bool(find_spec("matplotlib"))):
        progress.note("Plots need matplotlib, from distcat's `papers` extra. This study will write its tables only.")
    job = Job(Store(folder), plan.points[0].settings, cluster, progress)
    try:
        with driving(folder, uuid4().hex, "study", cluster, progress) as lease:
            with progress.stage("scan"):
                listing = scan(job, [plan.images], read_manifest(opened(folder)[0].folder))
                classes = find_classes(listing, plan.images)
                trials = make_trials(plan, classes)
                lease.acquire()
                mark_study(folder)
                write_manifest(folder, listing)
            progress.note(f"{len(classes):,} classes: {shorten(', '.join(classes), 200)}")
            if left_out := len(listing) - sum(map(len, classes.values())):
                progress.note(f"Left out {left_out:,} files that are hidden, not named as images, or in no class.")
            if plan.backgrounds:
                listing, trials = _randomised(job, listing, trials, plan.backgrounds)
            outcomes = _run(job, listing, trials)
            results = Results(plan, outcomes)
            with progress.stage("publish"):
                written = results.tables()
                if can_plot:
                    from distcat.papers import plots

                    written |= healing(progress, partial(plots.draw, results))
                written[".md"] = results.page([plan.name + name for name in written if name.endswith(".png")])
                for ending, data in written.items():
                    folder.write(plan.name + ending, data)
    except Cancelled:
        raise Cancelled("Cancelled. The same `distcat study` command resumes.") from None
    return Study(results.table, results.summary(), [f"{folder}/{plan.name}{ending}" for ending in written])


def _randomised(job: Job, listing: pd.DataFrame, trials: list[Trial], source: str) -> tuple[pd.DataFrame, list[Trial]]:
    job.cluster.require(Needs(job.store.folder))
    paths = randomise.randomise(job, listing, _needed(trials), source)
    trials = [replace(trial, classes=trial.classes.rename(paths)) for trial in trials]
    return scan(job, [randomise.location(job.store.folder)], None), trials


def _needed(trials: list[Trial]) -> set[str]:
    return {path for trial in trials for path in trial.classes.index.tolist()}


def _run(job: Job, listing: pd.DataFrame, trials: list[Trial]) -> list[Outcome]:
    job.cluster.require(Needs(job.store.folder, probes(listing[listing["path"].isin(_needed(trials))])))
    alike = defaultdict(list)
    for trial in trials:
        alike[trial.settings.features].append(trial)
    for group in alike.values():
        healing(job.progress, partial(store_model, job.store, group[0].settings))
    outcomes: list[Outcome] = []

    def run(group: list[Trial]) -> list[Outcome]:
        drawn = listing[listing["path"].isin(_needed(group))]
        extracted, files = extract(replace(job, settings=group[0].settings), drawn, import_learners)
        found = []
        for count, trial in enumerate(group, len(outcomes) + 1):
            told = described(trial.point.label | {"repeat": trial.repeat})
            job.progress.note(f"Trial {count:,} of {len(trials):,}: {told}")
            found.append(run_trial(replace(job, settings=trial.settings), extracted.features, files, trial))
        return found

    for group in alike.values():
        outcomes += healing(job.progress, partial(run, group))
    return outcomes
