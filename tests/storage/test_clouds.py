"""Each object store's driver, under the refusals and faults that the service is known for."""

import socket
import subprocess
import sys
from datetime import UTC, datetime

import fsspec
import pytest

from distcat.errors import DistcatError, UsageError
from distcat.sources import archives
from distcat.sources.reading import can_read, read_url
from distcat.storage import retries, urls
from distcat.storage.folder import Folder
from distcat.storage.retries import CredentialsError, UnreachableError
from distcat.storage.urls import filesystem
from tests import clouds
from tests.clouds import amazon, azure, azurite, cloud, gcs_emulator, google, impatient  # noqa: F401
from tests.mock_servers import DROP, HANG
from tests.sources.helpers import contents, listing, pack, save_parquet

# ruff: noqa: F811

JPEG = b"\xff\xd8\xff1"
RACER = """
import sys
from distcat.storage.folder import Folder
folder = Folder(sys.argv[1])
folder.names()
print(flush=True)
for name in sys.stdin:
    print(folder.create(name.strip()), flush=True)
"""


def is_download(request, name):
    return request.method == "GET" and request.path.endswith(name) and not request.path.startswith("/storage/")


def every_use(cloud, tmp_path):
    """Calls that between them send each kind of request."""
    tar = pack(tmp_path / "a.tar", {"m": b"member"}).read_bytes()
    cloud.upload({"a.jpg": JPEG, "a.tar": tar})
    (tmp_path / "list.txt").write_text(f"{cloud.url}/a.jpg")
    file, member = listing(f"{cloud.url}/a.jpg"), listing(f"{cloud.url}/a.tar")
    return [
        lambda: Folder(cloud.url).read("a.jpg"),
        lambda: Folder(cloud.url).exists("a.jpg"),
        lambda: Folder(cloud.url).names(),
        lambda: Folder(cloud.url).contents(),
        lambda: Folder(cloud.url).write("b", b"b"),
        lambda: Folder(cloud.url).create("c"),
        lambda: Folder(cloud.url).delete("b"),
        lambda: Folder(cloud.url).delete_tree("sub"),
        lambda: listing(cloud.url),
        lambda: listing(f"{cloud.url}/*.jpg"),
        lambda: listing(tmp_path / "list.txt"),
        lambda: contents(file),
        lambda: contents(member),
        lambda: can_read(file.iloc[0].to_dict()),
        lambda: read_url(member["path"][0]),
    ]


def test_a_folder_is_written_listed_and_cleared(cloud):
    folder = Folder(cloud.url)
    assert (folder.contents(), folder.read("a"), folder.exists("a")) == (set(), None, False)
    for name in "a", "sub/b [1]", "sub/deep/c", "subway":
        folder.write(name, name.encode())
    assert (folder.contents(), sorted(folder.names("sub"))) == ({"a", "sub", "subway"}, ["b [1]", "deep"])
    assert (folder.read("sub/b [1]"), folder.exists("sub/deep/c")) == (b"sub/b [1]", True)
    folder.delete_tree("sub")
    folder.delete("a")
    folder.delete("a")
    assert folder.names() == ["subway"]


def test_sources_of_each_kind_are_read_and_folder_markers_are_no_files(cloud, tmp_path):
    packed = {name: pack(tmp_path / name, {"m": b"3"}).read_bytes() for name in ["a.tar", "a.tgz", "a.zip"]}
    packed["a.parquet"] = save_parquet(tmp_path / "a.parquet", {"image": [JPEG]}).read_bytes()
    plain = {"a [1] é+%20.jpg": b"one", "sub/b.jpg": b"two", "empty": b""}
    cloud.upload(plain | packed)
    for marker in "", "sub/", "vacant/":
        cloud.mark(marker)
    read = contents(listing(cloud.url))
    assert list(read.values()) == [b"one", b"", b"two", JPEG, b"3", b"3", b"3"]
    assert {path: read_url(path) for path in read} == read
    assert list(listing(f"{cloud.url}/*/*")["path"]) == [f"{cloud.url}/sub/b.jpg"]
    assert (Folder(cloud.url).names("sub"), Folder(f"{cloud.url}/vacant").contents()) == (["b.jpg"], set())


