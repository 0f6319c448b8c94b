"""The whole process beside the baseline on the same cores, one worker beside two, starting, and estimates."""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.commands import (
    Cost,
    against_estimate,
    distcat,
    evaluated,
    labelled_table,
    measured,
    stage_seconds,
)
from benchmarks.data import disguise, labelled_files
from distcat.methods.metrics import agreement


def against_baseline(scratch: Path, name: str, presets: list[str]) -> None:
    """Each preset runs before the baseline and after it, so that a drift in the machine's speed evens out."""
    pairs = labelled_files(name)
    (images, labels), k = disguise(pairs, scratch), len({label for _, label in pairs})

    def sort(preset: str, run: Path) -> Cost:
        return distcat("run", images, "-o", run, "-k", k, "--preset", preset)

    before = {preset: sort(preset, scratch / f"{preset}-before").seconds for preset in presets}
    theirs = measured(sys.executable, "-m", "benchmarks.baseline", images, "-o", scratch / "baseline.csv", "-k", k)
    table = pd.read_csv(scratch / "baseline.csv").merge(pd.read_csv(labels), on="path")
    accuracy = agreement(pd.factorize(table["label"])[0], table["category"].to_numpy())["accuracy"]
    print(f"{name}, baseline: {theirs.seconds:.1f} s, accuracy {accuracy:.3f}", flush=True)
    for preset in presets:
        run = scratch / preset
        ours = sort(preset, run)
        stages = stage_seconds(run)
        later = sum(seconds for stage, seconds in stages.items() if stage not in ("scan", "extract"))
        print(
            f"{name}, {preset}: {before[preset]:.1f} s and {ours.seconds:.1f} s, "
            f"{2 * theirs.seconds / (before[preset] + ours.seconds):.2f}x as fast, "
            f"accuracy {evaluated(run, labels)['accuracy']:.3f}; after extraction {later / ours.seconds:.0%}, "
            f"publishing {stages['publish'] / ours.seconds:.1%}; peak GB {ours.driver_gb:.2f} and {ours.worker_gb:.2f}",
            flush=True,
        )


def one_worker_and_two(scratch: Path, name: str) -> None:
    """One, two, two and one, so that drift evens out. Two workers also see other names, in another order."""
    pairs, seconds, categories = labelled_files(name), [], []
    for turn, (workers, order) in enumerate([(1, 1), (2, -1), (2, -1), (1, 1)]):
        (images, labels), run = disguise(pairs[::order], scratch / str(turn)), scratch / str(turn) / "run"
        seconds.append(distcat("run", images, "-o", run, "--workers", workers).seconds)
        categories.append(labelled_table(run, labels)["category"].tolist()[::order])
    ratio, each = (seconds[0] + seconds[3]) / (seconds[1] + seconds[2]), ", ".join(f"{s:.1f}" for s in seconds)
    print(f"two workers: {ratio:.2f}x as fast as one ({each} s); same categories: {categories[0] == categories[1]}")


def starting(scratch: Path) -> None:
    images, _ = disguise(labelled_files("caltech101-1")[:100], scratch)
    distcat("run", images, "-o", scratch / "first")  # Prepares the model and compiles the kernels, once for a machine.
    print(f"100 images: {distcat('run', images, '-o', scratch / 'run').seconds:.1f} s")
    for arguments in ["--help"], ["status", scratch / "run"]:
        print(f"{arguments[0]}: {min(distcat(*arguments).seconds for _ in range(3)):.2f} s", flush=True)


def estimates(scratch: Path, name: str, presets: list[str]) -> None:
    images, _ = disguise(labelled_files(name), scratch)
    for preset in presets:
        against_estimate(images, scratch / preset, preset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["starting", "baseline", "workers"])
    parser.add_argument("--set", default="caltech101-30")
    parser.add_argument("--presets", nargs="+", default=["default", "fast"])
    asked = parser.parse_args()
    parts = {
        "starting": starting,
        "baseline": lambda scratch: against_baseline(scratch, asked.set, asked.presets),
        "estimates": lambda scratch: estimates(scratch, asked.set, asked.presets),
        "workers": lambda scratch: one_worker_and_two(scratch, asked.set),
    }
    for part in asked.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))


if __name__ == "__main__":
    main()
