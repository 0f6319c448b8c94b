import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distcat
from distcat.errors import UsageError


def blobs(folder, each=50):
    random = np.random.default_rng(0)
    vectors = np.repeat(random.normal(size=(3, 24)), each, axis=0) + 0.3 * random.normal(size=(3 * each, 24))
    paths = [f"{folder.as_posix()}/{number // each}/{number}.jpg" for number in range(3 * each)]
    return pd.DataFrame({"path": paths, "embedding": list(vectors)})


def test_vectors_alone_are_sorted_added_to_edited_and_searched_by_path(client, tmp_path):
    rows, file, out = blobs(tmp_path), tmp_path / "vectors.parquet", tmp_path / "run"
    rows[10:].to_parquet(file, row_group_size=37)
    run = distcat.categorize(output=out, k=3, embeddings=file, client=client)
    assert run.evaluate()["accuracy"] == 1
    shuffled = rows[10:].sample(frac=1, random_state=0)
    other = distcat.categorize(output=tmp_path / "other", k=3, embeddings=shuffled, client=client)
    pd.testing.assert_frame_equal(run.table(), other.table())

    with pytest.raises(UsageError, match="lacks 140"):
        run.add(embeddings=rows[:10], client=client)
    rows.to_parquet(file)
    run.edit({"names": {0: "first"}}).add(client=client)
    assert (run.evaluate()["accuracy"], len(run.table())) == (1, 150)
    assert run.table()["name"].eq("first").sum() == 50
    assert run.similar(rows["path"][3], 2)[0]["path"] == rows["path"][3]
    assert run.classify(examples={rows["path"][n]: str(n // 50) for n in range(0, 150, 10)}, client=client)["classes"]
    assert distcat.categorize(output=other.location, k=2, client=client).table()["category"].nunique() == 2
    for refused in (lambda: run.export(tmp_path / "folders"), run.name, lambda: run.search("a cat")):
        with pytest.raises(UsageError, match="needs the images"):
            refused()
    with pytest.raises(UsageError, match="not in it"):
        run.similar("other.jpg")


def test_each_bad_row_has_its_reason(client, tmp_path):
    rows = blobs(tmp_path, 8)
    bad = {"empty": None, "length": [1.0, 2.0], "finite": [np.inf] * 24, "zeros": [0.0] * 24, "several": [1.0] * 24}
    extra = pd.DataFrame({"path": [*bad, "several", None], "embedding": [*bad.values(), [2.0] * 24, [1.0] * 24]})
    table = distcat.categorize(output=tmp_path / "run", embeddings=pd.concat([rows, extra]), client=client).table()
    reasons = {Path(row.path).name: row.reason for row in table[table["status"] == "failed"].itertuples()}
    assert all(word in reasons[word] for word in bad)
    assert (len(reasons), len(table)) == (6, 30)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"path": ["a"], "vector": [[1.0, 2.0]]}, "its columns are path, vector"),
        ({"path": [1], "embedding": [[1.0, 2.0]]}, "its paths are int64"),
        ({"path": ["a"], "embedding": ["1, 2"]}, "its embeddings are"),
        ({"path": ["a"], "embedding": [np.ones(16_385)]}, "2 to 16,384"),
    ],
)
def test_an_unusable_file_is_refused_before_anything_is_written(columns, message, tmp_path):
    pd.DataFrame(columns).to_parquet(tmp_path / "bad.parquet")
    with pytest.raises(UsageError, match=message):
        distcat.categorize(output=tmp_path / "run", embeddings=tmp_path / "bad.parquet")
    assert not (tmp_path / "run").exists()


def test_with_pictures_copies_are_found_and_changed_vectors_are_noticed(client, photos, tmp_path, extracted):
    files, random = sorted(photos.glob("*/*.*")), np.random.default_rng(0)
    copy = shutil.copy(files[0], photos / f"copy{files[0].suffix}")

    def sorted_by(group, paths):
        vectors = {path: np.eye(8)[group(n)] + 0.05 * random.normal(size=8) for n, path in enumerate(paths)}
        vectors |= {copy: vectors[files[0]], tmp_path / "away.jpg": np.ones(8)}
        run = distcat.categorize(photos, tmp_path / "run", 2, embeddings=vectors, client=client)
        assert run.evaluate({path: group(n) for n, path in enumerate(paths)})["accuracy"] == 1
        return run.table().set_index("path")

    table = sorted_by(lambda n: n % 2, files[:-1])
    assert "no row" in table["reason"][files[-1].as_posix()]
    assert "not among the sources" in table["reason"][(tmp_path / "away.jpg").as_posix()]
    assert (table["duplicate_kind"] == "identical").sum() == 1
    assert sorted_by(lambda n: n // 2 % 2, files)["status"][files[-1].as_posix()] == "ok"
    extracted.clear()
    run = distcat.categorize(output=tmp_path / "run", client=client)
    assert not extracted
    assert run.export(tmp_path / "picked", per_category=2)["images"] == 4


def test_exported_embeddings_sort_as_well_and_replace_only_an_export(client, finished, tmp_path):
    run, file = distcat.open_run(finished), tmp_path / "out/vectors.parquet"
    frame = run.embeddings()
    assert frame["path"].tolist() == run.table()["path"][frame.index].tolist()
    assert run.export_embeddings(file) == run.export_embeddings(file) == len(frame)
    written = pd.read_parquet(file).sort_values("path")
    np.testing.assert_array_equal(np.stack(written["embedding"]), np.stack(frame["embedding"]))
    again = distcat.categorize(output=tmp_path / "again", k=run.evaluate()["classes"], embeddings=file, client=client)
    assert again.evaluate()["accuracy"] >= run.evaluate()["accuracy"] - 0.1
    with pytest.raises(UsageError, match="reads its embeddings"):
        again.export_embeddings(file)
    frame.to_parquet(own := tmp_path / "own.parquet")
    with pytest.raises(UsageError, match="exists"):
        run.export_embeddings(own)


def test_embeddings_go_to_a_bucket_and_come_back(client, finished, s3, tmp_path):
    run, file = distcat.open_run(finished), f"{s3.folder_url()}/vectors.parquet"
    count = run.export_embeddings(file)
    assert run.export_embeddings(file) == count
    assert len(distcat.categorize(output=tmp_path / "again", embeddings=file, client=client).table()) == count
