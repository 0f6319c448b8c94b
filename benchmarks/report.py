"""How long the report of a large run takes to write, to open and to scroll in Chromium, and to edit by `review`.

The run is synthetic: one real shard of the demo's photographs, repeated, with categories and matches drawn at random.
So a category's images lie scattered over all the shards, which is the slowest case.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright

import distcat
from benchmarks.commands import DISTCAT, result_of
from distcat.demo import build_archive
from distcat.methods.assignments import Assignments
from distcat.methods.graph import Matches
from distcat.results.publish import publish, write_files
from distcat.results.result import Result, pack_files, store_result
from distcat.results.review.session import PAUSE_SECONDS
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.edges import Shortlists, write_edges
from distcat.storage.images import LOCAL_FEATURES
from distcat.storage.rows import take, take_packed
from distcat.storage.snapshot import require_snapshot

WINDOW = {"width": 1440, "height": 900}

# True once every picture in the window has been decoded.
DRAWN = """(selector) => {
    const all = [...document.querySelectorAll(selector)];
    const inSight = ({top, bottom}) => top < innerHeight && bottom > 0;
    const seen = all.filter((img) => inSight(img.getBoundingClientRect()));
    return seen.length > 0 && seen.every((img) => img.naturalWidth > 0);
}"""

# Scrolls to the end at so many pixels a frame, and gives the milliseconds from each frame to the next.
SCROLL = """async (pixels) => {
    const gaps = [];
    let last = await new Promise(requestAnimationFrame);
    while (scrollY + innerHeight < document.documentElement.scrollHeight - 1) {
        scrollBy(0, pixels);
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""

# The milliseconds from an edit to the frame that shows it confirmed.
EDIT = """async ([kind, turn]) => {
    const [largest, one, other] = [0, 1 + 2 * turn, 2 + 2 * turn].map((at) => categories.shown[at]);
    const started = performance.now();
    await {
        rename: () => rename(largest, `name ${turn}`),
        move: () => performOn(largest.members.slice(0, 50), {kind: "move", to: one.id}, "Moved"),
        merge: () => mergeInto(one, other),
        discard: () => performOn(largest.members.slice(0, 50), {kind: "discard"}, "Discarded"),
        undo,
    }[kind]();
    await new Promise(requestAnimationFrame);
    if (document.querySelector("[data-topic=unmade]")) throw new Error(byId("notices").textContent);
    return performance.now() - started;
}"""


def enlarged(run: Path, count: int, categories: int, largest: int) -> Result:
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
    numbers = np.where(rng.permutation(rows) < largest, 0, np.maximum(numbers, 1))
    files = shard.iloc[rows % SHARD_ROWS][small.file_table.read().columns].reset_index(drop=True)
    files = files.assign(
        path=[f"/archive/{row // 1000:04}/IMG_{row:07}.jpg" for row in rows],
        image=ids,
        keeper=ids,
        row=rows,
        duplicate_of="",
    )
    shape = count, small.settings.shortlist.size
    neighbours = ((rows[:, None] + rng.integers(1, count, shape)) % count).astype(np.int32)
    matches = Matches(neighbours, np.sort(rng.random(shape, np.float32)), rng.random(shape, np.float32))
    write_edges(large.table("edges"), large.edges.images, Shortlists(rows, matches))
    confidence, outlier_score = rng.random((2, count), np.float32)
    assignments = replace(Assignments.plain(ids, numbers), confidence=confidence, outlier_score=outlier_score)
    return store_result(large.store, large.pointer, pack_files(files), assignments, [])


def seconds_until_drawn(page: Page, url: str, selector: str) -> float:
    started = time.perf_counter()
    page.goto(url)
    page.wait_for_function(DRAWN, arg=selector)
    return time.perf_counter() - started


def look(browser: Browser, url: str, what: str, pixels: int) -> None:
    times = []
    for _ in range(5):
        with browser.new_page(viewport=WINDOW) as page:
            opening = seconds_until_drawn(page, url, ".card img")
            times.append((opening, seconds_until_drawn(page, f"{url}#category/0", ".tile img")))
    for part, taken in zip(("open", "open the largest category"), zip(*times, strict=True), strict=True):
        print(f"{what}: {part}: {statistics.median(taken):.2f} s until the window's pictures are drawn (median of 5)")
    with browser.new_page(viewport=WINDOW) as page:
        seconds_until_drawn(page, f"{url}#category/0", ".tile img")
        gaps, ended = np.array(page.evaluate(SCROLL, pixels)), time.perf_counter()
        page.wait_for_function(DRAWN, arg=".tile img")
        print(
            f"{what}: scroll to its end at {pixels} pixels a frame: {len(gaps):,} frames, {np.median(gaps):.0f} ms "
            f"apart (median), {np.quantile(gaps, 0.95):.0f} ms (95th percentile), {gaps.max():.0f} ms at most; "
            f"the last pictures after {time.perf_counter() - ended:.2f} s"
        )


def edit(browser: Browser, url: str, turns: int) -> None:
    taken = defaultdict(list)
    with browser.new_page(viewport=WINDOW) as page:
        seconds_until_drawn(page, f"{url}#category/0", ".tile img")
        for turn in range(turns):
            for kind in "rename", "move", "merge", "discard", "undo":
                taken[kind].append(page.evaluate(EDIT, [kind, turn]))
                page.wait_for_function(DRAWN, arg=".tile img")
            if turn == turns // 2:  # The next edits meet the publishing of those before.
                time.sleep(PAUSE_SECONDS + 0.5)
    for kind, times in taken.items():
        median = statistics.median(times)
        print(f"review: {kind}: confirmed in {median:.0f} ms (median of {turns}), {max(times):.0f} at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--categories", type=int, default=300)
    parser.add_argument("--largest", type=int, default=20_000, help="images in the largest category")
    parser.add_argument("--pixels", type=int, default=200, help="scrolled in each frame")
    parser.add_argument("--turns", type=int, default=10, help="of each kind of edit")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        photos, run = Path(scratch, "photos"), Path(scratch, "run")
        build_archive(photos)
        small = {"features.side": 200, "features.max_features": 64}
        distcat.categorize(photos, run, 8, preset="classic", settings=small, workers=1, progress=False)
        result = enlarged(run, asked.images, asked.categories, asked.largest)
        print(f"{asked.images:,} images in {asked.categories:,} categories, the largest of {asked.largest:,}")
        started = time.process_time()
        snapshot = publish(result, require_snapshot(result.store.folder), print)
        published = time.process_time()
        write_files(result, snapshot, has_matrix=True)
        again = time.process_time() - published
        print(f"publish: {published - started:.2f} s of CPU; again, as after an edit: {again:.2f} s")

        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        look(browser, (run / "report/index.html").as_uri(), "static", asked.pixels)
        with subprocess.Popen([DISTCAT, "review", run, "--no-browser"], stdout=subprocess.PIPE, text=True) as server:
            try:
                url = next(line.strip() for line in server.stdout if "http://" in line)
                look(browser, url, "review", asked.pixels)
                edit(browser, url, asked.turns)
            finally:
                server.terminate()
                server.communicate()
        print(f"load average of the last minute: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
