"""What a run remembers holds through edits, growth, damage and kills."""

import os
import random
import shutil
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import distcat
from distcat.cluster import extraction
from distcat.features import backbones
from distcat.storage.folder import Folder
from tests.archives import SUBJECTS, cli, interrupted, jpeg, snapshot, views, write_archive


def column(run, name):
    return run.table().set_index("path")[name]


def of(values, subject):
    return set(values[values.index.str.contains(f"/{subject}/")])


def report_of(run):
    with run._result() as result:
        return result.report


def exported(run, folder):
    run.export(folder)
    return pd.Series({str(file.resolve()): file.parent.name for file in folder.glob("*/*")}).sort_index()


@pytest.mark.parametrize("k", [None, 5])
def test_a_name_stays_with_the_images_that_were_left_and_new_ones_follow_the_moved(sort, photos, tmp_path, client, k):
    run = sort(photos, tmp_path / "run", 1)
    moves = {str(file): file.parent.name for file in photos.glob("*/*") if file.parent.name != "coins"}
    run.edit({"names": {0: "coins"}, "moves": moves})
    if k:
        sort(None, run.location, k)
    run.add(write_archive(tmp_path / "more", ["motorcycle"], 5, seed=1), client=client)
    names = exported(run, tmp_path / "out")
    assert [of(names, subject) for subject in SUBJECTS] == [{subject} for subject in SUBJECTS]


def test_a_page_that_saves_again_replaces_its_edits_and_another_adds_to_them(finished):
    run = distcat.open_run(finished)
    before, page = column(run, "category"), {"report": report_of(run), "draft": "one"}
    run.edit(page | {"merges": [[0, 1]]}).edit(page | {"draft": "other", "names": {2: "theirs"}})
    assert column(run.edit(page | {"merges": [[1, 0]]}), "category").equals(before.replace(0, 1))
    assert column(run.edit(page), "category").equals(before)
    assert "theirs" in set(column(run, "name"))


def test_a_page_that_saves_again_wins_over_the_edits_between(finished):
    run = distcat.open_run(finished)
    page = {"report": report_of(run), "draft": "one"}
    run.edit(page | {"names": {1: "first"}}).edit({"names": {1: "by hand"}}).edit(page | {"names": {1: "last"}})
    assert set(column(run, "name")) == {"category_000", "last", "category_002"}


def test_edits_are_undone_one_file_at_a_time(finished):
    run, tables = distcat.open_run(finished), []
    for edits in {"merges": [[0, 1]]}, {"names": {0: "both"}}, {"moves": {"coins/0-0.jpg": "mine"}}:
        tables.append(run.table())
        run.edit(edits)
    assert cli("edit", finished, "--undo").returncode == 0
    pd.testing.assert_frame_equal(run.table(), tables.pop())
    for table in reversed(tables):
        pd.testing.assert_frame_equal(run.undo().table(), table)
    with pytest.raises(distcat.UsageError, match="no edits to undo"):
        run.undo()


def test_added_images_go_back_with_their_fellows_when_an_edit_is_undone(finished, tmp_path, client):
    run = distcat.open_run(finished).edit({"merges": [[0, 1, 2]]}).edit({"names": {0: "all"}})
    assert set(column(run.add(write_archive(tmp_path / "more", count=2, seed=1), client=client), "name")) == {"all"}
    assert set(column(run.undo(), "category")) == {0}
    assert run.undo().evaluate()["accuracy"] >= 0.9


@pytest.mark.parametrize("edits", [{"names": {0: "renamed"}}, {"moves": {"coins/0-0.jpg": 0}}])
def test_a_later_edit_does_not_pin_the_images_that_add_placed(finished, tmp_path, client, edits):
    run = distcat.open_run(finished).edit({"merges": [[0, 1, 2]], "names": {0: "all"}})
    for seed in range(3):
        run.add(write_archive(tmp_path / "more", ["pagoda"], 2, seed), client=client)
    assert column(run.edit(edits), "name").nunique() == 1
    distcat.categorize(output=finished, k=4, settings={"shortlist.size": 50}, afresh=True, client=client)
    assert all(name.startswith("category_") for name in of(column(run, "name"), "pagoda"))


def test_a_name_that_is_used_again_outlasts_a_coarser_cut(sort, finished):
    run = distcat.open_run(finished)
    for name in "first", "second", "first":
        names = column(run.edit({"names": {1: name}}), "name")
    assert (column(sort(None, finished, 1), "name") == "first").equals(names == "first")


