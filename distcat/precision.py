"""Choosing a run's arithmetic as it begins. Features in int8 and in floating point must never share a table.

They differ by enough that alike images, such as scanned pages, would group by the device that extracted them.
"""

from dataclasses import replace

from distcat.cluster.gpus import expects_gpus
from distcat.cluster.tasks import Cluster
from distcat.features.backbones import backbone_of
from distcat.request import Request
from distcat.settings import Settings
from distcat.stages.extract import feature_table
from distcat.storage.tables import Store


def in_float16(settings: Settings) -> Settings:
    return settings.model_copy(update={"features": settings.features.model_copy(update={"precision": "float16"})})


def with_precision(request: Request, store: Store, cluster: Cluster) -> Request:
    """The default of int8 gives way to float16 if the run has only features in that, or has none and will have GPUs."""
    settings, half = request.settings, in_float16(request.settings)
    if request.names_precision or settings.features.precision != "int8":
        return request
    if not backbone_of(settings.features).has_gpu_form or feature_table(store, settings).finished():
        return request
    if feature_table(store, half).finished() or expects_gpus(cluster, half.features):
        request = replace(request, snapshot=replace(request.snapshot, settings=half.model_dump(mode="json")))
    return replace(request, names_precision=True)  # A detached driver must not choose again.
