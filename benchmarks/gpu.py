"""A GPU: speed beside a tuned DataLoader script, and what mixing its features with the CPUs' does to categories.

python -m benchmarks.gpu extraction whole mixing estimate
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score
from sklearn.preprocessing import normalize

import distcat
from benchmarks.baseline import MODEL
from benchmarks.commands import is_right, measured, stage_seconds
from benchmarks.data import SUITE, disguise, labelled_files
from distcat.cluster.connection import local_client
from distcat.settings import Settings

# A job as far as the end of extraction.
EXTRACT = """
import sys
from unittest.mock import patch
from distcat.cli import main
with patch("distcat.pipeline.dedupe", side_effect=SystemExit(0)):
    main()
"""


def ours(asked: argparse.Namespace, images: Path, run: Path, *options: object, whole: bool = True) -> float:
    program = ["-m", "distcat"] if whole else ["-c", EXTRACT]
    return measured(sys.executable, *program, "run", images, "-o", run, *_shared(asked), *options).seconds


def theirs(asked: argparse.Namespace, images: Path, output: Path, *options: object) -> float:
    command = sys.executable, "-m", "benchmarks.gpu_baseline", images, "-o", output
    return measured(*command, *_shared(asked), "--batch", asked.batch, *options).seconds


def _shared(asked: argparse.Namespace) -> list[str]:
    return ["--model", asked.model, "--device", asked.device]


def repeated(files: list[Path], count: int, folder: Path) -> Path:
    """A number after the end of each JPEG makes it another image to distcat, which would skip an exact copy."""
    folder.mkdir()
    for number in range(count):
        (folder / f"{number:07}.jpg").write_bytes(files[number % len(files)].read_bytes() + number.to_bytes(4))
    return folder


def extraction(asked: argparse.Namespace, scratch: Path) -> None:
    """Two sizes tell the steady rate from what starting costs. The first turn only fills the caches."""
    files, seconds = [file for file, _ in labelled_files(asked.set)], []
    sizes = asked.files // 10, asked.files
    for turn, count in enumerate([16, *sizes]):
        images = repeated(files, count, scratch / f"images-{turn}")
        own = ours(asked, images, scratch / f"run-{turn}", whole=False)
        seconds.append([own, theirs(asked, images, scratch / "vectors.npy")])
        print(f"extracting {count:,} JPEGs, from the start of the process: {_compared(*seconds[-1])}", flush=True)
    rates = (sizes[1] - sizes[0]) / np.subtract(seconds[2], seconds[1])
    print(f"steady images a second: distcat {rates[0]:,.0f}, baseline {rates[1]:,.0f}: {rates[0] / rates[1]:.2f}x")


def whole(asked: argparse.Namespace, scratch: Path) -> None:
    """Each runs twice, and the first fills the caches of compiled code."""
    pairs = labelled_files(asked.set)
    (images, _), labels = disguise(pairs, scratch), pd.Series([label for _, label in pairs])
    for run in scratch / "first", scratch / "second":
        own = ours(asked, images, run, "-k", labels.nunique())
        other = theirs(asked, images, scratch / "baseline.csv", "-k", labels.nunique())
        tables = pd.read_csv(run / "categories.csv"), pd.read_csv(scratch / "baseline.csv")
        accuracy = [is_right(_categories(table), labels).mean() for table in tables]
        print(f"{asked.set}, whole process: {_compared(own, other)}; accuracy {accuracy[0]:.3f} and {accuracy[1]:.3f}")
        print(f"  stages: {stage_seconds(run)}", flush=True)


def _compared(own: float, other: float) -> str:
    return f"distcat {own:.1f} s, baseline {other:.1f} s: {other / own:.2f}x"


def _categories(table: pd.DataFrame) -> pd.Series:
    return table.sort_values("path", ignore_index=True)["category"]


def mixing(asked: argparse.Namespace, scratch: Path) -> None:
    """Each set on CPUs, on the GPU, and with a random half on each.

    `same side` is the share of each image's ten nearest that the same device extracted, for which chance gives 0.5.
    `cpu` is what CPUs compute for a run in float16, and `int8` is their own default.
    The ARIs are to the CPUs' categories, and `reseeded` shows how far another seed alone moves those.
    """
    rows = {}
    with local_client(None) as client:
        for name in asked.sets:
            options = {"model": asked.model, "client": client, "progress": False}
            rows[name] = _mixed(labelled_files(name), scratch / name, asked.device, options)
            print(name, rows[name], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows).T
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(4).to_string())


def _mixed(pairs: list[tuple[Path, str]], scratch: Path, gpu: str, options: dict) -> dict[str, float]:
    (images, _), labels = disguise(pairs, scratch), pd.Series([label for _, label in pairs])

    def sort(run: str, device: str, **more: object) -> distcat.Run:
        return distcat.categorize(images, scratch / run, labels.nunique(), device=device, **options, **more)

    runs = {"cpu": sort("cpu", "cpu", settings={"features.precision": "float16"}), "gpu": sort("gpu", gpu)}
    sort("mixed", gpu, exclude="*[13579].*")  # The files are shuffled and numbered.
    runs["mixed"] = sort("mixed", "cpu", exclude=[])
    shutil.copytree(scratch / "cpu", scratch / "cpu-again")
    runs["reseeded"] = sort("cpu-again", "cpu", settings={"seed": 1})
    runs["int8"] = sort("int8", "cpu")
    categories = {name: _categories(run.table()) for name, run in runs.items()}
    frames = {name: run.embeddings().sort_values("path") for name, run in runs.items()}
    vectors = {name: np.stack(frame["embedding"]).astype(np.float32) for name, frame in frames.items()}
    is_odd = frames["mixed"]["path"].str.contains(r"[13579]\.\w+$").to_numpy()
    nearest = np.argsort(-vectors["mixed"] @ vectors["mixed"].T, axis=1)[:, 1:11]
    words = Settings().codebook.words  # An embedding ends with the histogram, which each run makes of its own words.
    cosines = (normalize(vectors["cpu"][:, :-words]) * normalize(vectors["gpu"][:, :-words])).sum(axis=1)
    return {
        **{f"{name} accuracy": is_right(found, labels).mean() for name, found in categories.items()},
        "mean cosine": cosines.mean(),
        "least cosine": cosines.min(),
        **{f"{name} ARI": adjusted_rand_score(categories["cpu"], categories[name]) for name in list(runs)[1:]},
        "same side": (is_odd[nearest] == is_odd[:, None]).mean(),
        "AMI to side": adjusted_mutual_info_score(np.arange(len(labels)) % 2, categories["mixed"]),
    }


def estimate(asked: argparse.Namespace, scratch: Path) -> None:
    images, _ = disguise(labelled_files(asked.set), scratch)
    command = [sys.executable, "-m", "distcat", "run", images, "-o", scratch / "run", *_shared(asked)]
    subprocess.run([*command, "--dry-run"], check=True)
    cost = measured(*command)
    stored = sum(path.stat().st_size for path in (scratch / "run").rglob("*") if path.is_file())
    print(f"The job took {cost.seconds:.1f} s and {stored / 1e6:.0f} MB; its largest worker, {cost.worker_gb:.1f} GB.")


def main() -> None:
    parts = {part.__name__: part for part in (extraction, whole, mixing, estimate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--set", default="caltech101", help="of JPEGs, for timing")
    parser.add_argument("--sets", nargs="+", default=[*SUITE, "caltech101-30", "scenes8", "coil20"], help="for mixing")
    parser.add_argument("--files", type=int, default=100_000, help="for extraction")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=128, help="the baseline's")
    asked = parser.parse_args()
    for part in asked.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](asked, Path(scratch))


if __name__ == "__main__":
    main()
