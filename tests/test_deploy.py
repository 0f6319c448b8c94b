"""Each file in deploy/, checked by its own tool's parser or schema. The batch script runs on stand-ins for SLURM."""

import importlib
import importlib.util
import json
import os
import re
import runpy
import shlex
import shutil
import stat
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import psutil
import pytest
import yaml
from dask.utils import parse_bytes

import distcat
from distcat.cluster import gpus
from tests.s3_server import require

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy"
LOOPBACK = next(name for name in psutil.net_if_addrs() if name.startswith("lo"))


def need(module):
    require(importlib.util.find_spec(module), module)
    return importlib.import_module(module)


def parse_dask_command(words):
    """The options as Dask's own command line reads them."""
    assert words[0] == "dask"
    command = importlib.import_module(f"distributed.cli.dask_{words[1]}").main
    options = command.make_context(words[1], words[2:]).params
    assert not options["preload_argv"]  # where Dask puts the options that it does not know
    return options


def manifests():
    paths = (DEPLOY / "kubernetes").glob("*.yaml")
    return {manifest["kind"]: manifest for path in paths for manifest in yaml.safe_load_all(path.read_text())}


def compose_config(*files, **variables):
    require(shutil.which("docker-compose"), "docker-compose")
    options = [word for name in ("compose.yaml", *files) for word in ("-f", DEPLOY / name)]
    command = ["docker-compose", *options, "--profile", "command", "config", "--format", "json"]
    return subprocess.run(command, env={"PATH": os.environ["PATH"], **variables}, capture_output=True, text=True)


def test_the_image_installs_this_checkout_and_does_not_run_as_root():
    steps = need("dockerfile").parse_file(str(DEPLOY / "Dockerfile"))
    assert {step.cmd for step in steps} == {"FROM", "ARG", "COPY", "RUN", "USER", "WORKDIR", "CMD"}
    copied = {name for step in steps if step.cmd == "COPY" for name in step.value[:-1]}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert copied >= {"pyproject.toml", "distcat", project["readme"]}
    assert all((ROOT / name).exists() for name in copied)
    assert copied == set(re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M))
    (install,) = (step.value[0] for step in steps if step.cmd == "RUN")
    named = re.findall(r"\[(.*)\]", install)[0]
    for extras, expected in ("", {"s3", "tls"}), ("torch", {"s3", "tls", "torch"}):
        found = subprocess.check_output(["sh", "-c", f'printf %s "{named}"'], env={"EXTRAS": extras}, text=True)
        assert set(found.split(",")) == expected <= set(project["optional-dependencies"])
    assert [step.value for step in steps if step.cmd == "USER"] == [("1000",)]


def test_compose_publishes_only_the_dashboard_and_s3_and_only_on_loopback():
    result = compose_config(DISTCAT_S3_SECRET="dummy")
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    published = {
        (port["host_ip"], port["target"]) for service in services.values() for port in service.get("ports", [])
    }
    assert published == {("127.0.0.1", 8787), ("127.0.0.1", 8333)}
    port = parse_dask_command(services["scheduler"]["command"])["port"]
    assert parse_dask_command(services["worker"]["command"])["scheduler"] == f"tcp://scheduler:{port}"
    assert {service["environment"]["AWS_SECRET_ACCESS_KEY"] for service in services.values()} == {"dummy"}


def test_compose_gives_one_gpu_to_a_worker_that_declares_it():
    result = compose_config("compose.gpu.yaml", DISTCAT_S3_SECRET="dummy")
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    worker, gpu = services["worker"], services["gpu-worker"]
    assert (gpu["image"], gpu["environment"]) == (worker["image"], worker["environment"])
    assert services["scheduler"]["build"]["args"] == {"EXTRAS": "torch"}
    assert [device["count"] for device in gpu["deploy"]["resources"]["reservations"]["devices"]] == [1]
    assert_is_a_gpu_worker(gpu["command"])


