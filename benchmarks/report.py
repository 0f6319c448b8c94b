"""How long the report of a large run takes to write, and to open in Chromium.

The run is synthetic: one real shard of the demo's photographs, repeated, with categories and matches drawn at random.
So a category's images lie scattered over all the shards, which is the slowest case.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

import distcat
from benchmarks.commands import result_of
from distcat.demo import build_archive
from distcat.methods.graph import Matches
from distcat.results.publish import write_files
from distcat.results.result import Result
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.edges import as_arrays
from distcat.storage.images import LOCAL_FEATURES
from distcat.storage.rows import take, take_packed
from distcat.storage.snapshot import require_snapshot

# True once every picture in the window has been decoded.
DRAWN = """(selector) => {
    const all = [...document.querySelectorAll(selector)];
    const seen = all.filter((img) => img.getBoundingClientRect().top < innerHeight);
    return seen.length > 0 && seen.every((img) => img.naturalWidth > 0);
}"""


def enlarged(run: Path, count: int, categories: int) -> Result:
    """A result of `count` images, written over the features of a small local run."""
    small, rng = result_of(run), np.random.default_rng(0)
    shard = small.usable.sample(SHARD_ROWS, replace=True, random_state=0)
    chunks = take(small.edges.images.columns(*LOCAL_FEATURES), shard["row"].to_numpy())
    thumbnails = take_packed(small.features, "thumbnails", shard["row"].to_numpy())
    large = result_of(run)
    root = run / large.features.path
    for name in *chunks, "thumbnails":
        shutil.rmtree(root / name)
    for name, chunk in chunks.items():
        large.features.write_shard(name, 0, chunk)
    large.features.save_pack("thumbnails", 0, [thumbnails[row] for row in shard["row"]])
    for first in root / "thumbnails/0", *(next(root.glob(f"{name}/c.0*")) for name in chunks):
        for number in range(1, -(-count // SHARD_ROWS)):
            first.with_name(first.name.replace("0", str(number), 1)).symlink_to(first)

    rows = np.arange(count)
    ids, numbers = rows.astype(np.uint64) + 1, rng.permutation(rows) ** 2 * categories // count**2
    files = shard.iloc[rows % SHARD_ROWS].reset_index(drop=True)
    files = files.assign(
        path=[f"/archive/{row // 1000:04}/IMG_{row:07}.jpg" for row in rows],
        image=ids,
        keeper=ids,
        row=rows,
        duplicate_of="",
        found=numbers,
        category=numbers,
        confidence=rng.random(count),
        outlier_score=rng.random(count),
    )
    shape = count, small.settings.shortlist.size
    neighbours = ((rows[:, None] + rng.integers(1, count, shape)) % count).astype(np.int32)
    matches = Matches(neighbours, np.sort(rng.random(shape, np.float32)), rng.random(shape, np.float32))
    large.table("edges").finish(0, as_arrays(matches))
    vars(large).update(files=files)
    return large


def seconds_until_drawn(page: Page, url: str, selector: str) -> float:
    started = time.perf_counter()
    page.goto(url)
    page.wait_for_function(DRAWN, arg=selector)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--categories", type=int, default=300)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        photos, run = Path(scratch, "photos"), Path(scratch, "run")
        build_archive(photos)
        small = {"features.side": 200, "features.max_features": 64}
        distcat.categorize(photos, run, 8, preset="classic", settings=small, workers=1, progress=False)
        result = enlarged(run, asked.images, asked.categories)
        print(f"{asked.images:,} images in {asked.categories:,} categories")
        for what in "publish", "publish again":
            started = time.process_time()
            write_files(result, require_snapshot(result.store.folder))
            print(f"{what:<34}{time.process_time() - started:6.2f} s of CPU")

        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        url, times = (run / "report/index.html").as_uri(), []
        for _ in range(5):
            with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
                page = context.new_page()
                opening = seconds_until_drawn(page, url, ".card img")
                times.append((opening, seconds_until_drawn(page, f"{url}#category/0", ".tile img")))
        for what, taken in zip(("open the report", "open the largest category"), zip(*times, strict=True), strict=True):
            print(f"{what:<34}{statistics.median(taken):6.2f} s until the window's pictures are drawn (median of 5)")


if __name__ == "__main__":
    main()
