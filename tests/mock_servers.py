"""Servers on loopback whose answers a test can replace: a small S3, and a front for an emulator."""

import hashlib
import http.client
import http.server
import re
import threading
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

HANG, DROP = object(), object()  # in place of an answer: silence, or a closed connection


class Request(NamedTuple):
    method: str
    target: str  # as it was sent
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        answer = self.server.interfere(request) or self.server.respond(request)
        if answer is HANG:
            self.server.closing.wait()
        if answer is HANG or answer is DROP:
            self.close_connection = True
            return
        status, headers, body = answer
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer


class MockServer(http.server.ThreadingHTTPServer):
    """`respond(request)` gives a status, headers and a body. `interfere(request)` may give another answer first."""

    request_queue_size = 128

    def __init__(self, respond):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.interfere = respond, lambda request: None
        self.requests, self.closing = [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()


def forwarding_to(port):
    def respond(request):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request(request.method, request.target, request.body or None, dict(request.headers))
        with connection.getresponse() as answer:
            headers = {name.title(): value for name, value in answer.getheaders()}
            for own in "Transfer-Encoding", "Connection":
                headers.pop(own, None)
            body = answer.read()
        connection.close()
        return answer.status, headers, body

    return respond


def file_answer(request, data, *, ranges=True):
    headers = {"ETag": f'"{hashlib.md5(data).hexdigest()}"', "Last-Modified": "Fri, 01 Jan 2027 00:00:00 GMT"}
    if not (ranges and (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", "")))):
        return 200, headers, data
    start, end = int(wanted[1]), min(int(wanted[2]) + 1, len(data))
    if start >= len(data):
        return 416, {"Content-Range": f"bytes */{len(data)}"}, b""
    return 206, headers | {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}, data[start:end]


def s3_error(status, code, message=""):
    return status, {}, f"<Error><Code>{code}</Code><Message>{message or code}</Message></Error>".encode()


class Bucket(dict):
    """Objects by key, and S3's answers about them. Signatures are not checked."""

    def __call__(self, request):
        host = request.headers["Host"]
        key = request.path[1:] if host[0].isalpha() else request.path[1:].partition("/")[2]
        if "list-type" in request.query:
            return self._listing(request.query.get("prefix", ""), request.query.get("delimiter"))
        if request.method == "PUT":
            if request.headers["If-None-Match"] and key in self:
                return s3_error(412, "PreconditionFailed")
            if source := request.headers["x-amz-copy-source"]:
                self[key] = self[re.sub(r"^(arn:.*?/object|/?[^/]*)/", "", unquote(source))]
                return 200, {}, b"<CopyObjectResult/>"
            self[key] = request.body
            return 200, {}, b""
        if request.method == "DELETE":
            self.pop(key, None)
            return 204, {}, b""
        if key and key not in self:
            return s3_error(404, "NoSuchKey")
        return file_answer(request, self.get(key, b""))

    def _listing(self, prefix, delimiter):
        objects = {key: data for key, data in sorted(self.copy().items()) if key.startswith(prefix)}
        deeper = {key for key in objects if delimiter and "/" in key[len(prefix) :]}
        folders = sorted({key[: key.index("/", len(prefix)) + 1] for key in deeper})
        entries = [f"<CommonPrefixes><Prefix>{escape(folder)}</Prefix></CommonPrefixes>" for folder in folders]
        entries += [
            f"<Contents><Key>{escape(key)}</Key><Size>{len(data)}</Size><ETag>{hashlib.md5(data).hexdigest()}</ETag>"
            "<LastModified>2027-01-01T00:00:00.000Z</LastModified></Contents>"
            for key, data in objects.items()
            if key not in deeper
        ]
        return 200, {}, f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()
