"""The weights for GPU workers. They lie in the run beside the model that CPUs run, once a job has needed them."""

import zlib
from contextlib import suppress
from functools import partial

import numpy as np

from distcat.cluster.extraction import stored_weights
from distcat.cluster.gpus import GpuModel, expects_gpus
from distcat.cluster.tasks import Cluster
from distcat.errors import DistcatError
from distcat.features.backbones import is_checkpoint, prepare
from distcat.features.checkpoints import Checkpoints, read_checkpoints
from distcat.settings import FeatureSettings
from distcat.storage.snapshot import mark
from distcat.storage.tables import Damaged, Table


def stored_gpu_model(model: Table, settings: FeatureSettings) -> GpuModel:
    _store(model, settings, stored_weights(model))
    return GpuModel(f"{model.visit}/{model.name}", settings, partial(_load, model))


def leave_checkpoints(cluster: Cluster, model: Table, settings: FeatureSettings, weights: bytes | None) -> None:
    """For a detached driver, which may have no internet. It is sent the `weights`, unless they are in the run."""
    if expects_gpus(cluster, settings):
        with suppress(DistcatError):  # The driver meets the same, and knows whether to go on without GPUs.
            mark(model.folder)
            _store(model, settings, weights or stored_weights(model))


def checkpoints_like(settings: FeatureSettings, weights: bytes) -> Checkpoints:
    """The form for GPUs of the model that `weights` were prepared from."""
    if is_checkpoint(weights):
        return {"model": weights}
    if prepare(settings) != weights:
        raise DistcatError(
            f"The run holds another version of {settings.model} than this machine makes, and only in its form for "
            "CPUs. Give --device cpu, or sort the archive into a new folder."
        )
    return read_checkpoints(settings)


def _store(model: Table, settings: FeatureSettings, weights: bytes) -> None:
    """They are filed under a checksum of the `weights` that CPUs run, and so never stand in for another model."""
    try:
        _load(model, weights)
    except Damaged:
        arrays = {name: np.frombuffer(own, np.uint8) for name, own in checkpoints_like(settings, weights).items()}
        model.save("checkpoints", zlib.crc32(weights), arrays)


def _load(model: Table, weights: bytes | None = None) -> Checkpoints:
    weights = weights or stored_weights(model)
    if is_checkpoint(weights):
        return {"model": weights}
    return {name: values.tobytes() for name, values in model.load("checkpoints", zlib.crc32(weights)).items()}