@pytest.mark.parametrize("refusal", ["forbidden", "archived"])
def test_one_refused_object_is_one_row(cloud, tmp_path, refusal):
    table = save_parquet(tmp_path / "a.parquet", {"image": [JPEG]}).read_bytes()
    cloud.upload({"a.jpg": b"a", "no.jpg": b"b", "no.parquet": table, "z.jpg": b"z"})
    refused = ("no.jpg", "no.parquet")
    cloud.server.interfere = lambda request: is_download(request, refused) and getattr(cloud, refusal)
    first, image, parquet, last = contents(listing(cloud.url)).values()
    assert (first, image.transient, last) == (b"a", True, b"z")
    assert image.reason.startswith("cannot be read (") and parquet.reason.startswith("cannot be opened (")
    assert "\n" not in image.reason
    with pytest.raises(DistcatError, match=r"Cannot read .*Check its permissions"):
        Folder(cloud.url).read("no.jpg")


def test_expired_credentials_stop_every_use(cloud, tmp_path):
    uses = every_use(cloud, tmp_path)
    cloud.server.interfere = lambda request: cloud.expired
    for use in uses:
        with pytest.raises(CredentialsError, match="Renew them"):
            use()


def test_a_key_that_may_not_be_looked_at_is_not_taken_for_expired_credentials(amazon, tmp_path):
    amazon.upload({"a.jpg": b"a", "no.jpg": b"b"})
    (tmp_path / "list.txt").write_text(f"{amazon.url}/a.jpg\n{amazon.url}/no.jpg")
    amazon.server.interfere = lambda request: not request.path.endswith("a.jpg") and amazon.forbidden
    allowed, refused = listing(tmp_path / "list.txt")["problem"]
    assert allowed == ""
    assert refused in ("cannot be listed (Forbidden)", "cannot be listed (Access Denied)")  # by the version of s3fs


def test_azurite_s_own_refusal_of_an_expired_signature_stops_the_work(azure, monkeypatch):
    from azure.storage.blob import generate_container_sas

    azure.upload({"a.jpg": JPEG})

    def sign(year):
        login = {"account_key": clouds.AZURE_KEY, "permission": "rl", "expiry": datetime(year, 1, 1, tzinfo=UTC)}
        signature = generate_container_sas(clouds.AZURE_ACCOUNT, azure.url.split("/")[2], **login)
        clouds.use_azure(monkeypatch, azure.server, f"SharedAccessSignature={signature}")

    sign(2100)
    table = listing(azure.url)
    with pytest.raises(DistcatError, match="Cannot write"):
        Folder(azure.url).write("b", b"")
    sign(2020)
    with pytest.raises(CredentialsError):
        contents(table)


