import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat.errors import UsageError
from distcat.storage.urls import absolute, escape, filesystem, has_secret, redact, unescape

PIECES = [b"\\", b"x", b"5c", b"e9", b"\\x5c", b"\\xe9", b"\xe9", b"\xc3", b"\xa9", b"%", b"a"]


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=2), max_size=12).map(b"".join))
def test_any_name_escapes_to_utf8_and_back(name):
    text = escape(os.fsdecode(name)).encode().decode()
    assert os.fsencode(unescape(text)) == name


def test_only_what_must_be_is_escaped():
    assert escape(os.fsdecode(b"caf\xe9.jpg")) == r"caf\xe9.jpg"
    assert escape(r"caf\xe9.jpg") == r"caf\x5cxe9.jpg"
    for name in ["100%25 é 🐈.jpg", r"a\b\xmas.jpg"]:
        assert escape(name) == name


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("s3://AKIA:ab/cd+ef@bucket/a@2x.jpg", "s3://bucket/a@2x.jpg"),
        ("s3://AKIA:12/cd@bucket/a.jpg", "s3://bucket/a.jpg"),
        ("ftp://me:p@ss@host:21/a.jpg", "ftp://host:21/a.jpg"),
        ("sftp://me:pa/ss@host/a.jpg", "sftp://host/a.jpg"),
        ("https://token@host/a.jpg", "https://host/a.jpg"),
        ("https://h/a.jpg?X-Amz-Date=1&X-Amz-Signature=f&X-Amz-Credential=k%2F", "https://h/a.jpg"),
        ("https://h/a.jpg?AWSAccessKeyId=k&Signature=s&Expires=1", "https://h/a.jpg"),
        ("https://h/a.jpg?sv=1&se=2027-01-01T00:00:00Z&sp=r&sig=abc", "https://h/a.jpg"),
        ("https://h/get?id=7&api_key=k&w=2", "https://h/get?id=7&w=2"),
        ("zip://a b.jpg::s3://k:s@bucket/a.zip", "zip://a b.jpg::s3://bucket/a.zip"),
        ("tar://a.jpg::https://[::1]:80/a.tar?token=t", "tar://a.jpg::https://[::1]:80/a.tar"),
    ],
)
def test_secrets_leave_a_url_wherever_it_stands(url, public):
    assert has_secret(url)
    assert not has_secret(public)
    for text in ["{0}", "Cannot read {0}. Try {0}, later", "url='{0}'", '["{0}","{0}"]']:
        assert redact(text.format(url)) == text.format(public)


@pytest.mark.parametrize(
    "url",
    [
        "http://host:8080/a@2x.png",
        "s3://bucket/12:30@home/what?.jpg",
        "abfs://container@account.dfs.core.windows.net/a.jpg",
        "zip://a:b@c.jpg::file:///data/a?token=1.zip",
        "/data/a:b@c.jpg?token=1",
    ],
)
def test_names_that_only_look_secret_stay(url):
    assert redact(url) == url


def test_local_paths_become_absolute_with_links_kept(tmp_path, monkeypatch):
    (tmp_path / "deep/real one").mkdir(parents=True)
    (tmp_path / "link").symlink_to("deep/real one")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for form in ["link/", "./deep/../link", "~/link", f"file://{tmp_path}/link", tmp_path / "link"]:
        assert absolute(form) == f"{tmp_path}/link"
    assert absolute("link/..") == f"{tmp_path}/deep"
    assert absolute((tmp_path / "deep/real one").as_uri()) == f"{tmp_path}/deep/real one"
    assert absolute("~draft.jpg") == f"{tmp_path}/~draft.jpg"
    assert absolute("s3://bucket/a/") == "s3://bucket/a/"


def test_a_missing_driver_is_named():
    # In a new process: this one may hold the driver already, and would go looking for Google's credentials.
    code = "import sys; sys.modules['gcsfs'] = None; import distcat.storage.urls as u; u.filesystem('gs://bucket/a')"
    assert "pip install gcsfs" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    with pytest.raises(UsageError, match="spelling of s33://bucket"):
        filesystem("s33://key:secret@bucket")


def test_urls_and_retries_import_nothing_slow():
    code = "import sys, distcat.storage.retries; print({'pandas', 'numpy', 'dask', 'fsspec'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