def assert_is_a_gpu_worker(command):
    options = parse_dask_command(command)
    assert options["resources"] == f"{gpus.RESOURCE}=1"
    assert parse_bytes(options["memory_limit"]) >= gpus._LEAST_MEMORY


def test_compose_has_no_default_secret():
    result = compose_config()
    assert result.returncode != 0
    assert "DISTCAT_S3_SECRET" in result.stderr


def test_seaweedfs_knows_every_option_that_compose_gives_it():
    require(shutil.which("weed"), "SeaweedFS (weed)")
    usage = subprocess.run(["weed", "server", "-h"], capture_output=True, text=True)
    known = set(re.findall(r"^\s+(-\S+)", usage.stdout + usage.stderr, re.M))
    command = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["s3"]["command"]
    assert {option.partition("=")[0] for option in command[1:]} <= known


@pytest.mark.parametrize("kind", ["Namespace", "NetworkPolicy", "Job"])
def test_manifests_fit_the_kubernetes_schema(kind):
    need("kubernetes_validate").validate(manifests()[kind], "1.32", strict=True)


def closed(schema):
    """The schema with unknown fields refused, as kubectl refuses them."""
    if not isinstance(schema, dict):
        return schema
    refusal = {"additionalProperties": False} if "properties" in schema and "type" in schema else {}
    return refusal | {key: closed(value) for key, value in schema.items()}


@pytest.mark.parametrize("kind", ["DaskCluster", "DaskWorkerGroup"])
def test_the_dask_cluster_fits_the_operators_schema(kind):
    package = importlib.util.find_spec("dask_kubernetes")  # not imported: only its definitions are needed
    require(package, "dask-kubernetes")
    (path,) = Path(package.origin).parent.glob(f"operator/deployment/helm/*/crds/{kind.lower()}.yaml")
    definition = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    (version,) = definition["versions"]
    cluster = manifests()[kind]
    assert cluster["apiVersion"] == f"{definition['group']}/{version['name']}"
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    need("jsonschema").Draft4Validator(schema).validate(cluster["spec"])


def test_the_kubernetes_job_finds_a_scheduler_that_is_not_public():
    cluster, job = manifests()["DaskCluster"], manifests()["Job"]
    scheduler = cluster["spec"]["scheduler"]
    assert scheduler["service"]["type"] == "ClusterIP"
    assert set(manifests()) == {"Namespace", "NetworkPolicy", "DaskCluster", "DaskWorkerGroup", "Job"}
    port = parse_dask_command(scheduler["spec"]["containers"][0]["args"])["port"]
    assert parse_dask_command(cluster["spec"]["worker"]["spec"]["containers"][0]["args"])["nthreads"] == 1
    arguments = job["spec"]["template"]["spec"]["containers"][0]["args"]
    assert arguments[-2:] == ["--scheduler", f"tcp://{cluster['metadata']['name']}-scheduler:{port}"]


