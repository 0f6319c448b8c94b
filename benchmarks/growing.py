"""`add` after a run on most of Caltech-101/30, and `similar` on all of Caltech-101."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.commands import distcat, labelled_table
from benchmarks.data import disguise, labelled_files
from distcat import open_run


def grow(scratch: Path, first: list[tuple[Path, str]], later: list[tuple[Path, str]]) -> pd.DataFrame:
    """The table after the add, with whether each image was `added` and is in a `new` category."""
    (old, old_labels), (new, new_labels) = disguise(first, scratch / "first"), disguise(later, scratch / "later")
    run, k = scratch / "run", len({label for _, label in first})
    running, adding = distcat("run", old, "-o", run, "-k", k), distcat("add", run, new)
    print(f"adding {len(later)} images to {len(first)} took {adding.seconds / running.seconds:.0%} of the run's time")
    pd.concat(map(pd.read_csv, [old_labels, new_labels])).to_csv(scratch / "labels.csv", index=False)
    table = labelled_table(run, scratch / "labels.csv")
    return table.assign(added=table["path"].str.startswith(str(new)), new=table["category"] >= k)


def a_fifth_more(scratch: Path) -> None:
    pairs = labelled_files("caltech101-30")
    table = grow(scratch, pairs[len(pairs) // 5 :], pairs[: len(pairs) // 5])
    right, started = table.groupby("added")["right"].mean(), table["new"][table["added"]].mean()
    print(f"accuracy {right[False]:.3f} first and {right[True]:.3f} added; {started:.1%} in new categories", flush=True)


def five_more_classes(scratch: Path) -> None:
    pairs, held = labelled_files("caltech101-30"), {label for _, label in labelled_files("caltech101-1", classes=5)}
    table = grow(scratch, [pair for pair in pairs if pair[1] not in held], [pair for pair in pairs if pair[1] in held])
    shares = (table["new"] & table["right"])[table["added"]].groupby(table["label"]).mean()
    print("share of each held-out class in a new category of its own:", shares.round(2).to_dict(), flush=True)


def searching(scratch: Path) -> None:
    images, _ = disguise(labelled_files("caltech101"), scratch)
    distcat("run", images, "-o", scratch / "run")
    queries = [file for file, _ in labelled_files("scenes8-1") + labelled_files("caltech101-1")[:12]]
    commands = [distcat("similar", scratch / "run", query).seconds for query in queries[:5]]
    run, calls = open_run(scratch / "run"), []
    for query in queries:
        started = time.perf_counter()
        run.similar(query)
        calls.append(time.perf_counter() - started)
    print(f"similar: {statistics.median(commands):.2f} s a command, {1000 * statistics.median(calls):.0f} ms a call")
    print(f"another -k: {distcat('run', '-o', scratch / 'run', '-k', 50).seconds:.1f} s")


def main() -> None:
    parts = {"add": a_fifth_more, "classes": five_more_classes, "similar": searching}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))


if __name__ == "__main__":
    main()
