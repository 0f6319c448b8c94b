"""Accuracy with k given and with no k, through the command, on files whose names and order say nothing.

Each seed is a new draw of the images, where the set is a draw, and seeds the pipeline.
"""

import argparse
import random
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.commands import distcat, evaluated, labelled_table
from benchmarks.data import SETS, disguise, labelled_files

# What each part adds: the run without it.
WITHOUT = {
    "codebook": "encode.histogram_weight=0",
    "spatial stage": "match.enabled=false",
    "merging": "cut.method=ncut",
}


def draw(name: str, seed: int) -> list[tuple[Path, str]]:
    """Beside the sets' own names: `mixedN` is N Caltech classes whole, and `strays` adds 2% of strays to 20 classes."""
    if name.startswith("mixed"):
        return labelled_files("caltech101", seed, classes=int(name.removeprefix("mixed")))
    if name == "strays":
        pairs = labelled_files("caltech101-30", seed, classes=20)
        taken = {label for _, label in pairs}
        others = [file for file, label in labelled_files("caltech101-1", seed) if label not in taken]
        pairs += [(file, "stray") for file in others[: len(pairs) // 50]]
        return random.Random(seed).sample(pairs, len(pairs))
    return labelled_files(name, seed)


def measure(images: Path, labels: Path, run: Path, options: list[str], k: int, parts: bool) -> dict[str, float]:
    cost = distcat("run", images, "-o", run, *options, "-k", k)
    given, table = evaluated(run, labels), labelled_table(run, labels)
    row = {"accuracy": given["accuracy"], "nmi": given["nmi"], "peak GB": max(cost.driver_gb, cost.worker_gb)}
    if (strays := table["label"] == "stray").any():
        return {"stray AUROC": roc_auc_score(strays, table["outlier_score"])}
    if not table["right"].all():
        row["confidence AUROC"] = roc_auc_score(table["right"], table["confidence"])
    distcat("run", "-o", run, "-k", "auto")
    chosen = evaluated(run, labels)
    row |= {"ARI, no k": chosen["ari"], "k chosen": chosen["categories"]}
    for part, change in WITHOUT.items() if parts else ():
        distcat("run", "-o", run, *options, "-k", k, "--set", change)
        row[f"no {part}"] = evaluated(run, labels)["accuracy"]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*SETS, "strays"])
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--one-draw", action="store_true", help="keep the first draw, and so extract once")
    parser.add_argument("--parts", action="store_true", help="also run the first seed without each part")
    parser.add_argument("--set", action="append", default=[], help="change a setting, as for `distcat run`")
    asked, rows = parser.parse_args(), []
    for name in asked.sets:
        with tempfile.TemporaryDirectory() as scratch:
            drawn: set[tuple[Path, str]] = set()
            for seed in asked.seeds:
                pairs = draw(name, asked.seeds[0] if asked.one_draw else seed)
                if set(pairs) != drawn:
                    drawn, folder = set(pairs), Path(scratch, str(seed))
                    images, labels = disguise(pairs, folder)
                options = ["--preset", asked.preset, *(f"--set={change}" for change in [f"seed={seed}", *asked.set])]
                k = len({label for _, label in pairs} - {"stray"})
                row = measure(images, labels, folder / "run", options, k, asked.parts and seed == asked.seeds[0])
                rows.append({"set": name, **row})
                print(name, seed, {key: round(value, 4) for key, value in row.items()}, flush=True)
    print(pd.DataFrame(rows).groupby("set", sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
