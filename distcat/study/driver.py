"""Running a study: every check first, then the trials on one cluster, then the tables and plots."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from textwrap import shorten
from uuid import uuid4

import pandas as pd

from distcat.cluster.preflight import Needs
from distcat.cluster.tasks import Cluster
from distcat.errors import UsageError
from distcat.features.extractors import make_extractor
from distcat.methods.codebook import import_learners
from distcat.progress import Progress
from distcat.stages.extract import extract, store_model
from distcat.stages.job import Job, healing
from distcat.stages.scan import list_files, record_files
from distcat.storage.folder import Folder
from distcat.storage.lease import Cancelled, Lease
from distcat.storage.manifest import LostManifest, read_manifest
from distcat.storage.outputs import Store
from distcat.storage.record import check_usable, mark_study, read_record
from distcat.study import randomise
from distcat.study.draws import find_classes
from distcat.study.plan import Plan, described
from distcat.study.summary import Results, Study
from distcat.study.trials import Outcome, Trial, make_trials, run_trial


def drive_study(plan: Plan, folder: Folder, cluster: Cluster, progress: Progress) -> Study:
    """It may be stopped anywhere and called again: the stages skip what the folder holds already."""
    check_usable(folder)
    if read_record(folder):
        raise UsageError(f"{folder} holds a run, and a study would change its list of files. Give -o a new folder.")
    for features in dict.fromkeys(point.settings.features for point in plan.points):
        if features.kind == "keypoints":
            make_extractor(features, b"")
    if not (can_plot := bool(find_spec("matplotlib"))):
        progress.note("Plots need matplotlib, from distcat's `papers` extra. This study will write its tables only.")
    job = Job(Store(folder), plan.points[0].settings, cluster, progress)
    try:
        with Lease(folder, uuid4().hex, progress.report) as lease:
            progress.check = lease.check
            with progress.stage("scan"):
                listing = list_files(job, [plan.images])
                classes = find_classes(listing, plan.images)
                trials = make_trials(plan, classes)
                lease.acquire()
                mark_study(folder)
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
                    from distcat.study import plots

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
    return list_files(job, [randomise.location(job.store.folder)]), trials


def _needed(trials: list[Trial]) -> set[str]:
    return {path for trial in trials for path in trial.classes.index.tolist()}


def _run(job: Job, listing: pd.DataFrame, trials: list[Trial]) -> list[Outcome]:
    wanted = _needed(trials)
    with suppress(LostManifest):  # Files of earlier studies stay listed, and so keep their features.
        earlier = read_manifest(job.store.folder)
        wanted.update([] if earlier is None else earlier["path"][~earlier["removed"]])
    listing = listing[listing["path"].isin(wanted)]
    alike = defaultdict(list)
    for trial in trials:
        alike[trial.settings.features].append(trial)
    for features, group in alike.items():
        # Each kind of features has its own unread files to try again.
        manifest = record_files(replace(job, settings=group[0].settings), listing)
        healing(job.progress, partial(store_model, job.store, features))
    outcomes: list[Outcome] = []

    def run(group: list[Trial]) -> list[Outcome]:
        features, files = extract(replace(job, settings=group[0].settings), manifest, _needed(group), import_learners)
        found = []
        for count, trial in enumerate(group, len(outcomes) + 1):
            told = described(trial.point.label | {"repeat": trial.repeat})
            job.progress.note(f"Trial {count:,} of {len(trials):,}: {told}")
            found.append(run_trial(replace(job, settings=trial.settings), features, files, trial))
        return found

    for group in alike.values():
        outcomes += healing(job.progress, partial(run, group))
    return outcomes
