"""The labelled images, with those whose labels are most likely to be wrong first."""

import os
from functools import partial

import numpy as np
import pandas as pd

from distcat.errors import UsageError
from distcat.methods.graph import similarity_matrix
from distcat.methods.suspects import suspicion
from distcat.results.csv_text import as_csv
from distcat.results.evaluate import Labels, Note, known_classes
from distcat.results.export_folder import real
from distcat.results.output_file import output_file
from distcat.results.result import Result
from distcat.sources import archives
from distcat.storage.urls import absolute

COLUMNS = ["path", "label", "likelier_label", "score"]


def suspects(result: Result, labels: Labels | None, note: Note, first_source: str) -> pd.DataFrame:
    """`score` is the log odds of the likeliest other label. Where it is not above 0, no label is likelier."""
    table = result.files[["path", "status"]].assign(category=np.arange(len(result.files)))
    classes, found = known_classes(table, labels, note, lambda: result.files, first_source)
    files = found.fillna(-1).to_numpy(int)
    is_judged = (files >= 0) & (result.nodes[files] >= 0)
    files, (numbers, names) = files[is_judged], pd.factorize(classes[is_judged].to_numpy(), sort=True)
    if len(names) < 2:
        raise UsageError("Labels are judged against each other. Give labels of two classes or more.")
    images = result.edges.images
    matrix = similarity_matrix(result.edges.read(), result.settings.cut)
    vectors = partial(result.encoding.space.centred(images).read, images)
    others, margins = suspicion(matrix, vectors, result.nodes[files], numbers)
    scores = margins.round(3)
    columns = table["path"].to_numpy()[files], names[numbers], np.where(scores > 0, names[others], ""), scores
    listed = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
    return listed.sort_values(["score", "path"], ascending=[False, True], ignore_index=True)


def write_suspects(listed: pd.DataFrame, location: str | os.PathLike[str], labels: Labels | None) -> None:
    if isinstance(labels, str | os.PathLike) and real(absolute(labels)) == real(absolute(location)):
        raise UsageError("The suspects would replace the labels. Give --suspects a new name.")
    with output_file(location, ".csv", _is_a_list_of_suspects) as file:
        file.write_bytes(as_csv(listed, ("label", "likelier_label")))


def _is_a_list_of_suspects(location: str) -> bool:
    with archives.opened(location) as file:
        return file.read(64).replace(b'"', b"").startswith(",".join(COLUMNS).encode() + b"\n")
