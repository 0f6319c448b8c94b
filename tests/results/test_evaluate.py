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
    measures = evaluate(table("/data"), None)
    assert (measures["accuracy"], measures["images"], measures["uncategorised"]) == (0.75, 4, 1)


def test_a_members_folder_is_its_class():
    members = table("zip://train")
    assert evaluate(members.assign(path=members["path"] + "::s3://bucket/a/b.zip"), None)["classes"] == 2


def test_a_labelled_file_that_the_run_lacks_counts_as_wrong_and_an_unlabelled_one_not_at_all(tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\ncat/1.jpg,a\ndog/1.jpg,b\nlost.jpg,b\ndog/2.jpg,b\n")
    assert evaluate(table(tmp_path), tmp_path / "labels.csv")["accuracy"] == 0.75


def test_labels_may_reach_the_files_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    labels = {tmp_path / "link/cat/1.jpg": "a", tmp_path / "link/dog/1.jpg": "b"}
    assert evaluate(table(tmp_path), labels)["accuracy"] == 1


def test_labels_of_other_files_are_refused():
    with pytest.raises(UsageError, match="No labelled file is in the run"):
        evaluate(table("/data"), {"/elsewhere/1.jpg": "a"})
