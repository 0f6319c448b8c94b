import functools
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from distcat.errors import DistcatError, UsageError
from distcat.sources.reading import can_read, read_url
from distcat.storage import retries
from distcat.storage.snapshot import MARKER
from tests.s3_server import KEY, SECRET, free_ports
from tests.sources.helpers import contents, listing, pack, save_parquet, write


def upload(s3, files):
    url = s3.folder_url()
    s3.fs.pipe({f"{url}/{name}": data for name, data in files.items()}, batch_size=16)
    return url


def test_more_than_a_thousand_keys_are_listed_and_a_list_finds_its_own(s3):
    names = [f"{number:04}.jpg" for number in range(1010)]
    url = upload(s3, dict.fromkeys(names, b"") | {"list.txt": "\n".join([*names[990:], "gone.jpg"]).encode()})
    assert list(listing(url)["path"]) == [f"{url}/{name}" for name in [*names, "list.txt"]]
    assert list(listing(f"{url}/list.txt")["problem"]) == [""] * 20 + ["listed but missing"]


def test_a_bucket_is_listed_like_a_folder(s3, tmp_path):
    plain = {"a [1] é+%20.jpg": b"one", "sub/b.jpg": b"two", "empty": b""}
    packed = {name: pack(tmp_path / name, {"m": b"3", "n": b"4"}).read_bytes() for name in ["a.tar", "a.tgz", "a.zip"]}
    url = upload(s3, plain | packed | {f"export/{MARKER}": b"", "export/c/x.jpg": b"", "run/y.jpg": b""})
    table = listing(url, f"{url}/sub/", run_folder=f"{url}/run")
    read = contents(table)
    assert read == {f"{url}/{name}": data for name, data in plain.items()} | {
        f"{'zip' if name == 'a.zip' else 'tar'}://{member}::{url}/{name}": data
        for name in packed
        for member, data in {"m": b"3", "n": b"4"}.items()
    }
    assert {path: read_url(path) for path in read} == read
    assert {can_read(row) for row in table.to_dict("records")} == {""}
    assert listing(url, known=table, run_folder=f"{url}/run", spread=None).equals(table)
    globbed = listing(f"{url}/**/*.jpg", run_folder=f"{url}/run")
    assert list(globbed["path"]) == [f"{url}/a [1] é+%20.jpg", f"{url}/sub/b.jpg"]
    assert list(globbed["stamp"]) == list(table["stamp"][table["path"].isin(globbed["path"])])
    s3.fs.rm_file(f"{url}/sub/b.jpg")
    s3.fs.pipe_file(f"{url}/a [1] é+%20.jpg", b"longer")
    assert [result.transient for result in contents(globbed).values()] == [True, True]
    for missing in [f"{url}/gone", "s3://no-such-bucket"]:
        with pytest.raises(UsageError):
            listing(missing)


def test_keys_in_a_url_are_used_and_shown_nowhere(s3, tmp_path):
    url = upload(s3, {"a.jpg": b"one", "a.zip": pack(tmp_path / "a.zip", {"m": b"two"}).read_bytes()})
    table = listing(url.replace("://", f"://{KEY}:{SECRET}@"))
    assert contents(table) == {f"{url}/a.jpg": b"one", f"zip://m::{url}/a.zip": b"two"}
    assert "dummy" not in table.drop(columns="address").to_csv()
    with pytest.raises(DistcatError, match="credentials") as refusal:
        listing(url.replace("://", f"://{KEY}:hunter2@"))
    assert "hunter2" not in str(refusal.value)


def test_files_that_differ_only_in_what_looks_like_a_secret_each_keep_a_row(s3):
    url = upload(s3, {"a.jpg?token=1": b"one", "a.jpg?token=2": b"two"})
    assert sorted(contents(listing(url)).values()) == [b"one", b"two"]


def test_presigned_urls_are_read_and_keep_their_path_when_signed_anew(s3, tmp_path):
    url = upload(s3, {"a.jpg": b"one"})
    tables = []
    for seconds in (100, 200):
        (tmp_path / "list.txt").write_text(s3.fs.sign(f"{url}/a.jpg", expiration=seconds))
        tables.append(listing(tmp_path / "list.txt"))
    assert contents(tables[0]) == {f"{s3.endpoint}/{url[5:]}/a.jpg": b"one"}
    assert tables[0].drop(columns="address").equals(tables[1].drop(columns="address"))


def test_a_web_server_that_is_away_is_waited_for_and_never_taken_for_a_missing_file(tmp_path, monkeypatch):
    write(tmp_path, "a.jpg")
    (port,) = free_ports(1)
    url, done = f"http://127.0.0.1:{port}/a.jpg", threading.Event()

    def serve_late():
        done.wait(0.3)
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
        with http.server.HTTPServer(("127.0.0.1", port), handler) as server:
            server.timeout = 0.02
            while not done.is_set():
                server.handle_request()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(serve_late)
        try:
            table = listing(url)
            assert contents(table) == {url: b"a.jpg"}
        finally:
            done.set()
    monkeypatch.setattr(retries, "PATIENCE", 0)
    for attempt in (lambda: contents(table), lambda: listing(url), lambda: can_read(table.iloc[0].to_dict())):
        with pytest.raises(DistcatError, match="no good answer"):
            attempt()


def test_a_bucket_has_its_clutter_left_out_and_its_shards_and_parquet_files_read(s3, tmp_path):
    shard = pack(tmp_path / "a.tar", {"1.jpg": b"one", "1.cls": b"7"}).read_bytes()
    table = save_parquet(tmp_path / "a.parquet", {"image": [b"\xff\xd8\xff1", b"\xff\xd8\xff2"]}, 1).read_bytes()
    files = {"p/a.jpg": b"a", "p/._a.jpg": b"", "p/@eaDir/a.jpg/1.jpg": b"", "p/@eaDir/2.jpg": b"", "p/raw/b.jpg": b""}
    url = upload(s3, files | {"s-0.tar": shard, "s-1.tar": shard, "a.parquet": table})
    for source in f"{url}/p", f"{url}/p/**/*.jpg":
        found = listing(source, exclude=["raw"])
        assert list(found["path"]) == [f"{url}/p/{name}" for name in ("._a.jpg", "@eaDir", "a.jpg", "raw")]
        assert list(found["problem"] == "") == [False, False, True, False]
        assert found["modified"][2] == int(s3.fs.modified(f"{url}/p/a.jpg").timestamp())
    found = listing(f"{url}/s-{{0..1}}.tar", f"{url}/a.parquet")
    assert list(contents(found).values()) == [b"\xff\xd8\xff1", b"\xff\xd8\xff2", b"one", b"one"]
    assert list(found["label"]) == ["", "", "7", "7"]