def test_the_gpu_workers_join_that_cluster_with_a_gpu_each():
    group = manifests()["DaskWorkerGroup"]["spec"]
    [container] = group["worker"]["spec"]["containers"]
    assert group["cluster"] == manifests()["DaskCluster"]["metadata"]["name"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert_is_a_gpu_worker(container["args"])


def test_kubernetes_tries_again_unless_the_call_was_wrong_or_the_job_was_cancelled():
    final, evicted = manifests()["Job"]["spec"]["podFailurePolicy"]["rules"]
    assert (final["action"], final["onExitCodes"]["values"]) == ("FailJob", [distcat.UsageError.exit_status, 3])
    assert (evicted["action"], evicted["onPodConditions"][0]["type"]) == ("Ignore", "DisruptionTarget")


def test_the_manual_waits_for_the_schedulers_deployment_before_it_starts_the_job():
    """The operator calls a cluster Running as soon as it has a Service, with or without a scheduler behind it."""
    package = importlib.util.find_spec("dask_kubernetes")
    require(package, "dask-kubernetes")
    template = runpy.run_path(str(Path(package.origin).with_name("constants.py")))["SCHEDULER_NAME_TEMPLATE"]
    cluster, manual = manifests()["DaskCluster"], (ROOT / "docs/deploy.md").read_text()
    waiting = f"rollout status deployment/{template.format(cluster_name=cluster['metadata']['name'])} "
    assert manual.index(waiting) < manual.index("fill deploy/kubernetes/job.yaml")
    assert "readinessProbe" in cluster["spec"]["scheduler"]["spec"]["containers"][0]


def test_slurm_workers_use_tls_with_private_keys(tmp_path):
    need("dask_jobqueue")
    script = runpy.run_path(str(DEPLOY / "slurm" / "categorize.py"))
    given = ["--cores", "2", "--partition", "cpu", "--interface", LOOPBACK, "--keys", str(tmp_path)]
    with script["make_cluster"](script["parse"](["photos", "-o", "run", *given])) as cluster:
        job = cluster.job_script()
        assert cluster.scheduler.http_server.address == "127.0.0.1"
    assert {"#SBATCH -p cpu", "#SBATCH --cpus-per-task=2", "#SBATCH --mem=8G"} <= set(job.splitlines())
    subprocess.run(["bash", "-n", "-c", job], check=True)
    words = shlex.split(job.strip().splitlines()[-1])
    worker = parse_dask_command(["dask", "worker", *words[3:]])
    assert worker["scheduler"].startswith("tls://127.0.0.1:")
    assert (worker["nthreads"], worker["dashboard_address"]) == (1, "127.0.0.1:0")
    assert Path(worker["tls_key"]).parent == tmp_path
    assert stat.S_IMODE(Path(worker["tls_key"]).stat().st_mode) == 0o600


def test_slurm_workers_with_gpus_have_room_to_take_one(tmp_path):
    need("dask_jobqueue")
    script = runpy.run_path(str(DEPLOY / "slurm" / "categorize.py"))
    given = ["photos", "-o", "run", "--gpus", "2", "--interface", LOOPBACK, "--keys", str(tmp_path)]
    with script["make_cluster"](script["parse"](given)) as cluster:
        lines = cluster.job_script().strip().splitlines()
    assert "#SBATCH --gres=gpu:2" in lines
    worker = parse_dask_command(["dask", "worker", *shlex.split(lines[-1])[3:]])
    assert parse_bytes(worker["memory_limit"]) >= gpus._LEAST_MEMORY


# A queue in which no job ever starts: a file for each, which holds its script.
SBATCH = 'cp "$1" "$HOME/queue/$$" && echo "Submitted batch job $$"'
SCANCEL = """for word; do case $word in
    --name=*) grep -rlx -- "#SBATCH -J ${word#*=}" "$HOME/queue" | xargs rm -f ;;
    [0-9]*) rm -f "$HOME/queue/$word" ;;
esac; done"""


@pytest.mark.parametrize(("ending", "status"), [("time limit", 130), ("out of memory", 137)])
def test_a_batch_job_leaves_neither_queued_workers_nor_keys(archive, tmp_path, ending, status):
    need("dask_jobqueue")
    for name, body in {"sbatch": SBATCH, "scancel": SCANCEL, "python": f'exec "{sys.executable}" "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (queue := tmp_path / "queue").mkdir()
    (another := queue / "1").write_text("#SBATCH -J distcat-worker-77\n")
    env = os.environ | {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    arguments = [archive, "-o", tmp_path / "run", "--jobs", "2", "--interface", LOOPBACK]
    with subprocess.Popen(["bash", "deploy/slurm/categorize.sbatch", *arguments], cwd=ROOT, env=env) as batch:
        while len(list(queue.iterdir())) < 3:
            assert batch.poll() is None
            time.sleep(0.05)
        assert list(tmp_path.glob(".distcat-keys/*/.*key*"))
        driver = psutil.Process(batch.pid).children()[0].children()[0]
        if ending == "time limit":
            driver.terminate()
            batch.terminate()
        else:
            driver.kill()
    assert batch.returncode == status
    assert (list(queue.iterdir()), list(tmp_path.glob(".distcat-keys/*"))) == ([another], [])
