"""What a job asks of a bucket. Each request is a round trip, and is billed."""

import re
from collections import Counter

import pytest

from tests.proxy import relay

LEASE = re.compile(r"/store/(claims/|status\.json)")  # These grow with time, and not with the work.


@pytest.fixture
def requests(s3, monkeypatch):
    """Those that this process makes through its environment's endpoint."""
    from s3fs import S3FileSystem

    seen = []
    with relay(s3.port, requests=seen) as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        S3FileSystem.clear_instance_cache()
        yield seen
        S3FileSystem.clear_instance_cache()


def test_a_job_and_its_repeat_make_a_bounded_number_of_requests(s3, requests, sort, archive):
    bucket = s3.folder_url()
    s3.fs.put(f"{archive}/", f"{bucket}/photos", recursive=True)

    def job():
        requests.clear()
        sort(f"{bucket}/photos", f"{bucket}/run")
        photos = Counter(request.path for request in requests if request.path.endswith(".jpg"))
        return photos, [request for request in requests if "/run" in request.path and not LEASE.search(request.path)]

    photos, of_the_run = job()
    by_shard = [request for request in of_the_run if not re.search("/(shortlist|edges)-", request.path)]
    for_one_shard = [request for request in by_shard if re.search(r"/(c\.|shard|facts)?1\b", request.path)]
    assert len(photos) == 24
    assert photos.total() <= 24 + 1 + 3 * 8  # The scan looks at one, and the driver and each worker try a few.
    assert 0 < len(for_one_shard) <= 32
    assert len(of_the_run) <= 290
    assert not any(request.asks_first for request in of_the_run)

    photos, of_the_run = job()
    assert photos.total() <= 1
    assert len(of_the_run) <= 150


def test_only_a_large_write_asks_before_it_sends(s3, requests):
    from distcat.storage.s3 import S3, SMALL_BYTES

    fs, bucket = S3(), s3.folder_url()
    contents = {f"{bucket}/{size}": bytes(size) for size in (0, SMALL_BYTES, SMALL_BYTES + 1)}
    for url, data in contents.items():
        fs.pipe_file(url, data)
    assert [request.asks_first for request in requests] == [False, False, True]
    assert {url: s3.fs.cat_file(url) for url in contents} == contents
