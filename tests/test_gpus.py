"""Jobs with GPU workers. Where there is no GPU, the workers' "GPU" is PyTorch's device for the CPU."""

import json
import shutil
import tarfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, Scheduler, SpecCluster, Worker, get_worker
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

import distcat
from distcat.cluster import gpu_extraction, gpus
from distcat.cluster.gpu_weights import leave_checkpoints
from distcat.cluster.gpus import Offer, assigned
from distcat.features import cuda
from tests.archives import SUBJECTS, VIEWS, write_archive
from tests.tiny_model import write_tiny_model
from tests.torch_models import require_torch, write_model, write_text_model

SETTINGS = {"codebook.words": 64, "shortlist.size": 10}
FLOAT16 = {**SETTINGS, "features.precision": "float16"}
IMAGES = len(SUBJECTS) * VIEWS
GPU = {"resources": {"GPU": 1}}


@pytest.fixture(autouse=True)
def _a_gpu(monkeypatch):
    require_torch()
    found = cuda.visible_gpus() or {"uuid": "cpu"}
    monkeypatch.setattr(cuda, "visible_gpus", lambda: dict([min(found.items())]))
    monkeypatch.setattr(gpus, "_held", {})


@contextmanager
def cluster_of(**workers):
    """Real workers in this process, by name."""
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    common = {**local, "nthreads": 1, "memory_limit": None}
    specs = {name: {"cls": Worker, "options": common | options} for name, options in workers.items()}
    with (
        SpecCluster(specs, {"cls": Scheduler, "options": local}) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def mixed():
    with cluster_of(cpu={}, gpu=GPU) as client:
        yield client


@pytest.fixture
def described(monkeypatch):
    """For each call of the GPU's model, its worker and the number of pictures."""
    from distcat.features.torch_backbone import TorchBackbone

    calls, real = [], gpus.GpuModel.backbone

    class Watched:
        def __init__(self, backbone):
            self.backbone, self.resizer = backbone, backbone.resizer

        def of_inputs(self, inputs):
            calls.append((get_worker().name, len(inputs)))
            return TorchBackbone.of_inputs(self.backbone, inputs)

    monkeypatch.setattr(gpus.GpuModel, "backbone", lambda *arguments: Watched(real(*arguments)))
    return calls


@pytest.fixture
def sort(mixed, archive, tiny_model, tmp_path):
    def sort(name="run", source=archive, **options):
        options = {"model": tiny_model, "settings": SETTINGS, "client": mixed} | options
        return distcat.categorize(source, tmp_path / name, len(SUBJECTS), **options)

    return sort


def vectors(run):
    """The network's own, without the histogram of words that follows."""
    return normalize(np.stack(run.embeddings()["embedding"])[:, : -SETTINGS["codebook.words"]])


def precision(run):
    return json.loads(Path(run.location, "run.json").read_text())["result"]["settings"]["features"]["precision"]


def assert_alike(first, second):
    assert (vectors(first) * vectors(second)).sum(axis=1).min() > 0.999
    assert adjusted_rand_score(first.table()["category"].dropna(), second.table()["category"].dropna()) == 1
    assert first.table()[["path", "status", "reason"]].equals(second.table()[["path", "status", "reason"]])


def test_the_gpu_worker_gives_the_categories_that_cpus_do(sort, described, photos):
    (photos / "broken.jpg").write_bytes(b"\xff\xd8\xff nothing more")
    options = {"source": photos, "model": "facebook/dinov2-small"}
    on_cpus = sort("cpu", device="cpu", settings=FLOAT16, **options)
    assert described == []
    on_gpu = sort("gpu", **options)
    assert described == [("gpu", IMAGES)]
    assert_alike(on_cpus, on_gpu)
    assert on_gpu.evaluate()["accuracy"] > 0.95
    assert not gpus._loaded


def test_a_run_from_a_gpu_grows_and_is_searched_without_pytorch(sort, archive, tmp_path, client, monkeypatch):
    run = sort()
    before = run.table().set_index("path")["category"]
    monkeypatch.setattr(cuda, "has_extra", lambda: False)
    after = run.add(write_archive(tmp_path / "more", count=2, seed=1), client=client).table().set_index("path")
    assert after["category"][before.index].equals(before)
    assert (after["status"] == "ok").sum() == IMAGES + 2 * len(SUBJECTS)
    assert precision(run) == "float16"
    assert run.similar(archive / "coins/0-0.jpg", 1)[0]["path"] == str(archive / "coins/0-0.jpg")


def test_int8_and_a_gpus_features_never_share_a_run(sort, mixed, tmp_path, described, extracted):
    run, more = sort("int8", device="cpu"), write_archive(tmp_path / "more", count=1, seed=1)
    with pytest.raises(distcat.DistcatError, match=r"in int8.*features.precision=float16"):
        run.add(more, client=mixed, device="cuda")
    assert (precision(run.add(more, client=mixed)), precision(sort("int8")), described) == ("int8", "int8", [])
    assert (precision(sort("asked", settings={**SETTINGS, "features.precision": "int8"})), described) == ("int8", [])
    assert precision(sort("gpu")) == "float16"
    extracted.clear()
    assert (precision(sort("gpu", preset="default", device="cpu")), extracted) == ("float16", [])


def test_a_gpu_is_not_given_other_weights_than_the_run_holds(sort, mixed, tmp_path, described, capsys):
    run = sort(model=write_tiny_model(tmp_path / "model"), device="cpu", settings=FLOAT16)
    write_tiny_model(tmp_path / "model", seed=1)
    more = write_archive(tmp_path / "more", count=1, seed=1)
    with pytest.raises(distcat.DistcatError, match="another version of"):
        run.add(more, client=mixed, device="cuda")
    assert run.status()["resume"].endswith("--device cuda")
    assert len(run.add(more, client=mixed).table()) == IMAGES + len(SUBJECTS)
    assert described == []
    assert "The GPUs are not used" in capsys.readouterr().err


@pytest.mark.parametrize("preset", ["default", "best"])
def test_another_model_sorts_alike_on_either_device(sort, tmp_path, tiny_siglip, described, preset):
    write_model(tmp_path / "model", "vit")
    settings = {**FLOAT16, "text_model": write_text_model(tmp_path / "siglip", tiny_siglip)}
    options = {"model": tmp_path / "model", "preset": preset, "settings": settings}
    assert_alike(sort("cpu", device="cpu", **options), sort("gpu", **options))
    assert described == [("gpu", IMAGES)]


def test_a_worker_with_room_takes_a_gpu_that_none_declares(sort, described):
    with cluster_of(small={"memory_limit": "5.9GiB"}, first={}, second={}) as client:
        sort(client=client)
        [taker] = [name for name, worker in client.cluster.workers.items() if worker.state.total_resources]
    assert described == [(taker, IMAGES)] != [("small", IMAGES)]


def test_each_gpu_gets_one_worker():
    offers = {
        **{f"undeclared {number}": Offer(False, ["a", "b"]) for number in range(3)},
        "undeclared 3": Offer(False, ["a", "b"], held="a"),
        **{f"declared {number}": Offer(True, ["c", "d", "e"]) for number in (0, 1)},
        "beside the declared": Offer(False, ["e"]),
        "blind": Offer(True, [], problem="sees no GPU"),
        "plain": Offer(False, [], problem="sees no GPU"),
    }
    given = {"undeclared 0": "b", "undeclared 3": "a", "declared 0": "c", "declared 1": "d"}
    assert assigned(offers) == (given, {"blind": "sees no GPU"})


def test_gpu_workers_without_the_extra_are_named_and_work_as_cpus(sort, monkeypatch, capsys):
    monkeypatch.setattr(cuda, "has_extra", lambda: False)
    with pytest.raises(distcat.DistcatError, match=r"tcp://.* lacks PyTorch.*\n.*--device cpu"):
        sort(device="cuda")
    assert sort(settings=FLOAT16).status()["state"] == "finished"
    assert "lacks PyTorch" in capsys.readouterr().err


def test_cpus_do_the_job_if_the_model_fails_on_the_gpu(sort, monkeypatch, capsys):
    monkeypatch.setattr(cuda, "visible_gpus", lambda: {"uuid": "cuda:99"})
    assert sort().status()["result"]["ok"] == IMAGES
    assert "cannot start it" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda", "client": None}, "shows no NVIDIA GPU"),
        ({"device": " GPU", "preset": "classic"}, "on CPUs alone"),
        ({"device": "cuda:1"}, "auto, cpu, cuda.*CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_device_that_cannot_be_had_is_refused_before_any_work(sort, tmp_path, monkeypatch, options, message):
    monkeypatch.setattr(cuda, "visible_gpus", dict)
    with pytest.raises(distcat.DistcatError, match=message):
        sort(**options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_job_whose_gpu_worker_leaves_goes_on_with_another_or_on_cpus(sort, monkeypatch, described, is_replaced):
    monkeypatch.setattr(gpus, "_COUNT_SECONDS", 0.1)
    monkeypatch.setattr(gpus, "_ABSENT_SECONDS", 0)
    monkeypatch.setattr(gpu_extraction, "_TASK_BYTES", 1)
    monkeypatch.setattr(gpu_extraction, "_TASKS_AHEAD", 1)
    with cluster_of(cpu={}, gpu=GPU) as client:
        real = gpu_extraction._tasks

        def leaving_after_the_first(*arguments):
            tasks = real(*arguments)
            yield next(tasks)
            client.retire_workers([client.cluster.workers["gpu"].address])
            if not is_replaced:  # Or else the worker that is left takes the GPU.
                monkeypatch.setattr(cuda, "visible_gpus", dict)
            yield from tasks

        monkeypatch.setattr(gpu_extraction, "_tasks", leaving_after_the_first)
        assert sort(client=client).status()["result"]["ok"] == IMAGES
    assert described == [("gpu", 16)] + is_replaced * [("cpu", IMAGES - 16)]


def test_a_long_pass_over_a_compressed_tar_holds_one_shard_at_a_time(sort, archive, tmp_path, monkeypatch, described):
    monkeypatch.setattr(gpu_extraction, "_TASK_BYTES", 1)
    monkeypatch.setattr("distcat.stages.extract.PASSES", 1)
    with tarfile.open(tmp_path / "photos.tar.gz", "w:gz") as tar:
        tar.add(archive, "photos")
    assert sort(source=tmp_path / "photos.tar.gz").status()["result"]["ok"] == IMAGES
    assert described == [("gpu", 16), ("gpu", IMAGES - 16)]


def test_a_detached_job_needs_no_model_where_it_runs(sort, tmp_path, described, monkeypatch):
    model = write_tiny_model(tmp_path / "model")
    monkeypatch.setattr(
        "distcat.pipeline.leave_checkpoints", lambda *given: leave_checkpoints(*given) or shutil.rmtree(model)
    )
    status = sort(model=model, detach=True, device="cuda").wait()
    assert (status["state"], described) == ("finished", [("gpu", IMAGES)])


def test_a_dry_run_times_the_gpu_and_counts_its_model(mixed, archive, tiny_model, tmp_path, described):
    options = {"model": tiny_model, "settings": FLOAT16, "client": mixed}
    on_cpus, on_gpu = (distcat.estimate(archive, tmp_path / "run", device=own, **options) for own in ("cpu", "auto"))
    assert (on_cpus.gpus, on_gpu.gpus, {worker for worker, _ in described}) == (0, 1, {"gpu"})
    assert on_gpu.storage - on_cpus.storage == pytest.approx((tiny_model / "model.safetensors").stat().st_size, rel=0.1)
    assert "GPUs:    1" in str(on_gpu)
    assert not (tmp_path / "run").exists()
