"""The time of `name`, `search` and `classify` on the run that `large` or `scale` leaves with `--folder DIR`.

The model's vectors are planted. What it would have cost is its time for an image, measured here on real ones, times
the number that each command asks for.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import distcat
from benchmarks.commands import distcat as command
from benchmarks.data import disguise, labelled_files
from distcat.cluster.job import Job
from distcat.results.language import embedding
from distcat.settings import FeatureSettings
from distcat.storage.keys import digest
from distcat.storage.snapshot import keep_text_table
from distcat.vocabulary import general

CLASSES = 100


def seconds_an_image() -> tuple[float, float]:
    """Of the default extraction, and of the image-text model, with all the cores."""
    with tempfile.TemporaryDirectory() as scratch:
        pairs, run = labelled_files("caltech101-3"), Path(scratch, "run")
        command("run", disguise(pairs, Path(scratch))[0], "-o", run)
        searched = command("search", run, "a boat").seconds - command("search", run, "a boat").seconds
        return json.loads((run / "run.json").read_text())["seconds"]["extract"] / len(pairs), searched / len(pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = distcat.open_run(parser.parse_args().run)
    words, asked = general(FeatureSettings().text_model), []

    def plant(job: Job, files: pd.DataFrame) -> list[str]:
        """Each category shows one word."""
        table, ids = job.table(embedding.EMBEDDED), files["image"].to_numpy()
        noise = np.random.default_rng(0).standard_normal((len(ids), words.vectors.shape[1]))
        vectors = 0.2 * words.vectors[files["found"] * 37 % len(words.words)] + 0.98 * noise / noise.shape[1] ** 0.5
        keep_text_table(job.store.folder, "embedded", table.name)
        table.finish(int(digest(ids), 16), {"ids": ids, "vectors": vectors.astype(np.float16)})
        asked.append(len(ids))
        return []

    classes = [words.words[number * 37] for number in range(CLASSES)]
    calls = {
        "name": run.name,
        "the first search": lambda: run.search("a boat"),
        "classify": lambda: run.classify(classes),
    }
    for name, call in calls.items():
        asked.clear()
        with patch.object(embedding, "_compute", plant):
            started = time.perf_counter()
            call()
        print(f"{name}: {time.perf_counter() - started:.1f} s, and the model on {sum(asked):,} images", flush=True)

    print(f"search as a command: {min(command('search', run.location, 'a boat').seconds for _ in range(3)):.2f} s")
    run.search("a boat")
    started = time.perf_counter()
    for word in classes[:10]:
        run.search(word)
    print(f"search on an open Run: {100 * (time.perf_counter() - started):.0f} ms")
    print("seconds for a real image: extraction {:.4f}, the model {:.4f}".format(*seconds_an_image()))


if __name__ == "__main__":
    main()
