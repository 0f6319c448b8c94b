"""`distcat review`: what its server answers, and what becomes of an edit."""

import http.client
import io
import json
import re
import shutil
import signal
import subprocess
import tarfile
import threading
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import distcat
from distcat.results.review import server, session
from distcat.storage.folder import Folder
from distcat.storage.images import content_hash
from distcat.storage.lease import Lease, brief_lease
from tests.archives import command, interrupted, snapshot, write_archive
from tests.results.browsing import named, sizes


def request(review, path="", body=None, headers=None):
    """The status and the content. A path that starts with a slash goes without the token."""
    address = urlsplit(review.url)
    connection = http.client.HTTPConnection(address.hostname, address.port)
    sent = {"Content-Type": "application/json", **(headers or {})}
    connection.request("GET" if body is None else "POST", path if path[:1] == "/" else address.path + path, body, sent)
    with connection.getresponse() as response:
        return response.status, response.read()


def ask(review, question, **fields):
    status, content = request(review, f"api/{question}", json.dumps(fields))
    return json.loads(content) if status == 200 else (status, json.loads(content)["error"])


def state(review):
    return ask(review, "state")["state"]


def edit(review, **edits):
    return ask(review, "edit", version=state(review)["version"], edits=edits)


def original(review, data):
    return request(review, f"original/{content_hash(data)[:16]}")


def in_csv(run):
    return set(pd.read_csv(f"{run.location}/categories.csv")["name"])


def test_it_answers_only_its_own_page_with_the_token(review, finished):
    host, before = urlsplit(review.url).netloc, snapshot(finished)
    assert host.startswith("127.0.0.1:")
    assert request(review)[0] == request(review, headers={"Host": "localhost:9"})[0] == 200
    body = json.dumps({"version": state(review)["version"], "edits": {"names": {0: "x"}}})
    for path in "/", "/api/state", f"/{'0' * 32}/", f"/{'0' * 32}/thumbnail/0/0":
        assert request(review, path)[0] == 403
    assert request(review, f"/{'0' * 32}/api/edit", body)[0] == 403
    for headers in {"Host": "photos.example"}, {"Origin": "http://photos.example"}, {"Origin": "null"}:
        assert request(review, "api/edit", body, headers)[0] == request(review, headers=headers)[0] == 403
    assert request(review, "api/edit", body, {"Content-Type": "text/plain"})[0] == 415
    for path in "run.json", "data/../../run.json", "data/..%2Fcontents.json", "thumbnail/0/999", f"original/{'0' * 16}":
        assert request(review, path)[0] == 404
    assert snapshot(finished) == before


def test_a_wrong_request_is_refused_with_its_cause(run, finished, monkeypatch):
    monkeypatch.setattr(server, "MAX_REQUEST_BYTES", 1000)
    before = snapshot(finished)
    with run.review() as review:
        assert request(review, "api/edit", b"", {"Content-Length": "1001"})[0] == 400
        assert request(review, "api/edit", b"[")[0] == 400
        assert "no category 9" in edit(review, names={9: "x"})[1]
        assert "at most 200" in edit(review, names={0: "x" * 201})[1]
        assert "2 to 20 parts" in ask(review, "split", category=0, count=1)[1]
        assert "Say in words" in ask(review, "words", text=" ")[1]
        assert ask(review, "like", image=24)[0] == 400
        with pytest.raises(distcat.UsageError, match="Give another --port"):
            run.review(port=urlsplit(review.url).port)
    assert snapshot(finished) == before


def test_originals_come_in_any_format_and_only_as_they_were_sorted(sort, photos, tmp_path):
    picture = Image.open(photos / "coins/0-0.jpg").resize((900, 700))
    tifffile.imwrite(deep := photos / "deep.tif", np.asarray(picture.rotate(30), np.uint16) * 257)
    picture.rotate(60).save(packed := tmp_path / "packed.png")
    with tarfile.open(photos / "more.tar", "w") as tar:
        tar.add(packed, "packed.png")
    plain = (changed := photos / "coins/0-1.jpg").read_bytes()
    before = snapshot(photos)
    with sort([photos, photos / "more.tar"], tmp_path / "run").review() as review:
        assert original(review, plain) == (200, plain)
        assert original(review, packed.read_bytes()) == (200, packed.read_bytes())
        shown = Image.open(io.BytesIO(original(review, deep.read_bytes())[1]))
        assert (shown.format, shown.size) == ("PNG", (900, 700))
        assert snapshot(photos) == before
        changed.write_bytes(plain[::-1])
        status, content = original(review, plain)
        assert (status, b"changed since it was listed" in content) == (404, True)


