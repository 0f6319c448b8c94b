"""A finished result, as the pipeline left it and before any person's edits."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from distcat.errors import UsageError
from distcat.features import unsupported
from distcat.methods.confidence import is_weak
from distcat.settings import Settings
from distcat.stages import format1
from distcat.stages.cut import Categories
from distcat.stages.dedupe import Groups
from distcat.stages.extract import open_features
from distcat.stages.graph import Graph, laid_out
from distcat.storage.outputs import Output, Store, digest
from distcat.storage.record import Record


@dataclass(frozen=True)
class Result:
    store: Store
    settings: Settings
    shards: int
    key: str

    @property
    def output(self) -> Output:
        return self.store.output("result", self.key)

    @cached_property
    def features(self) -> Output:
        return open_features(self.store, self.settings.features, self.shards)

    @cached_property
    def graph(self) -> Graph:
        return laid_out(self.settings, self.features, self.output.load("layout", 0))

    @cached_property
    def categories(self) -> Categories:
        return Categories(**self.graph.output("cut").summary())

    @cached_property
    def files(self) -> pd.DataFrame:
        """A row for each file, in order of path: its manifest row, its facts, and its links to other files.

        `node` is the file's number in the graph, shared by its copies, or -1. `category` is -1 unless `status` is ok.
        """
        return format1.completed_files(pd.read_parquet(io.BytesIO(self.output.summary()["files"].tobytes())))

    @cached_property
    def file_of_node(self) -> np.ndarray:
        """Where in `files` each node's kept copy is; -1 if it has left the archive since the graph was built."""
        kept = self.files[self.files["node"] >= 0].sort_values(["duplicate_of", "version_of"]).drop_duplicates("node")
        places = np.full(len(self.graph.nodes), -1)
        places[kept["node"]] = kept.index
        return places

    @property
    def weak(self) -> bool:
        """Whether the categories say little of the images."""
        return is_weak(self.categories.confidence)

    def pointer(self, categories: int) -> dict[str, Any]:
        """What run.json says of this result."""
        statuses = self.files["status"].value_counts()
        reasons = self.files["reason"]
        kinds = reasons[reasons.str.startswith(unsupported.PREFIX)].str.removeprefix(unsupported.PREFIX)
        featureless = int(((self.files["status"] == "ok") & (self.files["node"] < 0)).any())  # They add a category.
        summary = {
            "files": len(self.files),
            **{status: int(statuses.get(status, 0)) for status in ("ok", "skipped", "failed")},
            "duplicates": int((self.files["duplicate_of"] != "").sum()),
            "categories": categories,
            "levels": {level: count + featureless for level, count in self.categories.levels.items()},
            "edited": categories != self.files["category"][self.files["status"] == "ok"].nunique(),
            "weak": self.weak,
            "unsupported": kinds.value_counts().sort_index().to_dict(),
        }
        settings = self.settings.model_dump(mode="json")
        return {"summary": summary, "settings": settings, "shards": self.shards, "key": self.key}


def load_result(store: Store, record: Record) -> Result:
    if record.result is None:
        raise UsageError(
            f"{store.folder} has no result yet. See `distcat status {store.folder}`, "
            f"and `distcat run -o {store.folder}` to finish it."
        )
    return Result(
        store, Settings.model_validate(record.result["settings"]), record.result["shards"], record.result["key"]
    )


def store_result(store: Store, settings: Settings, groups: Groups, graph: Graph, categories: Categories) -> Result:
    table = np.frombuffer(assigned(settings, groups, graph, categories).to_parquet(index=False), np.uint8)
    result = Result(store, settings, groups.images.features.shards, digest(table, graph.output("cut").key))
    result.output.save("layout", 0, graph.layout())
    result.output.finish(0, {"files": table})
    vars(result)["graph"] = graph  # As the cached property would load it, without a second copy.
    return result


def assigned(settings: Settings, groups: Groups, graph: Graph, categories: Categories) -> pd.DataFrame:
    """The files with their nodes' values.

    An image with no features has confidence 0. Such images make a last category of their own, unless the number of
    categories was given: then they join the largest.
    """
    files = groups.files.sort_values("path", ignore_index=True)
    node, usable = np.append(graph.node_of, -1)[files["image"]], files["status"] == "ok"
    featureless = 0 if isinstance(settings.cut.k, int) else categories.labels.max(initial=-1) + 1
    return files.drop(columns=["address", "removed", "image", "passing", "signed"]).assign(
        node=node,
        category=np.where(usable, np.append(categories.labels, featureless)[node], -1),
        confidence=np.where(usable, np.append(categories.confidence, 0)[node], np.nan),
        outlier_score=np.where(usable, np.append(categories.outlier_score, 1)[node], np.nan),
    )
