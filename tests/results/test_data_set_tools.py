import pandas as pd
import pytest

import distcat
from distcat.errors import UsageError
from distcat.results.evaluate import folder_of


def test_per_category_takes_so_many_of_each_categorys_surer_half(finished, tmp_path):
    run = distcat.open_run(finished)
    table = run.table().dropna(subset="category").set_index("path")
    assert run.export(tmp_path / "two", per_category=2)["images"] == 2 * table["category"].nunique()
    picked = [link.readlink().as_posix() for link in tmp_path.glob("two/*/*") if link.is_symlink()]
    is_surer = table["confidence"] >= table.groupby("category")["confidence"].transform("median")
    assert picked
    assert is_surer[picked].all()
    assert run.export(tmp_path / "all", per_category=999)["images"] == (table["duplicate_of"] == "").sum()
    with pytest.raises(UsageError, match="at least 1"):
        run.export(tmp_path / "none", per_category=0)


def test_a_wrong_label_heads_the_suspects_with_the_right_one_beside_it(finished, tmp_path):
    run, file = distcat.open_run(finished), tmp_path / "suspects.csv"
    labels = {path: f"={folder_of(path)}" for path in run.embeddings()["path"]}
    first, *_, last = labels
    run.suspects(file=file)
    listed = run.suspects(labels | {first: labels[last]}, file)
    assert listed.iloc[0, :3].tolist() == [first, labels[last], labels[first]]
    assert pd.read_csv(file)["likelier_label"][0] == f"'{labels[first]}"
    with pytest.raises(UsageError, match="exists"):
        run.suspects(file=finished / "categories.csv")
    with pytest.raises(UsageError, match="two classes"):
        run.suspects({first: "one"})
