import json
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import distcat
from distcat.results import edits_file
from distcat.storage.folder import Folder
from distcat.storage.lease import Lease
from tests.archives import snapshot, write_archive


def members(run, number):
    table = run.table()
    return table["path"][table["category"] == number].tolist()


def names(run):
    return run.table().set_index("path")["name"]


def report_of(run):
    with run._result() as result:
        return result.report


def test_edits_change_both_tables_and_the_summary_once(run, finished, tmp_path):
    first, second, third = (members(run, number) for number in range(3))
    edits = {"names": {"2": "coins"}, "merges": [[1, 2]], "moves": {first[0]: "2", first[1]: "mine", first[2]: "Mine"}}
    (file := tmp_path / "edits.json").write_text(json.dumps(edits))
    untouched = snapshot(finished, "report/data/shard*") | snapshot(finished, "similarity.npz")

    table = run.edit(file).table()
    assert members(run, 1) == sorted([first[0], *second, *third])
    assert members(run, 3) == first[1:3]
    assert dict(zip(table["category"], table["name"], strict=True)) == {0: "category_000", 1: "coins", 3: "mine"}
    assert (table["confidence"][table["path"].isin(first[:3])] == 1).all()
    assert pd.read_csv(finished / "categories.csv")["name"].tolist() == table["name"].tolist()
    assert untouched.items() <= snapshot(finished).items()

    written = {name: (finished / name).read_bytes() for name in ("categories.csv", "edits/journal/0")}
    assert run.edit(file).table().equals(table)
    assert not (finished / "edits/journal/1").exists()
    assert written == {name: (finished / name).read_bytes() for name in written}

    run.edit(edits | {"merges": [[1, 2], [0, 3]]})  # The same file, grown.
    assert run.status()["state"] == "finished"
    assert run.status()["result"]["categories"] == run.table()["category"].nunique() == 2


def test_a_name_can_be_changed_back_and_forth(run):
    for name in "cats", "dogs", "cats", "":
        assert set(names(run.edit({"names": {0: name}}))[members(run, 0)]) == {name or "category_000"}


def test_edits_outlast_resuming_adding_renamed_files_and_new_cuts(sort, client, photos, tmp_path, capsys):
    shutil.copy(photos / "coins/0-0.jpg", photos / "coins/a copy.jpg")
    sort = partial(sort, settings={"shortlist.size": 50})  # the default, under which one image outvotes no category
    run = sort(photos, tmp_path / "run")
    coins = run.table().set_index("path")["category"][f"{photos}/coins/0-1.jpg"]
    by_hand = {"names": {int(coins): "coins"}, "moves": {"a copy.jpg": "mine"}}
    edited = names(run.edit(by_hand))
    assert edited[edited == "mine"].index.tolist() == [f"{photos}/coins/0-0.jpg", f"{photos}/coins/a copy.jpg"]
    assert names(sort(None, run.location)).equals(edited)

    run.add(write_archive(tmp_path / "more", ["coins"], count=2, seed=1), client=client)
    assert names(run)[edited.index].equals(edited)
    assert names(run).drop(edited.index).tolist() == ["coins", "coins"]

    (photos / "coins/0-0.jpg").unlink()
    (photos / "coins/a copy.jpg").rename(photos / "renamed.jpg")
    coarse = names(sort(None, run.location, 1))
    assert set(coarse) == {"category_000", "coins", "mine"}
    assert "turn the cut's 1 categories into 3" in capsys.readouterr().err
    assert names(run.edit(by_hand)).equals(coarse)  # Its numbers are those of the first cut.

    again = names(sort(None, run.location, 3))
    assert (again[f"{photos}/coins/0-1.jpg"], again[f"{photos}/renamed.jpg"]) == ("coins", "mine")
    assert "not in force" not in capsys.readouterr().err


def test_a_file_from_an_earlier_report_is_applied_to_the_images_that_it_showed(sort, run):
    saved, shown = {"report": report_of(run), "names": {"2": "third"}}, members(run, 2)
    sort(None, run.location, 1)
    for found in names(run.edit(saved)), names(sort(None, run.location, 3)):
        assert found[found == "third"].index.tolist() == shown


