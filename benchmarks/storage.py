"""The same job from a local folder, from tar shards, and from S3 with 20 ms added to each request.

Each job's speed is given as a share of the local folder's, and each job that uses S3 has its requests counted.
"""

import argparse
import os
import re
import tarfile
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import pandas as pd

from benchmarks.commands import distcat
from benchmarks.data import disguise, labelled_files
from tests.proxy import Request, relay
from tests.s3_server import S3Server

SHARD_FILES = 500
WARM_UP_FILES = 16
JOBS = {"tar": "tar shards", "source": "S3 source", "both": "S3 source and run"}
_CHUNK = re.compile(r"(.*/(?:c\.|shard)?)(\d+)\b")
_LEASE = re.compile(r"/store/(claims/|status\.json)")


def counted(requests: list[Request], images: int, seconds: float) -> pd.DataFrame:
    """By method, and by what they grow with.

    A request grows with the images if it is for the source, or for one of several numbered chunks of a table.
    """
    chunks, numbers = [_CHUNK.match(request.path) for request in requests], defaultdict(set)
    for chunk in filter(None, chunks):
        numbers[chunk[1]].add(chunk[2])
    source, run, lease, fixed = (Counter[str]() for _ in range(4))
    for request, chunk in zip(requests, chunks, strict=True):
        if "/images/" in request.path:
            source[request.method] += 1000 / images
        elif _LEASE.search(request.path):
            lease[request.method] += 60 / seconds
        elif chunk and len(numbers[chunk[1]]) > 1:
            run[request.method] += 1000 / images
        else:
            fixed[request.method] += 1
    rows = {
        "each 1,000 images: source": source,
        "each 1,000 images: run": run,
        "each minute: lease": lease,
        "fixed": fixed,
        "whole job": Counter(request.method for request in requests),
    }
    table = pd.DataFrame(list(rows.values()), list(rows)).fillna(0).sort_index(axis=1)
    return table.assign(all=table.sum(axis=1)).round().astype(int)


def pack(files: list[Path], folder: Path) -> Path:
    folder.mkdir()
    for start in range(0, len(files), SHARD_FILES):
        with tarfile.open(folder / f"{start:05}.tar", "w", dereference=True) as shard:
            for file in files[start : start + SHARD_FILES]:
                shard.add(file, file.name)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS), help="beside the local folder")
    parser.add_argument("--set", default="caltech101-30")
    asked = parser.parse_args()
    pairs = labelled_files(asked.set)
    requests: list[Request] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        S3Server(Path(folder, "s3")) as s3,
        relay(s3.port, delay=0.02, requests=requests) as port,
    ):
        scratch, bucket = Path(folder), s3.folder_url()
        images, _ = disguise(pairs, scratch)
        files = sorted(images.iterdir())
        s3.fs.pipe({f"{bucket}/images/{file.name}": file.read_bytes() for file in files}, batch_size=8)
        places = {
            "tar": (pack(files, scratch / "shards"), scratch / "tar"),
            "source": (f"{bucket}/images", scratch / "from-s3"),
            "both": (f"{bucket}/images", f"{bucket}/run"),
        }
        env = os.environ | s3.env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}

        def timed(source: object, run: object) -> float:
            requests.clear()
            return distcat("run", source, "-o", run, "-k", len({label for _, label in pairs}), env=env).seconds

        # Or the local job alone would pay for compiling the kernels, and flatter the others.
        distcat("run", *files[:WARM_UP_FILES], "-o", scratch / "warm-up", "-k", 2)
        local = timed(images, scratch / "local")
        print(f"local folder, {len(files):,} images: {local:.1f} s", flush=True)
        for job in asked.jobs:
            seconds = timed(*places[job])
            print(f"{JOBS[job]}: {seconds:.1f} s beside {local:.1f} s, {local / seconds:.2f} of the speed", flush=True)
            if requests:
                print(counted(requests, len(files), seconds).to_string(), flush=True)


if __name__ == "__main__":
    main()
