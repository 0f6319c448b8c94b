"""Splitting, discarding and taking back, in edits.json and in Python."""

import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

import distcat
from distcat import cli
from tests.archives import write_archive
from tests.results.browsing import named, sizes


def grouped(run):
    """Each category's name, if it has one, and its paths."""
    table = run.table()
    table["name"] = table["name"].where(table["name_source"] == "user", "")
    return {(own["name"].iloc[0], *own["path"]) for _, own in table.groupby("category")}


def test_a_split_is_as_previewed_needs_no_extraction_and_outlasts_a_cut(sort, run, extracted, capsys):
    before = run.table()
    preview = run.edit({"merges": [[0, 1, 2]], "names": {0: "all"}}).preview_split(0, 3)
    assert sizes(run) == {"all": 24}
    assert (pd.crosstab(preview["part"], before["category"]).max(axis=1) >= 7).all()
    table = run.edit({"splits": {0: 3}}).table()
    assert table["name"].tolist() == preview["part"].map({0: "all", 1: "category_003", 2: "category_004"}).tolist()
    assert table["confidence"].equals(before["confidence"])
    assert extracted == []

    parts = grouped(run.edit({"names": {3: "second"}}))
    assert grouped(run.edit({"splits": {0: 3}})) == parts  # The same file again splits no further.
    assert grouped(sort(None, run.location, 1)) == parts
    assert "not in force" not in capsys.readouterr().err


def test_discarded_images_stay_in_the_table_and_out_of_exports(sort, photos, tmp_path, client, capsys):
    shutil.copy(photos / "coins/0-0.jpg", photos / "copy.jpg")
    run = sort(photos, tmp_path / "run")
    before = run.table()
    other = int(before["category"][before["path"].str.endswith("astronaut/0-0.jpg")].iloc[0])
    spared, *whole = before["path"][before["category"] == other]
    run.export(out := tmp_path / "out")
    table = run.edit({"discard": [other, "copy.jpg"], "moves": {spared: "spared"}}).table()
    discarded = {*whole, f"{photos}/copy.jpg", f"{photos}/coins/0-0.jpg"}
    assert set(table["path"][table["discarded"]]) == discarded
    assert table["category"][table["discarded"]].equals(before["category"][table["discarded"]])
    assert run.status()["result"]["discarded"] == len(discarded)

    kept = set(table["path"]) - discarded
    assert run.export(out)["images"] == len(kept)
    assert f"({len(discarded)} discarded)" in capsys.readouterr().err
    assert {str(link.readlink()) for link in out.glob("*/*")} == set(run.embeddings()["path"]) == kept

    run.add(write_archive(tmp_path / "more", count=1, seed=1), client=client)
    table = sort(None, run.location, 2).edit({"restore": ["coins/0-0.jpg"]}).table()
    assert set(table["path"][table["discarded"]]) == set(whole)
    with pytest.raises(distcat.UsageError, match="Every image is discarded"):
        run.edit({"discard": table["category"].unique().tolist()}).export(out)


MOVE, OTHER_MOVE = "coins/0-0.jpg", "astronaut/0-0.jpg"


@pytest.mark.parametrize(
    ("taken_back", "later"),
    [
        ({"moves": {MOVE: 0, OTHER_MOVE: 1, "motorcycle/0-0.jpg": 2}}, [{"names": {0: "a", 1: "b", 2: "c"}}]),
        ({"merges": [[0, 1]]}, [{"names": {0: "a"}}, {"names": {0: "b"}}]),
        ({"names": {0: "a"}}, [{"moves": {MOVE: 0, OTHER_MOVE: 0}}, {"merges": [[0, 1]]}]),
        ({"moves": {MOVE: "mine"}}, [{"moves": {OTHER_MOVE: "mine"}}]),
        ({"splits": {0: 2}}, [{"names": {0: "a"}}, {"merges": [[0, 2]]}]),
        ({"discard": [1]}, [{"names": {1: "a"}}]),
    ],
    ids=["move", "merge", "name", "new category", "split", "discard"],
)
def test_taking_back_an_earlier_edit_gives_what_the_later_ones_alone_would(run, tmp_path, taken_back, later):
    without = distcat.open_run(shutil.copytree(run.location, tmp_path / "without"))
    run.edit(taken_back)
    for edits in later:
        run.edit(edits)
        without.edit(edits)
    with_it = grouped(run)
    assert grouped(run.undo(0)) == grouped(without)
    assert not run.table()["discarded"].any()
    assert grouped(run.edit({"take_back": [len(later) + 1]})) == with_it


def test_a_name_whose_category_was_taken_back_is_listed(run, capsys):
    before = grouped(run)
    assert grouped(run.edit({"splits": {0: 2}}).edit({"names": {3: "part"}}).undo(0)) == before
    assert "the name 'part', whose category was taken back (edit 1)" in capsys.readouterr().err


def test_the_command_lists_edits_and_takes_one_back(run):
    run.edit({"names": {0: "cats"}}).edit({"moves": {MOVE: "mine"}, "discard": [OTHER_MOVE]})
    assert CliRunner().invoke(cli.app, ["edit", run.location, "--take-back", "0"]).exit_code == 0
    listed = CliRunner().invoke(cli.app, ["edit", run.location, "--history"]).stdout.splitlines()
    assert [line[29:] for line in listed] == [
        "taken back  Renamed category_000 to cats",
        "in force    Moved 1 image to mine; discarded 1 image",
        "in force    Took back edit 0",
    ]
    assert len(run.undo(0).history()) == 3  # It is taken back already.


def test_a_category_that_a_file_empties_gives_up_its_name(run):
    first, second = named(run.edit({"names": {0: "cats"}}), "cats"), named(run, "category_001")
    assert named(run.edit({"moves": dict.fromkeys(first, 2), "names": {1: "cats"}}), "cats") == second


@pytest.mark.parametrize("is_cut_first", [True, False])
@pytest.mark.parametrize("taken_back", [0, 3])
def test_another_cut_does_not_change_what_taking_back_does(sort, run, tmp_path, taken_back, is_cut_first):
    table = run.table()
    strays = table["path"][table["category"] == 0][:2]
    run.edit({"moves": dict.fromkeys(strays, "strays")}).edit({"names": {0: "first"}}).edit({"names": {1: "second"}})
    run.edit({"splits": {1: 2}}).edit({"names": {4: "part"}}).edit({"names": {2: "third"}})
    expected = grouped(distcat.open_run(shutil.copytree(run.location, tmp_path / "uncut")).undo(taken_back))
    assert {name for name, *_ in expected} == {"first", "second", "third", "strays" if taken_back else "part"}
    cut = sort(None, run.location, 1).undo(taken_back) if is_cut_first else sort(None, run.undo(taken_back).location, 1)
    assert grouped(cut) == expected


def test_undo_reverses_the_taking_back_of_an_earlier_edit(run):
    both = grouped(run.edit({"names": {0: "first"}}).edit({"names": {1: "second"}}))
    assert grouped(run.undo(0).undo()) == both
    assert {name for name, *_ in grouped(run.undo())} == {"first", ""}
