"""Web servers as they come: strict about signatures, refusing, and deaf to Range."""

import gzip
import random
import time

import pytest

from distcat.errors import DistcatError
from distcat.sources import reading
from distcat.sources.reading import read_url
from distcat.storage.retries import CredentialsError, UnreachableError
from distcat.storage.signatures import has_expired
from tests.clouds import impatient  # noqa: F401
from tests.mock_servers import HANG, MockServer, file_answer, s3_error
from tests.sources.helpers import contents, listing, pack, save_parquet

FORBIDDEN = s3_error(403, "AccessDenied")


@pytest.fixture
def files():
    """By the exact target of the request."""
    return {}


@pytest.fixture
def web(files):
    def respond(request):
        if request.method != "GET":  # as where a URL is signed for GET
            return FORBIDDEN
        return file_answer(request, files[request.target]) if request.target in files else (404, {}, b"")

    with MockServer(respond) as server:
        yield server


def list_of(folder, *urls):
    (folder / "list.txt").write_text("\n".join(urls), "utf-8")
    return folder / "list.txt"


def test_a_signed_url_is_sent_as_it_is_spelled_after_a_redirect_too(web, files, tmp_path):
    signed = "%7Ea%2Cb%3A/c%2fd.{}?Credential=k%2F2027%2Fs3&se=2100-01-01T00%3A00%3A00Z&Signature=a%2Bb%2F%3D~"
    files[f"/{signed.format('jpg')}"] = b"one"
    files[f"/{signed.format('tar')}"] = pack(tmp_path / "a.tar", {"m": b"two"}).read_bytes()
    web.interfere = lambda request: request.path == "/moved.jpg" and (302, {"Location": next(iter(files))}, b"")
    table = listing(*(web.url + target for target in [*files, "/moved.jpg"]))
    assert list(contents(table).values()) == [b"one", b"one", b"two"]


def test_what_cannot_be_sent_is_encoded(web, files):
    files |= {"/caf%C3%A9%20100%25.jpg": b"one", "/empty.jpg": b""}
    assert list(contents(listing(f"{web.url}/café 100%.jpg", f"{web.url}/empty.jpg")).values()) == [b"one", b""]


def test_a_refused_file_is_not_told_of_as_missing(web, files, tmp_path):
    files["/a.jpg"] = b"one"
    answers = {"/no": FORBIDDEN, "/od": (451, {}, b""), "/lo": (302, {"Location": "/loop.jpg"}, b"")}
    web.interfere = lambda request: answers.get(request.path[:3])
    names = ["a.jpg", "gone.jpg", "loop.jpg", "no.jpg?Expires=9999999999&Signature=s", "odd.jpg"]
    assert list(listing(list_of(tmp_path, *(f"{web.url}/{name}" for name in names)))["problem"]) == [
        "",
        "listed but missing",
        "cannot be listed (Too many redirects)",
        "cannot be listed (HTTP 403 Forbidden)",
        "cannot be listed (HTTP 451 Unavailable For Legal Reasons)",
    ]
    for source in f"{web.url}/no.jpg", f"{web.url}/no-{{0..2}}.tar", list_of(tmp_path, f"{web.url}/no.jpg"):
        with pytest.raises(DistcatError, match="HTTP 403 Forbidden"):
            listing(source)
    table = listing(f"{web.url}/a.jpg")
    answers["/a."] = FORBIDDEN
    assert contents(table)[f"{web.url}/a.jpg"].reason == "cannot be read (HTTP 403 Forbidden)"


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("X-Amz-Signature=hush", s3_error(403, "AccessDenied", "Request has expired")),
        ("X-Goog-Signature=hush", s3_error(400, "ExpiredToken")),
        ("sig=hush", s3_error(403, "AuthenticationFailed")),
        ("Expires=1000000000&Signature=hush", FORBIDDEN),
        ("token=hush", (401, {}, b"")),
    ],
)
def test_a_signature_that_expires_stops_the_work(web, files, tmp_path, query, answer):
    files[f"/a.jpg?{query}"] = b"one"
    table = listing(source := list_of(tmp_path, f"{web.url}/a.jpg?{query}"))
    web.interfere = lambda request: answer
    for use in lambda: contents(table), lambda: listing(source):
        with pytest.raises(CredentialsError, match=r"a\.jpg has expired.*fresh URLs") as refusal:
            use()
        assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("ahead", [-100, 100])
def test_each_service_s_expiry_is_read_from_its_url(ahead):
    end = int(time.time()) + ahead
    signed = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(end - 3600))
    queries = [f"{service}-Date={signed}&{service}-Expires=3600" for service in ("X-Amz", "X-Goog")]
    queries += [f"Expires={end}", time.strftime("se=%Y-%m-%dT%H%%3A%M%%3A%SZ", time.gmtime(end))]
    assert [has_expired(f"https://host/a?{query}") for query in queries] == [ahead < 0] * 4
    assert not has_expired("https://host/a?expires=never")


@pytest.mark.parametrize("server", ["ranges", "no ranges", "compressing"])
@pytest.mark.parametrize("name", ["a.tar", "a.tgz", "a.zip", "a.parquet"])
def test_an_archive_is_read_whether_or_not_its_server_sends_parts(web, tmp_path, monkeypatch, name, server):
    members = {f"{number}.jpg": b"\xff\xd8\xff" + random.Random(number).randbytes(30_000) for number in range(6)}
    if name == "a.parquet":
        data = save_parquet(tmp_path / name, {"image": list(members.values())}, 2).read_bytes()
    else:
        data = pack(tmp_path / name, members).read_bytes()
    if server == "compressing":
        web.interfere = lambda request: (200, {"Content-Encoding": "gzip", "ETag": "1"}, gzip.compress(data, 1))
    else:
        web.interfere = lambda request: file_answer(request, data, ranges=server == "ranges")
    monkeypatch.setattr(reading, "_JOINED_BYTES", 40_000)
    read = contents(listing(f"{web.url}/{name}"))
    assert list(read.values()) == list(members.values())
    assert read_url(list(read)[3]) == members["3.jpg"]
    if server != "compressing":
        assert sum("Range" not in request.headers for request in web.requests) <= (server == "no ranges")


@pytest.mark.parametrize("stamped", [False, True])
def test_a_downloaded_copy_does_not_outlive_its_file(web, tmp_path, stamped):
    for last in b"old", b"new":
        data = pack(tmp_path / "a.tar", {"a": bytes(300_000), "b": last}).read_bytes()
        web.respond = lambda request, data=data, last=last: (200, {"ETag": last.decode()} if stamped else {}, data)
        assert read_url(f"tar://b::{web.url}/a.tar") == last


def test_a_hung_server_gets_one_request_for_each_try(web, impatient):  # noqa: F811
    web.interfere = lambda request: HANG
    with pytest.raises(UnreachableError):
        listing(f"{web.url}/a.jpg")
    assert len(web.requests) == 1