def test_an_azure_account_that_is_not_named_is_asked_for(azure, monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    monkeypatch.setenv("AZURE_STORAGE_ANON", "true")
    clouds.forget_drivers()
    with pytest.raises(UsageError, match="AZURE_STORAGE_ACCOUNT_NAME"):
        Folder(azure.url)


@pytest.mark.parametrize("fault", ["busy", "hung"])
def test_the_drivers_add_no_tries_of_their_own(cloud, tmp_path, request, fault):
    uses = every_use(cloud, tmp_path)
    request.getfixturevalue("impatient")
    cloud.server.interfere = lambda request: cloud.busy if fault == "busy" else HANG
    for use in uses:
        cloud.server.requests.clear()
        with pytest.raises(UnreachableError, match="no good answer to 1 try"):
            use()
        sent = [(request.method, request.target) for request in cloud.server.requests]
        assert len(sent) == len(set(sent)) <= 3


@pytest.mark.parametrize("size", [1, 3 << 20])
def test_a_server_that_takes_no_upload_is_given_up(amazon, impatient, monkeypatch, size):
    monkeypatch.setattr("distcat.storage.folder._SLOWEST_UPLOAD", 10**8)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(UnreachableError):
            Folder(amazon.url).write("a", bytes(size))


def test_a_server_that_was_given_up_gets_one_try_until_it_answers(amazon, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE", 0.01)
    folder, amazon.server.interfere = Folder(amazon.url), lambda request: amazon.busy
    for tries in "2 tries", "1 try":
        with pytest.raises(UnreachableError, match=tries):
            folder.read("a")
    answers = iter([None, amazon.busy, None])
    amazon.server.interfere = lambda request: next(answers)
    assert folder.read("a") is folder.read("a") is None


def test_a_stray_error_does_not_send_a_pass_back_to_its_start(cloud):
    cloud.upload({"a.bin": (data := bytes(range(256)) * 16)})
    answers = iter([None, None, cloud.busy])
    cloud.server.interfere = lambda request: is_download(request, "a.bin") and next(answers, None)
    with archives.opened(f"{cloud.url}/a.bin", block=256) as file:
        assert b"".join(iter(lambda: file.read(256), b"")) == data
    assert next(answers, "all used") == "all used"


def test_a_claim_whose_answer_was_lost_is_still_its_maker_s_alone(cloud):
    folder, lost = Folder(cloud.url), []

    def lose_the_first_answer(request):
        if request.method in ("PUT", "POST") and not lost:
            lost.append(cloud.server.respond(request))
            return DROP

    cloud.server.interfere = lose_the_first_answer
    assert [folder.create("claims/1"), folder.create("claims/1"), len(lost)] == [True, False, 1]


@pytest.mark.slow  # SeaweedFS keeps each loser waiting for two seconds.
@pytest.mark.parametrize("store", ["s3", "azure", "tmp_path"])
def test_of_processes_that_race_for_a_claim_one_gets_it(store, request):
    place = request.getfixturevalue(store)
    url = place.folder_url() if store == "s3" else place.url if store == "azure" else str(place)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    racers = [subprocess.Popen([sys.executable, "-c", RACER, url], **pipes) for _ in range(4)]
    try:
        for racer in racers:
            racer.stdout.readline()
        winners = []
        for number in range(10):
            for racer in racers:
                racer.stdin.write(f"claims/{number}\n")
            winners.append([racer.stdout.readline() for racer in racers].count("True\n"))
    finally:
        for racer in racers:
            racer.communicate()
    assert winners == [1] * 10


def test_an_access_point_stands_for_a_bucket(amazon, monkeypatch):
    # Its name goes into the host's, so the mock is reached as a proxy.
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://localhost")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": {"proxies": {"http": amazon.server.url}}})
    point = "s3://arn:aws:s3:us-east-1:123456789012:accesspoint/photos"
    folder = Folder(point)
    assert folder.contents() == set()
    for name in "a.jpg", "sub/b.jpg", "sub/list.txt":
        folder.write(name, b"b.jpg")
    assert (folder.contents(), urls.redact(point)) == ({"a.jpg", "sub"}, point)
    assert list(contents(listing(point))) == [f"{point}/{name}" for name in ("a.jpg", "sub/b.jpg", "sub/list.txt")]
    assert len(listing(f"{point}/sub/")) == 2
    for source in "*/*.jpg", "sub/list.txt":
        assert contents(listing(f"{point}/{source}")) == {f"{point}/sub/b.jpg": b"b.jpg"}
    fs, root = filesystem(point)
    fs.cp_file(f"{root}/a.jpg", f"{root}/c.jpg")
    folder.delete_tree("sub")
    assert set(amazon.server.respond) == {"a.jpg", "c.jpg"}
    assert {request.headers["Host"] for request in amazon.server.requests} == {"photos-123456789012.localhost"}


def test_a_process_that_has_used_azure_ends_without_a_traceback(azure):
    script = "import sys, tempfile; kept = tempfile.TemporaryDirectory(); import distcat.storage.folder as f"
    done = subprocess.run(
        [sys.executable, "-c", f"{script}; f.Folder(sys.argv[1]).names()", azure.url], capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