def test_new_files_of_a_named_kind_get_the_name_when_the_archive_is_sorted_again(sort, photos, tmp_path):
    run = sort(photos, tmp_path / "run")
    run.edit({"names": {int(column(run, "category")[f"{photos}/coins/0-0.jpg"]): "coins"}})
    write_archive(photos, count=3, seed=1)
    names = column(sort(photos, tmp_path / "run"), "name")
    assert (of(names, "coins"), names.nunique()) == ({"coins"}, 3)


def test_deleted_images_take_no_part_in_a_later_cut(sort, photos, tmp_path, client):
    run = sort(photos, tmp_path / "run")
    shutil.rmtree(photos / "coins")
    run.add(photos, client=client)
    assert column(sort(None, run.location, 4), "category").nunique() == 4
    assert (sort(None, run.location, 2).evaluate()["accuracy"], len(run.table())) == (1, 16)


def test_a_blank_images_category_keeps_its_number_and_takes_later_ones(sort, photos, tmp_path, client):
    Image.new("RGB", (64, 64)).save(photos / "blank.png")
    run = sort(photos, tmp_path / "run", "auto", {"shortlist.size": 50})
    before, more = column(run, "category"), write_archive(tmp_path / "more", ["pagoda"], 12)
    Image.new("RGB", (64, 64), "red").save(more / "red.png")
    after = column(run.add(more, client=client), "category")
    assert after[before.index].equals(before)
    assert after[f"{more}/red.png"] == before[f"{photos}/blank.png"] == before.max() < min(of(after, "pagoda"))


