"""With 5% of a set's labels made wrong at random: how many of those are in the top 7% of suspects."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import distcat
from benchmarks.accuracy import run_folder, sort
from benchmarks.data import SUITE, draw

WRONG, TOP = 0.05, 0.07


def measure(name: str, seed: int, keep: Path) -> dict[str, float]:
    pairs = draw(name, seed)
    folder = run_folder(keep, "default", name, pairs)
    if not (folder / "run/categories.csv").exists():
        sort(pairs, folder)
    truth = pd.read_csv(folder / "labels.csv", dtype=str).set_index("path")["label"]
    numbers, names = pd.factorize(truth)
    random = np.random.default_rng(seed)
    wrong = random.choice(len(truth), round(WRONG * len(truth)), replace=False)
    numbers[wrong] = (numbers[wrong] + random.integers(1, len(names), len(wrong))) % len(names)
    listed = distcat.open_run(folder / "run").suspects(dict(zip(truth.index, names[numbers], strict=True)))
    top = listed[: round(TOP * len(truth))]
    found = top[top["path"].isin(truth.index[wrong])]
    is_right = found["likelier_label"].to_numpy() == truth[found["path"]].to_numpy()
    return {"found": len(found) / len(wrong), "likelier label right": is_right.mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["caltech101-30", *SUITE])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="a folder for the runs, to use them again")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        keep = (asked.keep or Path(scratch)).absolute()
        rows = [{"set": name, **measure(name, seed, keep)} for name in asked.sets for seed in asked.seeds]
    table = pd.DataFrame(rows).groupby("set", sort=False).mean()
    if set(SUITE) <= set(table.index):
        table.loc["the suite"] = table.loc[list(SUITE)].mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