def test_a_report_left_open_saves_its_earlier_edits_again(run):
    first, second = members(run, 0), members(run, 1)
    saved = {"report": report_of(run), "moves": dict.fromkeys(first[1:], 1) | {second[0]: 0}}
    run.edit(saved).edit(saved | {"names": {"0": "the rest"}})
    assert members(run, 0) == sorted([first[0], second[0]])
    assert set(names(run)[members(run, 0)]) == {"the rest"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"names": {"9": "x"}}', "no category 9"),
        ('{"names": {"0": "x", "0": "y"}}', "given twice"),
        ('{"names": {"0": "x", "1": "x"}}', "share the name"),
        ('{"names": {"0": "%s"}}' % ("x" * 201), "at most 200"),
        ('{"moves": {"coins/0-1.jpg": "99"}}', "no category 99"),
        ('{"rename": {}}', "at rename: there is no such key"),
        ('{"splits": {"0": 1}}', "at splits"),
        ('{"splits": {"0": 9}}', "Ask for fewer"),
        ('{"parts": {"1": ["coins/0-1.jpg"]}}', "which is a category's"),
        ('{"discard": [9]}', "no category 9"),
        ('{"restore": ["absent.jpg"]}', "not an image of the run"),
        ('{"take_back": [0]}', "no edit 0"),
        ('{"merges": [0, 1]}', "at merges"),
        ('{"moves": {"absent.jpg": 1}}', "not an image of the run"),
        ('{"moves": {"0-1.jpg": 1}}', "could be"),
        ('{"moves": {"coins/0-1.jpg": true}}', "at moves"),
        ('{"moves": {"coins/0-1.jpg": " "}}', "is empty"),
        ('{"report": "%s-0", "names": {"0": "x"}}' % ("0" * 20), "another run"),
        ('{"report": "../../run.json"}', "at report"),
        ("[]", "top level"),
        ("", "not JSON"),
        ("[" * 100_000, "not JSON"),
        (" " * 200_000, "larger than the limit"),
    ],
    ids=lambda value: value[:40],
)
def test_a_wrong_file_is_refused_and_leaves_no_trace(run, finished, tmp_path, monkeypatch, text, cause):
    monkeypatch.setattr(edits_file, "MAX_BYTES", 150_000)
    (file := tmp_path / "edits.json").write_text(text)
    before = snapshot(finished)
    with pytest.raises(distcat.UsageError, match=cause):
        run.edit(file)
    assert snapshot(finished) == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it(tmp_path, encoding):
    (file := tmp_path / "edits.json").write_text(
        '{\r\n"Names": {" 0": " le\xa0café "}, "moves": null, "Discard": ["5"]}\r\n', encoding
    )
    assert edits_file.read_edits(file) == edits_file.EditsFile(names={0: "le café"}, discard=[5])


def test_no_name_becomes_a_formula(run, finished):
    given = ["=1+1", '\t@SUM(A1);"-2', "black-and-white"]
    run.edit({"names": dict(enumerate(given))})
    assert set(pd.read_csv(finished / "categories.csv")["name"]) == {"'=1+1", "'@SUM(A1);'\"-2", "black-and-white"}
    assert set(names(run)) == {name.strip() for name in given}


def test_a_running_job_keeps_edits_out(run, finished):
    with Lease(Folder(str(finished)), "other", lambda: {}) as lease:
        lease.acquire()
        with pytest.raises(distcat.DistcatError, match="Another job is running"):
            run.edit({"names": {0: "x"}})
    assert not (finished / "edits/journal").exists()


def test_a_damaged_log_is_never_written_over(run, finished):
    run.edit({"names": {0: "x"}})
    (log := finished / "edits/journal/0").write_bytes(damaged := log.read_bytes()[:-9])
    with pytest.raises(distcat.DistcatError, match="restore it"):
        run.edit({"names": {1: "y"}})
    assert log.read_bytes() == damaged


def test_editing_exporting_and_the_contact_sheet_work_in_a_bucket(s3, finished):
    url, target = s3.folder_url(), s3.folder_url()
    s3.fs.pipe({f"{url}/{path.relative_to(finished)}": path.read_bytes() for path in snapshot(finished)})
    run = distcat.open_run(url)
    run.export(target)
    run.edit({"names": {0: "<b>cats"}}).export(target)
    assert b"cats" in s3.fs.cat_file(f"{url}/report/index.html")
    assert len(s3.fs.find(f"{target}/_b_cats")) == len(members(run, 0))
    assert len(s3.fs.find(target)) == len(run.table()) + 1
    sheet = run._repr_html_()
    assert "&lt;b&gt;cats" in sheet
    assert sheet.count('src="data:image/jpeg;base64,/9j/') == sum(min(len(members(run, n)), 8) for n in range(3))


@pytest.mark.parametrize("to", ["mine", 2])
def test_a_move_stays_with_a_later_copy_when_the_image_itself_goes(sort, client, photos, tmp_path, to):
    run = sort(photos, tmp_path / "run")
    original, copy = Path(members(run, 0)[0]), photos / "copy.jpg"
    expected = names(run.edit({"moves": {str(original): to}}))[str(original)]
    Image.open(original).save(copy, quality=70)
    run.add(photos, client=client)
    original.unlink()
    assert names(run.add(photos, client=client))[str(copy)] == expected
    assert expected != "category_000"
