"""The whole process beside the baseline on the same cores, one worker beside two, starting, and estimates.

python -m benchmarks.speed baseline --presets default                 Caltech-101/30
python -m benchmarks.speed baseline --presets fast --set caltech101
python -m benchmarks.speed cameras --presets default                  1,000 twelve-megapixel JPEGs, which take 3 GB
python -m benchmarks.speed workers
python -m benchmarks.speed starting                                   100 images, on a fresh machine and again
"""

import argparse
import os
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
from benchmarks.data import Pairs, disguise, labelled_files
from benchmarks.decoding import enlarged_file
from distcat.methods.metrics import agreement


def warm_up(scratch: Path, presets: list[str]) -> None:
    """Prepares the models and compiles the kernels, which a machine does once."""
    images, _ = disguise(labelled_files("caltech101-1")[:20], scratch / "warm-up")
    for preset in presets:
        distcat("run", images, "-o", images.with_name(preset), "--preset", preset)


def camera_files(scratch: Path, pairs: Pairs) -> Pairs:
    files = [(scratch / f"{number}.jpg", label) for number, (_, label) in enumerate(pairs)]
    size = sum(file.write_bytes(enlarged_file(source)) for (file, _), (source, _) in zip(files, pairs, strict=True))
    print(f"{len(files):,} files of {size / len(files) / 1e6:.1f} MB", flush=True)
    return files


def against_baseline(scratch: Path, name: str, pairs: Pairs, presets: list[str], python: str) -> None:
    """Each preset runs before the baseline and after it, so that a drift in the machine's speed evens out."""
    warm_up(scratch, presets)
    (images, labels), k = disguise(pairs, scratch), len({label for _, label in pairs})

    def sort(preset: str, run: Path) -> Cost:
        return distcat("run", images, "-o", run, "-k", k, "--preset", preset)

    before = {preset: sort(preset, scratch / f"{preset}-before").seconds for preset in presets}
    theirs = measured(python, "-m", "benchmarks.baseline", images, "-o", scratch / "baseline.csv", "-k", k)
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


def one_worker_and_two(scratch: Path, pairs: Pairs) -> None:
    """One, two, two and one, so that drift evens out. Two workers also see other names, in another order."""
    warm_up(scratch, ["default"])
    seconds, categories = [], []
    for turn, (workers, order) in enumerate([(1, 1), (2, -1), (2, -1), (1, 1)]):
        (images, labels), run = disguise(pairs[::order], scratch / str(turn)), scratch / str(turn) / "run"
        seconds.append(distcat("run", images, "-o", run, "--workers", workers).seconds)
        categories.append(labelled_table(run, labels)["category"].tolist()[::order])
    ratio, each = (seconds[0] + seconds[3]) / (seconds[1] + seconds[2]), ", ".join(f"{s:.1f}" for s in seconds)
    print(f"two workers: {ratio:.2f}x as fast as one ({each} s); same categories: {categories[0] == categories[1]}")


def starting(scratch: Path) -> None:
    """A fresh machine has the downloaded weights, but no prepared model and no compiled kernel."""
    from huggingface_hub.constants import HF_HUB_CACHE

    images, _ = disguise(labelled_files("caltech101-1")[:100], scratch)
    warm_up(scratch, ["default"])
    empty = {name: str(scratch / name) for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}  # The second is Linux's.
    env = os.environ | empty | {"HF_HUB_CACHE": HF_HUB_CACHE}
    first, second = (distcat("run", images, "-o", scratch / run, env=env).seconds for run in ("first", "run"))
    print(f"100 images: {first:.1f} s on a fresh machine, and then {second:.1f} s")
    for arguments in ["--help"], ["status", scratch / "run"]:
        print(f"{arguments[0]}: {min(distcat(*arguments).seconds for _ in range(3)):.2f} s", flush=True)


def estimates(scratch: Path, pairs: Pairs, presets: list[str]) -> None:
    images, _ = disguise(pairs, scratch)
    for preset in presets:
        against_estimate(images, scratch / preset, preset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["starting", "baseline", "workers"])
    parser.add_argument("--set", default="caltech101-30")
    parser.add_argument("--files", type=int, help="use only so many of the set")
    parser.add_argument("--presets", nargs="+", default=["default", "fast"])
    parser.add_argument("--python", default=sys.executable, help="one that has the baseline's libraries")
    asked = parser.parse_args()
    pairs = labelled_files(asked.set)[: asked.files]

    def cameras(scratch: Path) -> None:
        files = camera_files(scratch, pairs[: asked.files or 1000])
        against_baseline(scratch, "twelve megapixels", files, asked.presets, asked.python)

    parts = {
        "starting": starting,
        "baseline": lambda scratch: against_baseline(scratch, asked.set, pairs, asked.presets, asked.python),
        "cameras": cameras,
        "estimates": lambda scratch: estimates(scratch, pairs, asked.presets),
        "workers": lambda scratch: one_worker_and_two(scratch, pairs),
    }
    for part in asked.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))


if __name__ == "__main__":
    main()