def test_an_edit_is_in_the_journal_at_once_and_any_command_publishes_it(run, review, finished, tmp_path, client):
    commands = {
        "table": run.table,
        "status": run.status,
        "export": lambda: run.export(tmp_path / "out"),
        "add": lambda: run.add(client=client),
        "edit": lambda: run.edit({"names": {1: "by hand"}}),
    }
    for name, use in commands.items():
        entry = edit(review, names={0: name})["history"][-1]["edit"]
        assert (finished / f"edits/journal/{entry}").exists()
        assert name not in in_csv(run)
        use()
        assert name in in_csv(run)
    assert (tmp_path / "out/export").is_dir()
    assert [name for _, name, *_ in state(review)["categories"]] == ["edit", "by hand", ""]


def test_the_tables_follow_when_edits_pause_and_edits_go_on_meanwhile(run, monkeypatch):
    monkeypatch.setattr(session, "PAUSE_SECONDS", 0)
    steps, real = threading.Barrier(2, timeout=300), session.publish_apart

    def publish_apart(folder):
        monkeypatch.setattr(session, "PAUSE_SECONDS", 3600)
        real(folder)
        steps.wait()
        steps.wait()

    monkeypatch.setattr(session, "publish_apart", publish_apart)
    with run.review() as review:
        edit(review, names={0: "first"})
        steps.wait()
        assert "first" in in_csv(run)
        edit(review, names={1: "second"})
        steps.wait()
        edit(review, names={2: "third"})
    assert in_csv(run) == {"first", "second", "third"}
    assert run.status()["state"] == "finished"


def test_a_job_keeps_edits_out_and_readers_see_those_before_it(run, review, finished):
    edit(review, names={0: "first"})
    with Lease(Folder(str(finished)), "other", lambda: {}) as lease:
        lease.acquire()
        assert "Another job is running" in edit(review, names={1: "second"})[1]
        assert "first" in sizes(run)
        assert "first" not in in_csv(run)
    assert edit(review, names={1: "second"})["history"][-1]["edit"] == 1


def test_a_command_waits_for_an_edit_that_is_being_published(run, finished, monkeypatch):
    is_waiting = threading.Event()
    monkeypatch.setattr(
        "distcat.storage.lease.time", SimpleNamespace(**vars(time) | {"sleep": lambda _: is_waiting.set()})
    )
    with brief_lease(Folder(str(finished)), "publish"):
        (editing := threading.Thread(target=run.edit, args=[{"names": {0: "waited"}}])).start()
        assert is_waiting.wait(300)
    editing.join()
    assert "waited" in in_csv(run)


def test_an_edit_does_not_hide_that_a_later_job_was_cut_short(run, review, tmp_path, client):
    edit(review, names={0: "first"})
    with interrupted("distcat.pipeline.match"):
        run.add(write_archive(tmp_path / "more", count=1, seed=1), client=client)
    assert "first" in sizes(run)
    assert "did not finish" in edit(review, names={1: "second"})[1]
    review.close()
    assert run.status()["state"] == "cancelled"


def test_two_reviews_of_a_run_see_each_other_and_refuse_a_stale_edit(run, review):
    with run.review() as other:
        version = state(review)["version"]
        edit(other, merges=[[0, 1]])
        assert ask(review, "edit", version=version, edits={"merges": [[1, 0]]})[0] == 409
        assert edit(review, names={0: "both"})["version"] == state(other)["version"]
    assert len(named(run, "both")) == 16


def test_a_run_whose_report_is_gone_gets_it_back(run, finished):
    shutil.rmtree(finished / "report")
    with run.review() as review:
        assert request(review, f"data/{state(review)['images']}")[0] == 200


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_command_prints_its_address_and_no_ending_loses_an_edit(run, ending):
    with subprocess.Popen(
        command("review", run.location, "--no-browser"), stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            url = next(found[0] for line in process.stdout if (found := re.search(r"http://\S+", line)))
            edit(SimpleNamespace(url=url), names={0: "kept"})
        finally:
            process.send_signal(ending)
        process.communicate()
    if ending == signal.SIGTERM:
        assert (process.returncode, "kept" in in_csv(run)) == (0, True)
    assert "kept" in sizes(run)
