"""Run distcat on workers that SLURM starts. Submitting the same command again resumes."""

import argparse
import signal
import sys
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client

import distcat
from distcat.errors import DistcatError
from distcat.storage.urls import redact


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("-o", "--output", required=True, help="the run folder, which every node must reach")
    parser.add_argument("-k", type=int, help="number of categories; chosen from the images if left out")
    parser.add_argument("--jobs", type=int, default=4, help="SLURM jobs of workers")
    parser.add_argument("--cores", type=int, default=16, help="workers in each job, with one core and 4 GiB each")
    parser.add_argument("--gpus", type=int, default=0, help="GPUs in each job; its workers then have 8 GiB each")
    parser.add_argument("--model", help="a vision transformer, by hub name or folder")
    parser.add_argument("--walltime", default="12:00:00")
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network between the nodes, such as ib0")
    parser.add_argument("--worker-name", default="distcat-worker", help="of the workers' jobs")
    parser.add_argument("--keys", type=Path, default=Path.home() / ".distcat-keys", help="a shared folder for TLS keys")
    return parser.parse_args(arguments)


def make_cluster(options: argparse.Namespace) -> SLURMCluster:
    return SLURMCluster(
        job_name=options.worker_name,
        queue=options.partition,
        account=options.account,
        walltime=options.walltime,
        cores=options.cores,
        processes=options.cores,
        memory=f"{(8 if options.gpus else 4) * options.cores}GiB",
        job_extra_directives=[f"--gres=gpu:{options.gpus}"] if options.gpus else [],
        interface=options.interface,
        # Other users share this network, and whoever reaches a scheduler can run code as its owner.
        security=True,
        protocol="tls://",
        shared_temp_directory=str(options.keys),  # dask-jobqueue deletes its files there when it ends.
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )


def stop(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # SLURM and the batch script may each send one.
    raise KeyboardInterrupt


def main() -> None:
    options = parse(sys.argv[1:])
    signal.signal(signal.SIGTERM, stop)
    options.keys.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with make_cluster(options) as cluster, Client(cluster) as client:
            cluster.scale(jobs=options.jobs)
            device = "cuda" if options.gpus else "auto"
            distcat.categorize(
                options.sources, options.output, options.k, model=options.model, client=client, device=device
            )
    except DistcatError as error:
        print(f"Error: {redact(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept, and submitting the same command resumes.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
