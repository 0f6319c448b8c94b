"""A detached job on hosts that share a network and a bucket, and no files. Run inside `unshare --net --mount`.

Usage: python -m tests.namespaces PHOTOS SCRATCH. It leaves the result in SCRATCH/table.parquet.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import distcat
from tests.archives import QUICK_ARGUMENTS, cli
from tests.clusters import DaskProcesses, wait_for
from tests.proxy import relay
from tests.s3_server import S3Server

HUB = "10.77.0.1"


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def host(number, *hidden):
    """A new network namespace on the bridge. Returns its address, and the command that enters it."""
    name, address = f"host{number}", f"10.77.0.{number}"
    shell(f"""
        ip netns add {name}
        ip link add {name} type veth peer name eth0 netns {name}
        ip link set {name} master hub up
        ip -n {name} addr add {address}/24 dev eth0
        ip -n {name} link set eth0 up
        ip -n {name} link set lo up
    """)
    hide = 'while [ "$1" != -- ]; do mount -t tmpfs tmpfs "$1"; shift; done; shift; exec "$@"'
    own = hidden[-1]
    environment = [f"{variable}={own}" for variable in ("HOME", "TMPDIR", "XDG_CACHE_HOME")]
    return address, ["ip", "netns", "exec", name, "sh", "-ec", hide, "sh", *map(str, hidden), "--", "env", *environment]


def main(photos, scratch):
    shell(f"""
        mkdir -p /run/netns; mount -t tmpfs tmpfs /run/netns
        ip link set lo up; ip link add hub type bridge; ip addr add {HUB}/24 dev hub; ip link set hub up
    """)
    (scratch / "own").mkdir()
    hosts = [host(number, photos, scratch / "s3", scratch / "own") for number in (2, 3, 4)]
    with S3Server(scratch / "s3") as s3, relay(s3.port, HUB) as port:
        os.environ.update({name: value.replace(s3.endpoint, f"http://{HUB}:{port}") for name, value in s3.env.items()})
        bucket = s3.folder_url()
        s3.fs.put(f"{photos}/", f"{bucket}/photos", recursive=True)
        with DaskProcesses(scratch / "control", host=hosts[0][0]) as cluster:
            cluster.start_scheduler(hosts[0][1])
            for address, prefix in hosts[1:]:
                cluster.start_worker(prefix, address)
            cluster.hold("encode")
            where = ["-o", f"{bucket}/run", "--scheduler", cluster.address, "--detach"]
            submitted = cli("run", f"{bucket}/photos", "-k", 3, *QUICK_ARGUMENTS, *where)
            assert submitted.returncode == 0, submitted.stderr
            cluster.held_pid()
            cluster.end_worker(json.loads(s3.fs.cat(f"{bucket}/run/store/status.json"))["pid"], "killed")
            cluster.release()
            run = distcat.open_run(f"{bucket}/run")
            wait_for(lambda: run.status()["state"] != "running", 240)
            assert run.status()["state"] == "finished", json.dumps(run.status())
            run.table().to_parquet(scratch / "table.parquet")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
