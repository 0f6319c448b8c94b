"""A picture from outside the archive, described in this process as the run's own images were."""

from functools import cached_property

import numpy as np

from distcat.cluster.extraction import load_backbone
from distcat.errors import DistcatError, UsageError
from distcat.features.backbones import Backbone
from distcat.features.decoding import BadImage, decode
from distcat.results.result import Result
from distcat.stages.encode import name_words
from distcat.stages.extract import feature_table
from distcat.storage.tables import Arrays


def require_pictures(result: Result, command: str) -> None:
    if not result.usable["width"].any():
        raise UsageError(
            f"`distcat {command}` needs the images, and this run has only their embeddings. Sort them with "
            "`distcat run SOURCE --embeddings FILE.parquet -o NEW_RUN`."
        )


class Describer:
    def __init__(self, result: Result) -> None:
        self._result = result

    def __call__(self, data: bytes) -> Arrays:
        """The picture's features and words, as one stored row. Raises NotAnImage or BadImage."""
        settings = self._result.settings.features
        if not self._result.edges.images.has_local_features:
            raise UsageError(
                "This run was sorted by your embeddings, so it cannot describe a picture that is not in it. "
                "Give a `path` of its table."
            )
        found = self._backbone([decode(data, settings.side).pixels])
        if not found["counts"][0]:
            raise BadImage("it has no features to compare")
        return found | {"words": name_words(found, self._codebook, settings.binary)}

    @cached_property
    def _backbone(self) -> Backbone:
        result = self._result
        if feature_table(result.store, result.settings).name != result.features.name:
            raise DistcatError(
                "This distcat computes other features than the run holds. "
                f"`distcat run -o {result.store.folder}` extracts them again, and keeps the categories."
            )
        return load_backbone(result.table("model"), result.settings.features)

    @cached_property
    def _codebook(self) -> np.ndarray:
        return self._result.encoding.codebook.summary()["words"]
