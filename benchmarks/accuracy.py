"""Accuracy with k given and with no k, through the command and beside the peers.

The files' names and order say nothing. Each seed seeds the pipeline and the peers, and is a new draw of Caltech-101/30.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.commands import distcat, labelled_table
from benchmarks.data import MIXTURES, SETS, SUITE, Pairs, disguise, draw
from benchmarks.peers import measure_peers
from distcat.methods.metrics import agreement
from distcat.storage.keys import digest

# What each part adds: the run without it.
WITHOUT = {"codebook": "encode.histogram_weight=0", "spatial stage": "match.enabled=false", "trees": "cut.method=ncut"}
MEANS = {"the suite": SUITE, "all ten": SETS, "the mixtures": MIXTURES}


def run_folder(keep: Path, preset: str, name: str, pairs: Pairs) -> Path:
    return keep / preset / f"{name.replace('/', '-')}-{digest([str(file) for file, _ in pairs])[:4]}"


def sort(pairs: Pairs, folder: Path, *options: object) -> pd.DataFrame:
    """The labelled table of a run. Runs of the same files share a run folder, and so extract once."""
    if not folder.exists():
        disguise(pairs, folder)
    distcat("run", folder / "images", "-o", folder / "run", *options)
    return labelled_table(folder / "run", folder / "labels.csv")


def measure(name: str, seed: int, asked: argparse.Namespace) -> dict[str, float]:
    def table(name: str, *options: object) -> pd.DataFrame:
        pairs = draw(name, seed)
        folder = run_folder(asked.keep, asked.preset, name, pairs)
        changes = (f"--set={change}" for change in [f"seed={seed}", *asked.set])
        return sort(pairs, folder, "--preset", asked.preset, *changes, *options)

    chosen = table(name)
    if (strays := chosen["label"] == "stray").any():
        return {"stray AUROC": roc_auc_score(strays, chosen["outlier_score"])}
    k = chosen["label"].nunique()
    given = table(name, "-k", k)
    row = {
        "accuracy": given["right"].mean(),
        "confidence": given["confidence"].mean(),
        "AUROC": float("nan") if given["right"].all() else roc_auc_score(given["right"], given["confidence"]),
        "ARI, no k": agreement(pd.factorize(chosen["label"])[0], chosen["category"].to_numpy())["ari"],
        "k": k,
        "k chosen": chosen["category"].nunique(),
    }
    if "fifths" in asked.also and name in SETS:
        row["k of a fifth"] = table(f"{name}/5")["category"].nunique()
    if "parts" in asked.also:
        row |= {f"no {part}": table(name, "-k", k, "--set", off)["right"].mean() for part, off in WITHOUT.items()}
    if "peers" in asked.also:
        row |= measure_peers(draw(name, seed), seed, asked.keep / "peers")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*SETS, "caltech101-30", *MIXTURES, "strays"])
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--also", nargs="*", choices=["peers", "fifths", "parts"], default=["peers", "fifths"])
    parser.add_argument("--set", action="append", default=[], help="change a setting, as for `distcat run`")
    parser.add_argument("--keep", type=Path, help="a folder for the runs and the peers' figures, to use them again")
    asked, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        asked.keep = (asked.keep or Path(scratch)).absolute()
        for name in asked.sets:
            for seed in asked.seeds:
                row = measure(name, seed, asked)
                rows.append({"set": name, **row})
                print(name, seed, {key: round(float(value), 4) for key, value in row.items()}, flush=True)
    table = pd.DataFrame(rows).groupby("set", sort=False).mean()
    for title, names in MEANS.items():
        if set(names) <= set(table.index):
            table.loc[title] = table.loc[list(names)].mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