@pytest.mark.parametrize("name", ["store/manifest", "run.json", "store/snapshot.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda file: os.truncate(file, 100)], ids=["deleted", "truncated"])
def test_a_grown_run_outlasts_the_loss_of_any_one_record(finished, tmp_path, client, extracted, name, damage):
    table = distcat.open_run(finished).add(write_archive(tmp_path / "more", count=2, seed=1), client=client).table()
    extracted.clear()
    damage(finished / name)
    pd.testing.assert_frame_equal(distcat.categorize(output=finished, client=client).table(), table)
    assert not extracted


def test_a_run_that_has_lost_both_snapshots_asks_for_every_source(sort, archive, finished, extracted):
    distcat.open_run(finished).edit({"names": {0: "kept"}})
    for name in "run.json", "store/snapshot.json":
        os.truncate(finished / name, 100)
    with pytest.raises(distcat.DistcatError, match="every one of its sources, also those that `add` brought"):
        sort(archive, finished)
    (finished / "run.json").unlink()
    with pytest.raises(distcat.DistcatError, match=r"store/snapshot\.json is damaged"):
        sort(archive, finished)
    (finished / "store/snapshot.json").unlink()
    assert "kept" in set(column(sort(archive, finished), "name"))
    assert not extracted


def test_renamed_and_touched_files_are_found_by_content_and_leave_nothing_behind(sort, photos, tmp_path, extracted):
    table, counts = sort(photos, tmp_path / "run").table().drop(columns="path"), []
    extracted.clear()
    for turn in range(3):
        photos = photos.rename(tmp_path / f"moved {turn}")
        for file in photos.glob("*/*"):
            os.utime(file, (turn, turn))
        run = sort(photos, tmp_path / "run", replace_sources=True)
        pd.testing.assert_frame_equal(run.table().drop(columns="path"), table)
        counts.append(len(snapshot(tmp_path / "run/store/outputs")))
    assert (extracted, counts) == ([], sorted(counts, reverse=True))


def test_the_features_of_images_that_have_left_are_deleted(sort, photos, tmp_path):
    sort(photos, tmp_path / "run")
    chunks = snapshot(tmp_path / "run", "store/outputs/*/*/c.*")
    shutil.rmtree(photos)
    sort(write_archive(photos, seed=1), tmp_path / "run")
    assert [path for path in chunks if path.exists() and "words" not in path.parts] == []


def test_a_decode_that_timed_out_is_tried_again_once_it_has_more_time(sort, archive, finished, tmp_path, monkeypatch):
    real, tries = extraction.isolated, []

    def slow(function, data, *arguments, seconds):
        if data == (archive / "coins/0-3.jpg").read_bytes() and seconds < 200:
            tries.append(seconds)
            raise extraction.TimedOut("the decoder did not finish")
        return real(function, data, *arguments, seconds=seconds)

    monkeypatch.setattr(extraction, "isolated", slow)
    for _ in range(2):
        assert (sort(archive, tmp_path / "slow").table()["status"] == "failed").sum() == len(tries) == 1
    monkeypatch.setenv("DISTCAT_DECODE_SECONDS", "300")
    assert sort(archive, tmp_path / "slow").table().equals(distcat.Run(finished).table())


def test_two_images_with_one_id_are_not_taken_for_copies(sort, photos, tmp_path, monkeypatch):
    real, twins = extraction.content_hash, [file.read_bytes() for file in photos.glob("coins/0-[01].jpg")]
    monkeypatch.setattr(
        extraction, "content_hash", lambda data: "f" * 16 + real(data)[16:] if data in twins else real(data)
    )
    table = sort(photos, tmp_path / "run").table()
    assert (table["duplicate_of"] == "").all()
    assert table["reason"][table["status"] == "failed"].str.contains("same 64-bit id").tolist() == [True]


class Killed(BaseException):
    pass


def kill_at(patch, is_fatal):
    """From the first write that is fatal, the driver changes nothing in the run but its lease."""
    write, delete, dead, driver = Folder.write, Folder.delete, [], threading.current_thread()

    lease = "store/status", "store/claims", "logs/"

    def dying(real):
        def call(self, name, *arguments, **options):
            is_drivers = threading.current_thread() is driver and not name.startswith(lease)
            if is_drivers and (dead or is_fatal(name)):
                dead.append(name)
                raise Killed
            return real(self, name, *arguments, **options)

        return call

    patch.setattr(Folder, "write", dying(write))
    patch.setattr(Folder, "open", dying(Folder.open))
    patch.setattr(Folder, "delete", dying(delete))


@pytest.mark.parametrize(
    "fatal", ["store/outputs/result", "categories.csv", "categories.parquet", "similarity.npz", "report/index.html"]
)
def test_a_kill_while_publishing_leaves_one_state(sort, finished, tmp_path, monkeypatch, fatal):
    sort(None, finished, 4)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at(patch, lambda name: name.startswith(fatal))
        sort(None, finished, 2, {"cut.similarity": "distance"})  # Another k alone would keep the matrix.
    run = distcat.open_run(finished)
    names = exported(run, tmp_path / "out")
    assert names.nunique() == run.status()["result"]["categories"] == (4 if "result" in fatal else 2)
    for table in (
        run.table(),
        pd.read_csv(finished / "categories.csv"),
        pd.read_parquet(finished / "categories.parquet"),
    ):
        assert table.set_index("path")["name"].to_dict() == names.to_dict()
    assert report_of(run) in (finished / "report/index.html").read_text()


def test_what_cannot_be_computed_again_is_on_the_disk_before_it_counts(finished, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino) or fsync(file))
    distcat.open_run(finished).edit({"names": {0: "x"}})
    assert {(finished / name).stat().st_ino for name in ("run.json", "edits/journal/0", "edits/journal")} <= set(synced)


def test_features_of_other_code_are_never_mixed_with_new_ones(
    finished, archive, tmp_path, client, extracted, monkeypatch
):
    run, later = distcat.open_run(finished), replace(backbones.BACKBONES["keypoints"], version=2)
    before = column(run, "category")
    monkeypatch.setitem(backbones.BACKBONES, "keypoints", later)
    with pytest.raises(distcat.DistcatError, match="other features"):
        run.similar(archive / "coins/0-0.jpg")
    run.add(write_archive(tmp_path / "more", count=1, seed=1), client=client)
    assert len(extracted) == len(run.table()) == 27
    assert column(run, "category")[before.index].equals(before)
    assert run.evaluate()["accuracy"] >= 0.9


def test_a_job_that_is_stopped_while_it_extracts_keeps_its_finished_shards(sort, archive, tmp_path, extracted):
    with interrupted("distcat.stages.extract.with_facts"):
        sort(archive, tmp_path / "run")
    next(tmp_path.glob("run/store/outputs/features-*/done/1")).unlink()
    sort(archive, tmp_path / "run")
    assert len(extracted) == 24 + 8


class Archive:
    """An archive and its run, with a plain record of what was decided: the name that each content must have."""

    def __init__(self, photos, folder, sort, client, rng):
        self.photos, self.folder, self.sort, self.client, self.rng = photos, folder, sort, client, rng
        self.run, self.facts, self.count, self.away = sort(photos, folder), [{}], 0, []

    def files(self):
        return sorted(self.photos.glob("*/*"))

    def new_path(self):
        self.count += 1
        return self.photos / self.rng.choice(SUBJECTS) / f"new {self.count}.jpg"

    def grow(self):
        new = jpeg(next(views(self.rng.choice([*SUBJECTS, "pagoda"]), 1, seed=100 + self.count)))
        self.new_path().write_bytes(
            self.rng.choice([new, new, self.rng.choice(self.files()).read_bytes(), *self.away[:2]])
        )

    def delete(self):
        for file in self.rng.sample(self.files(), min(self.rng.choice([1, 5]), len(self.files()) - 8)):
            self.away.append(file.read_bytes())
            file.unlink()

    def rename(self):
        self.rng.choice(self.files()).rename(self.new_path())

    def add(self):
        before = self.by_content("category")
        self.run.add(self.photos, client=self.client)
        after = self.by_content("category")
        assert all(after[content] == number for content, number in before.items() if content in after)

    def cut(self):
        self.sort(None, self.folder, self.rng.choice([1, 2, 3, 5]))

    def resume(self):
        distcat.categorize(output=self.folder, client=self.client)

    def by_content(self, name):
        with self.run._result() as result:
            return dict(zip(result.usable["hash"], column(self.run, name)[result.usable["path"]], strict=True))

    def edit(self):
        numbers, names, name = self.by_content("category"), self.by_content("name"), f"name {self.rng.random()}"
        chosen = self.rng.sample(
            sorted(set(numbers.values())), min(self.rng.choice([1, 2]), len(set(numbers.values())))
        )
        edits = {"names": {chosen[0]: name}, "merges": [chosen] if len(chosen) > 1 else []}
        replaced = {names[content] for content, number in numbers.items() if number in chosen}
        facts = {content: name if known in replaced else known for content, known in self.facts[-1].items()}
        # An image that only follows a name goes along with it now, and is free again at the next cut.
        members = [content for content, number in numbers.items() if number in chosen]
        facts |= {content: name for content in members if names[content].startswith("category_")}
        if self.rng.random() < 0.5:
            with self.run._result() as result:
                moved = result.usable.iloc[self.rng.randrange(len(result.usable))]
            edits["moves"], facts[moved["hash"]] = {moved["path"]: f"moved {name}"}, f"moved {name}"
        self.pending = [*self.facts, facts]
        self.run.edit(edits)
        self.facts = self.pending

    def undo(self):
        if len(self.facts) > 1:
            self.pending = self.facts[:-1]
            self.run.undo()
            self.facts = self.pending

    def kill(self):
        entries, self.pending, writes = len(list(self.folder.glob("edits/journal/*"))), self.facts, iter(range(10**6))
        fatal = self.rng.randrange(20)
        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            kill_at(patch, lambda name: next(writes) >= fatal)
            self.rng.choice([self.add, self.cut, self.edit, self.undo])()
        if len(list(self.folder.glob("edits/journal/*"))) > entries:
            self.facts = self.pending
        self.resume()

    def check(self, is_up_to_date):
        table, names = self.run.table(), self.by_content("name")
        assert table["path"].is_unique and table["category"].notna().all()
        assert not is_up_to_date or table["path"].tolist() == sorted(map(str, self.files()))
        assert table.groupby("name")["category"].nunique().max() == 1
        assert {content: names[content] for content in self.facts[-1] if content in names} == {
            content: name for content, name in self.facts[-1].items() if content in names
        }
        with self.run._result() as result:
            listed = " ".join(result.not_in_force)
        assert all(name in names.values() or repr(name) in listed for name in self.facts[-1].values())


@pytest.mark.parametrize("seed", range(int(os.environ.get("DISTCAT_TEST_SEEDS", 3))))
def test_any_series_of_steps_leaves_each_decision_in_force_or_listed(sort, photos, tmp_path, client, seed):
    archive = Archive(photos, tmp_path / "run", sort, client, rng := random.Random(seed))
    jobs = [archive.add, archive.cut, archive.resume, archive.kill]
    steps = [*jobs, archive.grow, archive.delete, archive.rename, archive.edit, archive.edit, archive.undo]
    for step in rng.sample(2 * steps, 2 * len(steps)):
        step()
        archive.check(is_up_to_date=step in jobs)
