"""The same job from a local folder, from tar shards, and from S3 with 20 ms added to each request."""

import os
import tarfile
import tempfile
from pathlib import Path

from benchmarks.commands import distcat
from benchmarks.data import disguise, labelled_files
from tests.proxy import relay
from tests.s3_server import S3Server

SHARD_FILES = 500


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        S3Server(Path(folder, "s3")) as s3,
        relay(s3.port, delay=0.02) as port,
    ):
        scratch, bucket = Path(folder), s3.folder_url()
        images, _ = disguise(labelled_files("caltech101-30"), scratch)
        files = sorted(images.iterdir())
        (scratch / "shards").mkdir()
        for start in range(0, len(files), SHARD_FILES):
            with tarfile.open(scratch / f"shards/{start:05}.tar", "w", dereference=True) as shard:
                for file in files[start : start + SHARD_FILES]:
                    shard.add(file, file.name)
        s3.fs.pipe({f"{bucket}/images/{file.name}": file.read_bytes() for file in files}, batch_size=8)
        delayed = {name: value.replace(s3.endpoint, f"http://127.0.0.1:{port}") for name, value in s3.env.items()}
        jobs = {
            "local folder": (images, scratch / "local"),
            "tar shards": (scratch / "shards", scratch / "tar"),
            "S3 source": (f"{bucket}/images", scratch / "from-s3"),
            "S3 source and run": (f"{bucket}/images", f"{bucket}/run"),
        }
        seconds = {}
        for name, (source, run) in jobs.items():
            seconds[name] = distcat("run", source, "-o", run, "-k", 101, env=os.environ | delayed).seconds
            print(
                f"{name}: {seconds[name]:.1f} s, {seconds['local folder'] / seconds[name]:.2f} of the speed", flush=True
            )


if __name__ == "__main__":
    main()
