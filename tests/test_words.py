"""Names, search and classes with the real image-text model, through the command."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.archives import cli, write_archive

pytestmark = pytest.mark.slow

SUBJECTS = ("cat", "coffee", "coins", "motorcycle", "rocket")


def ran(*arguments):
    done = cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def names(run):
    table = pd.read_parquet(run / "categories.parquet")
    table["all"] = table["name"] + "; " + table["other_names"]
    return table.groupby(table["path"].map(lambda path: Path(path).parent.name))["all"].agg(lambda own: own.mode()[0])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_archive(tmp_path_factory.mktemp("words"), SUBJECTS, count=6)


def test_a_default_run_is_named_searched_and_classified(photos, tmp_path):
    assert f"distcat name {tmp_path}" in ran("run", photos, "-o", tmp_path, "-k", 5)
    assert "motorcycle" in ran("name", tmp_path)
    assert all(subject.removesuffix("s") in words for subject, words in names(tmp_path).drop("coffee").items())

    found = json.loads(ran("search", tmp_path, "a cup of coffee", "-n", 5, "--json"))
    assert {Path(row["path"]).parent.name for row in found} == {"coffee"}

    ran("classify", tmp_path, "--classes", "pets,drinks,zebra")
    table = pd.read_parquet(tmp_path / "categories.parquet").query("name_source == 'user'")
    pairs = set(zip(table["path"].map(lambda path: Path(path).parent.name), table["name"], strict=True))
    assert pairs == {("cat", "pets"), ("coffee", "drinks")}


def test_best_sorts_and_names(photos, tmp_path):
    assert "distcat name" not in ran("run", photos, "-o", tmp_path, "-k", 5, "--preset", "best")
    assert json.loads(ran("evaluate", tmp_path, "--json"))["accuracy"] == 1
    assert "motorcycle" in names(tmp_path)["motorcycle"]
