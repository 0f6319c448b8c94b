import pandas as pd
import pytest

from distcat import UsageError
from distcat.results.evaluate import evaluate


def table(root):
    rows = [("cat/1.jpg", "ok", 0), ("cat/2.jpg", "failed", None), ("dog/1.jpg", "ok", 1), ("dog/2.jpg", "ok", 1)]
    rows += [("dog/notes.txt", "skipped", None)]
    made = pd.DataFrame(rows, columns=["path", "status", "category"]).astype({"category": "Int64"})
    return made.assign(path=f"{root}/" + made["path"])


def test_folders_are_classes_and_a_failed_image_counts_as_wrong():
    measures = evaluate(table("/data"), None, print)
    assert (measures["accuracy"], measures["images"], measures["uncategorised"]) == (0.75, 4, 1)


def test_a_members_folder_is_its_class():
    members = table("zip://train")
    assert evaluate(members.assign(path=members["path"] + "::s3://bucket/a/b.zip"), None, print)["classes"] == 2


def test_a_labelled_file_that_the_run_lacks_counts_as_wrong_and_an_unlabelled_one_not_at_all(tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\ncat/1.jpg,a\ndog/1.jpg,b\nlost.jpg,b\ndog/2.jpg,b\n")
    assert evaluate(table(tmp_path), tmp_path / "labels.csv", print)["accuracy"] == 0.75


def test_labels_may_reach_the_files_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    labels = {tmp_path / "link/cat/1.jpg": "a", tmp_path / "link/dog/1.jpg": "b"}
    assert evaluate(table(tmp_path), labels, print)["accuracy"] == 1


def test_labels_of_other_files_are_refused():
    with pytest.raises(UsageError, match="No labelled file is in the run"):
        evaluate(table("/data"), {"/elsewhere/1.jpg": "a"}, print)


def test_a_mac_side_file_is_no_image_of_its_folder():
    made = table("/data")
    made.loc[1, "path"] = "/data/cat/._1.jpg"
    assert evaluate(made, None, print)["accuracy"] == 1


@pytest.mark.parametrize(
    ("one", "other", "warned"),
    [("Cat", "cat", True), ("hot-dog", "hot dog.", True), ("-1", "1", False), ("1.5", "15", False), ("+", "-", False)],
)
def test_labels_that_differ_only_in_case_or_punctuation_get_a_warning(one, other, warned):
    notes = []
    assert evaluate(table("/data"), {"/data/cat/1.jpg": one, "/data/dog/1.jpg": other}, notes.append)["classes"] == 2
    assert [repr(one) in note and repr(other) in note for note in notes] == [True] * warned


def test_shards_are_never_taken_for_classes_and_other_archives_not_silently():
    def packed(first, second):
        paths = [f"tar://{number}.jpg::file:///{first if number < 2 else second}.tar" for number in range(5)]
        return table("").assign(path=paths)

    with pytest.raises(UsageError, match=r"shards, such as /shard-0\.tar.*--labels"):
        evaluate(packed("shard-0", "shard-1"), None, print)
    notes = []
    assert evaluate(packed("cats", "dogs"), None, notes.append)["classes"] == 2
    assert "/cats.tar" in notes[0]
