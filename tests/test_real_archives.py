import os
import shutil

import pytest
from PIL import Image

import distcat
from distcat import DistcatError, UsageError
from distcat.sources import reading
from distcat.storage.urls import unescape
from tests.archives import SUBJECTS, VIEWS, cli, snapshot, write_archive


def rows(run):
    table = run.table()
    return table.set_index(table["path"].str.rpartition("/")[2])


def test_every_file_gets_one_row_and_no_original_is_touched(sort, photos):
    whole = (photos / "coins/0-0.jpg").read_bytes()
    odd_names = ["a b,c [1].JPG", "é 😀.png", os.fsdecode(b"caf\xe9.jpg"), 'say "hi"\n.jpg', "no extension"]
    for number, name in enumerate(odd_names):
        shutil.move(photos / f"astronaut/0-{number}.jpg", photos / name)
    for name, data in {"empty.jpg": b"", "cut.jpg": whole[:3000], "text.jpg": b"text", "notes.txt": b"text"}.items():
        (photos / name).write_bytes(data)
    Image.new("RGB", (50, 50), "white").save(photos / "blank.png")
    Image.new("RGB", (1, 1)).save(photos / "dot.png")
    (photos / "link to a coin.jpg").symlink_to(shutil.copy(photos / "coins/0-0.jpg", photos.parent / "coin"))
    (photos / "dangling.jpg").symlink_to(photos / "nowhere")
    (photos / "loop").symlink_to(photos)
    before = snapshot(photos, "*") | snapshot(photos, "[acm]*/*")

    sort(photos, photos / "run")
    table = rows(sort(photos, photos / "run"))

    assert len(table) == len(SUBJECTS) * VIEWS + 8
    assert all(os.path.lexists(unescape(path)) for path in table["path"])
    assert table["status"][["empty.jpg", "cut.jpg", "text.jpg", "dangling.jpg"]].eq("failed").all()
    assert table["status"]["notes.txt"] == "skipped"
    assert ((table["reason"] == "") == (table["status"] == "ok")).all()
    assert (table["category"].notna() == (table["status"] == "ok")).all()
    assert table["confidence"][["blank.png", "dot.png"]].eq(0).all()
    assert table["category"].nunique() == 3
    assert table["duplicate_of"]["link to a coin.jpg"] == str(photos / "coins/0-0.jpg")
    assert snapshot(photos, "*") | snapshot(photos, "[acm]*/*") == before


def test_copies_share_a_category_and_name_the_best_of_them(sort, photos, finished, tmp_path):
    original = photos / "motorcycle/0-0.jpg"
    with Image.open(original) as picture:
        picture.resize((picture.width * 3 // 4, picture.height * 3 // 4)).save(photos / "smaller.jpg")
        picture.transpose(Image.Transpose.ROTATE_90).save(photos / "turned.jpg", quality=60)
    for number in range(30):
        shutil.copy(original, photos / f"motorcycle/exact copy {number}.jpg")
    table = sort(photos, tmp_path / "copies").table()
    copies = table[table["duplicate_of"] != ""]
    assert len(copies) == 32
    assert set(copies["duplicate_of"]) == {str(original)}
    assert set(copies["category"]) == set(table["category"][table["path"] == str(original)])
    assert table["category"].drop(copies.index).tolist() == distcat.Run(finished).table()["category"].tolist()


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("k", ["auto", 1])
def test_a_tiny_archive_gives_a_result(sort, tmp_path, count, k):
    table = sort(write_archive(tmp_path / "few", SUBJECTS[:count], 1), tmp_path / "run", k).table()
    assert table["category"].notna().sum() == count


def test_an_archive_of_blanks_is_one_category_with_no_confidence(sort, tmp_path):
    (tmp_path / "blanks").mkdir()
    for colour in "red", "blue":
        Image.new("RGB", (40, 40), colour).save(tmp_path / f"blanks/{colour}.png")
    table = sort(tmp_path / "blanks", tmp_path / "run", "auto").table()
    assert table[["category", "confidence"]].to_numpy().tolist() == [[0, 0], [0, 0]]


def test_the_summary_counts_categories_as_the_table_does(sort, photos, tmp_path):
    Image.new("RGB", (40, 40), "red").save(photos / "blank.png")
    run = sort(photos, tmp_path / "run", "auto")
    levels = run.status()["result"]["levels"]
    assert run.status()["result"]["categories"] == levels["normal"] == run.table()["category"].nunique()
    assert sort(None, run.location, None, granularity="finer").table()["category"].nunique() == levels["finer"]
    assert "before your edits" not in cli("status", run.location).stdout
    run.edit({"merges": [[0, 1]]})
    assert "before your edits" in cli("status", run.location).stdout


def test_wrong_calls_are_refused_before_any_work(sort, archive, tmp_path):
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/a.txt").write_text("a")
    for arguments, message in [
        ((tmp_path / "texts", tmp_path / "run"), "is an image"),
        ((tmp_path / "missing", tmp_path / "run"), "does not exist"),
        ((archive, tmp_path / "run", 1000), "Make -k .* smaller"),
        ((archive, tmp_path / "run", 3, {"shortlist.sise": 5}), "Did you mean shortlist.size"),
        ((archive, tmp_path / "texts"), "holds other files"),
        ((archive, tmp_path / "texts/a.txt"), "is a file"),
    ]:
        with pytest.raises(UsageError, match=message):
            sort(*arguments)
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "texts", tmp_path / "texts/a.txt"]


def test_a_run_of_other_sources_is_left_alone(sort, photos, finished):
    before = snapshot(finished)
    with pytest.raises(UsageError, match="other sources"):
        sort(photos, finished)
    assert snapshot(finished) == before


def test_an_unmounted_source_stops_the_rerun_and_changes_nothing(sort, photos, tmp_path):
    sort(photos, tmp_path / "run")
    before = snapshot(tmp_path / "run")
    photos.rename(tmp_path / "away")
    for _ in "missing", "empty":
        with pytest.raises(DistcatError, match="mounted"):
            sort(photos, tmp_path / "run")
        photos.mkdir(exist_ok=True)
    assert snapshot(tmp_path / "run") == before


def test_a_newer_format_is_refused(sort, archive, finished):
    record = finished / "run.json"
    record.write_text(record.read_text().replace('"format": 2', '"format": 3'))
    for call in lambda: sort(archive, finished), lambda: distcat.open_run(finished):
        with pytest.raises(DistcatError, match="newer distcat"):
            call()


def test_a_file_that_could_not_be_read_is_tried_again_by_the_next_run(sort, archive, finished, tmp_path, monkeypatch):
    real = reading._Reader._local

    def failing(self, path, row):
        if path.endswith("coins/0-3.jpg"):
            raise OSError(5, "Input/output error")
        return real(self, path, row)

    with monkeypatch.context() as patch:
        patch.setattr(reading._Reader, "_local", failing)
        assert (sort(archive, tmp_path / "again").table()["status"] == "failed").sum() == 1
    assert sort(archive, tmp_path / "again").table().equals(distcat.Run(finished).table())
