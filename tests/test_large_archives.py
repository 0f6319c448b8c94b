"""What a large archive goes through, with the limits lowered so that a small one does."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import distcat
from distcat.methods import passes
from distcat.methods.confidence import confidence
from distcat.methods.divided import Divided, Subgraph, graph_of, here, vectors_of
from distcat.methods.graph import Matches, similarity_matrix
from distcat.methods.multilevel import contract
from distcat.methods.neighbours import nearest
from distcat.settings import CutSettings
from distcat.storage import matrix, segments
from distcat.storage.edges import Edges, Shortlists, finish_edges, write_part
from distcat.storage.folder import Folder
from distcat.storage.tables import Damaged, Store

CATEGORIES, SIZE = 12, 1500


def embeddings(numbers):
    """Under names that say nothing of their categories."""
    centres = np.random.default_rng(0).normal(size=(CATEGORIES, 24))
    noise = (np.random.default_rng([1, number]).normal(0, 0.35, 24) for number in numbers)
    return {f"/{number:05}.jpg": centres[number % CATEGORIES] + own for number, own in zip(numbers, noise, strict=True)}


def truth(table):
    return table["path"].str[1:6].astype(int) % CATEGORIES


@pytest.fixture
def divided(monkeypatch):
    limits = {
        "cluster.partitions.EXACT_IMAGES": 100,
        "cluster.partitions.PARTITION_IMAGES": 100,
        "cluster.search.FEW_QUERIES": 50,
        "methods.hierarchy.MICRO_CLUSTERS": 200,
        "methods.ivf.LIST_IMAGES": 20,
        "stages.match.PART_IMAGES": 400,
        "storage.matrix.BLOCK_ROWS": 400,
        "storage.packed.PART_ROWS": 400,
        "results.report.shards.TASK_SHARDS": 5,
        "storage.facts._TASK_SHARDS": 5,
        "storage.rows.CACHE_BYTES": 20_000,
        "cluster.shuffle._WASTE_LIMIT": 0,
    }
    for name, value in limits.items():
        monkeypatch.setattr(f"distcat.{name}", value)


def shortlists(size, seed):
    vectors, numbers = np.random.default_rng(seed).normal(size=(size, 3)).astype(np.float32), np.arange(size)
    return vectors, Matches(*nearest(vectors, numbers, [(numbers, vectors)], 6), None)


@pytest.mark.parametrize("method", ["hierarchy", "ncut"])
@given(size=st.integers(1, 40), rows=st.integers(1, 50), parts=st.integers(1, 4), seed=st.integers(0, 99))
def test_the_blocks_of_rows_are_those_of_the_whole_matrix(tmp_path_factory, method, size, rows, parts, seed):
    store, settings = Store(Folder(str(tmp_path_factory.mktemp("run")))), CutSettings(method=method)
    matches, random, table = shortlists(size, seed)[1], np.random.default_rng(seed), store.table("edges-0")
    members = enumerate(np.array_split(random.permutation(size), parts))
    finish_edges(table, [write_part(table, part, Shortlists(own, matches[own])) for part, own in members])
    numbers = random.permutation(size + 3)[:size]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matrix, "BLOCK_ROWS", rows + size // 6)
        blocks = matrix.row_blocks(Edges(table, range(size)), settings, numbers, size + 3, store.table("s-0"), here)
    expected = np.zeros((size + 3, size + 3), np.float32)
    expected[np.ix_(numbers, numbers)] = similarity_matrix(matches, settings).toarray()
    np.testing.assert_array_equal(scipy.sparse.vstack([block() for block in blocks]).toarray(), expected)


@given(size=st.integers(4, 60), parts=st.integers(1, 4), seed=st.integers(0, 99))
def test_passes_over_parts_give_what_they_give_for_the_whole(size, parts, seed):
    (vectors, matches), random = shortlists(size, seed), np.random.default_rng(seed)
    whole, order = similarity_matrix(matches, CutSettings()), random.permutation(size)
    spans = np.array_split(np.arange(size), parts)
    subgraphs = [Subgraph.of(whole[order[span]][:, order], span[0], order) for span in spans]
    graph = Divided(size, [lambda part=part: part for part in subgraphs])
    blocks = Divided(size, [lambda part=part: [(part.images, vectors[part.images])] for part in subgraphs] + [list])

    assert (passes.gather(graph) != whole).nnz == 0
    micro = passes.micro_clusters(graph, size // 2, seed)
    assert set(micro) == set(range(micro.max() + 1))
    np.testing.assert_allclose(passes.contract(graph, micro).toarray(), contract(whole, micro).toarray(), 1e-5)
    labels = random.permutation(size) % 3
    expected = confidence(graph_of(whole), vectors_of(size, lambda: [(np.arange(size), vectors)]), labels)
    np.testing.assert_allclose(confidence(graph, blocks, labels), expected, 1e-4)


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-9] + b"?" + data[-8:], None])
def test_segments_share_files_and_a_damaged_one_is_noticed(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(segments, "_FILE_BYTES", 1000)
    table, kind = Store(Folder(str(tmp_path))).table("shuffle-0"), np.dtype(np.int64)
    for writer in range(2):
        segments.write_segments(table, writer, ((reader, np.arange(reader) + 100 * writer) for reader in range(30)))
    listed = segments.segments_by_reader(table, [0, 1])
    for reader in range(30):
        assert segments.read_segments(table, listed[reader], kind).tolist() == [
            *range(reader),
            *range(100, 100 + reader),
        ]
    files = sorted(tmp_path.glob("store/outputs/*/segments/*"))
    assert len(files) == 8
    files[-1].write_bytes(damage(files[-1].read_bytes())) if damage else files[-1].unlink()
    with pytest.raises(Damaged, match="Chunk 1"):
        segments.read_segments(table, listed[29], kind)


def test_an_archive_in_parts_is_sorted_as_it_is_whole(tmp_path, client, request):
    whole = distcat.categorize(output=tmp_path / "whole", embeddings=embeddings(range(SIZE)), client=client).table()
    request.getfixturevalue("divided")
    table = distcat.categorize(output=tmp_path / "parts", embeddings=embeddings(range(SIZE)), client=client).table()
    assert len(list(tmp_path.glob("parts/store/outputs/matrix-*/done/*"))) == 4
    assert adjusted_rand_score(truth(table), table["category"]) == 1
    pd.testing.assert_frame_equal(table, whole, atol=0.01)
    matrices = [scipy.sparse.load_npz(tmp_path / name / "similarity.npz") for name in ("whole", "parts")]
    assert abs(matrices[0] - matrices[1]).sum() < 0.001 * matrices[0].sum()
    exact = ["path", "status", "category", "name"]
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "parts/categories.csv")[exact], table[exact], check_dtype=False
    )
    shards = [{file.name for file in tmp_path.glob(f"{name}/report/data/facts*")} for name in ("whole", "parts")]
    assert len(shards[0]) == len(shards[1]) == 16
    assert all(
        path in "".join(map(Path.read_text, tmp_path.glob("parts/report/data/facts*"))) for path in table["path"][::50]
    )
    assert not [*tmp_path.glob("parts/store/outputs/shuffle-*"), *tmp_path.glob("parts/store/outputs/shared-*")]


def test_names_and_order_do_not_change_an_archive_in_parts(tmp_path, client, divided):
    vectors = embeddings(range(SIZE))
    renamed = {f"/{number:05}.jpg": vector for number, vector in enumerate(reversed(vectors.values()))}
    one, other = (
        distcat.categorize(output=tmp_path / name, k=20, embeddings=given, client=client).table()
        for name, given in {"one": vectors, "other": renamed}.items()
    )
    found = ["category", "confidence", "outlier_score"]
    pd.testing.assert_frame_equal(one[found], other[found][::-1].reset_index(drop=True), check_exact=True)


@pytest.mark.parametrize("added", [30, 400])
def test_an_archive_in_parts_grows_and_is_cut_again(tmp_path, client, divided, added):
    run = distcat.categorize(output=tmp_path, embeddings=embeddings(range(SIZE)), client=client)
    before = run.table().set_index("path")["category"][20:]
    table = run.add(embeddings=embeddings(range(20, SIZE + added)), client=client).table()
    assert table.set_index("path")["category"][before.index].equals(before)
    assert adjusted_rand_score(truth(table), table["category"]) == 1
    assert table["confidence"].min() > 0.5
    table = distcat.categorize(output=tmp_path, k=5, client=client).table()
    assert table["category"].nunique() == 5
    assert table.groupby(truth(table))["category"].nunique().max() == 1


def test_an_edit_of_an_archive_in_parts_writes_each_row_in_its_place(tmp_path, client, divided):
    run = distcat.categorize(output=tmp_path, embeddings=embeddings(range(SIZE)), client=client)
    before = run.table()
    expected = before["category"].replace(2, 1).mask(before["path"] == "/01400.jpg", 0)
    run.edit({"names": {"0": "=first"}, "merges": [[1, 2]], "moves": {"/01400.jpg": 0}})
    for table in run.table(), pd.read_csv(tmp_path / "categories.csv"):
        assert table["path"].tolist() == before["path"].tolist()
        assert table["category"].tolist() == expected.tolist()
    assert set(table["name"][expected == 0]) == {"'=first"}
    assert not list(tmp_path.glob("store/outputs/table-*"))


@pytest.mark.parametrize(
    "part", ["matrix-*/done/2", "shortlist-*/done/3", "index-*/done/4", "index-*/quantiser/0", "index-*/extents/0"]
)
def test_a_damaged_part_is_computed_again(tmp_path, client, divided, part):
    run = distcat.categorize(output=tmp_path, embeddings=embeddings(range(SIZE)), client=client)
    expected = run.table()
    for kind in "result", "cut", "tree", *["shortlist"] * part.endswith("/0"):
        shutil.rmtree(next(tmp_path.glob(f"store/outputs/{kind}-*")))
    (victim := next(tmp_path.glob(f"store/outputs/{part}"))).write_bytes(b"damaged")
    pd.testing.assert_frame_equal(distcat.categorize(output=tmp_path, client=client).table(), expected)
    assert victim.read_bytes() != b"damaged"
