"""`classify` by examples, which needs no model."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import distcat
from distcat import UsageError
from tests.archives import VIEWS, cli, snapshot, write_archive


def names(run):
    """For each subject, the names of its images' categories."""
    table = run.table()
    return table.groupby(table["path"].map(lambda path: Path(path).parent.name))["name"].agg(set).to_dict()


def labels(archive, count=2, **classes):
    return {archive / subject / f"0-{n}.jpg": name for subject, name in classes.items() for n in range(count)}


def test_examples_sort_their_like_and_leave_the_rest(run, archive):
    before = names(run)
    found = run.classify(examples=labels(archive, astronaut="people", coins="money"))
    assert names(run) == {"astronaut": {"people"}, "coins": {"money"}, "motorcycle": before["motorcycle"]}
    assert (found["classes"], found["outside"]) == ({"money": VIEWS, "people": VIEWS}, VIEWS)
    assert run.table().groupby("name_source").size().to_dict() == {"": VIEWS, "user": 2 * VIEWS}


def test_a_folder_of_examples_may_hold_copies_and_other_pictures(run, archive, tmp_path):
    write_archive(tmp_path / "examples", ["coins"], count=2, seed=5)
    (tmp_path / "examples/Bikes/2019").mkdir(parents=True)
    for number in range(2):
        shutil.copy(archive / f"motorcycle/0-{number}.jpg", tmp_path / "examples/Bikes/2019")
    (tmp_path / "examples/Bikes/notes.txt").write_text("no picture")
    done = cli("classify", run.location, "--examples", tmp_path / "examples")
    assert done.returncode == 0, done.stderr
    assert "notes.txt" in done.stderr
    assert (names(run)["coins"], names(run)["motorcycle"]) == ({"coins"}, {"Bikes"})
    assert run.table().set_index("path").loc[str(archive / "motorcycle/0-0.jpg"), "confidence"] == 1


def test_a_given_label_holds_against_the_evidence_and_another_cut(run, archive, sort):
    odd = archive / "coins/0-7.jpg"
    run.classify(examples=labels(archive, 4, astronaut="people", coins="money") | {odd: "people"})
    classified = run.table().query("name_source == 'user'")["name"]
    sort(archive, run.location, k=2)
    assert run.table().set_index("path").loc[str(odd), "name"] == "people"
    assert run.table().query("name_source == 'user'")["name"].equals(classified)


def test_each_use_replaces_the_last_and_undo_takes_it_back(run, archive):
    plain = run.table()
    run.classify(examples=labels(archive, astronaut="people"))
    first = run.table()
    assert not first["confidence"].equals(plain["confidence"])
    run.classify(examples=labels(archive, coins="money"))
    assert "people" not in set(run.table()["name"])
    pd.testing.assert_frame_equal(run.undo().table(), first)
    pd.testing.assert_frame_equal(run.undo().table(), plain)


def test_a_move_outlasts_classify_and_a_dropped_class_keeps_only_that(run, archive):
    moved = str(archive / "coins/0-7.jpg")
    run.classify(examples=labels(archive, astronaut="people"))
    run.edit({"moves": {moved: "people"}})
    run.classify(examples=labels(archive, coins="money"))
    assert run.table().query("name == 'people'")["path"].tolist() == [moved]


def test_moves_are_examples_on_request(run, archive):
    with pytest.raises(UsageError, match="No image has been moved"):
        run.classify(use_moves=True)
    run.edit({"moves": {str(path): name for path, name in labels(archive, coins="money").items()}})
    assert names(run)["coins"] != {"money"}
    run.classify(use_moves=True)
    assert names(run)["coins"] == {"money"}


def test_added_images_follow_the_classes(run, archive, client, tmp_path):
    run.classify(examples=labels(archive, coins="money"))
    run.add(write_archive(tmp_path / "more", ["coins"], count=2, seed=3), client=client)
    assert names(run)["coins"] == {"money"}
    assert "money" not in set(run.undo().table()["name"])


def test_the_list_to_label_is_filled_in_and_given_back(run, archive):
    before = run.table()
    first = Path(run.classify(to_label=6)["to_label"])
    pd.testing.assert_frame_equal(run.table(), before)
    asked = pd.read_csv(first)
    asked["label"] = ["=" + Path(path).parent.name for path in asked["path"]]
    assert asked["label"].nunique() == 3
    asked.to_csv(first, index=False, sep=";")
    filled = first.read_bytes()

    second = run.classify(examples=first, to_label=3)["to_label"]
    assert first.read_bytes() == filled
    assert set(pd.read_csv(second)["label"].dropna()) == {"'=astronaut", "'=coins", "'=motorcycle"}
    assert not set(pd.read_csv(second)["path"][:3]) & set(asked["path"])
    assert set(run.classify(examples=second)["classes"]) == set(asked["label"])


def test_the_order_and_the_spelling_of_examples_change_nothing(run, archive):
    given = labels(archive, 3, astronaut="Sea lion", coins="money")
    run.classify(examples=given)
    first = run.table()
    run.undo().classify(examples=dict(reversed((given | labels(archive, 1, astronaut="sea_lion")).items())))
    assert run.table()[["name", "confidence"]].equals(first[["name", "confidence"]])


def test_wrong_examples_are_refused_and_leave_no_trace(run, archive, finished, tmp_path):
    before, picture = snapshot(finished), archive / "coins/0-0.jpg"
    for examples, cause in [
        ([{picture: "a"}, {shutil.copy(picture, tmp_path): "b"}], "two labels"),
        ({tmp_path / "absent.jpg": "a"}, r"absent\.jpg"),
        (archive / "coins", "a folder for each class"),
        (tmp_path / "absent", "does not exist"),
    ]:
        with pytest.raises(UsageError, match=cause):
            run.classify(examples=examples)
    assert snapshot(finished) == before
    assert distcat.open_run(finished).status()["state"] == "finished"
