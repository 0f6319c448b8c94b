"""What the server answers. Every address starts with the token, and none names a file outside the report's data."""

import asyncio
import hmac
import json
import re
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from tornado.web import Application, HTTPError, RequestHandler

from distcat.errors import DistcatError, UsageError
from distcat.results.report.data_files import DATA
from distcat.results.report.write import page
from distcat.results.review import pictures, questions
from distcat.results.review.session import Session, Stale
from distcat.storage.urls import redact

Value = TypeVar("Value")

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # Any port, which an SSH tunnel may change.
_STATUSES = {Stale: 409, pictures.NoPicture: 404, UsageError: 400, DistcatError: 503}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Site:
    """Each kind of work has threads of its own, so that an edit waits for no picture and no search."""

    def __init__(self, session: Session, words: questions.WordSearch) -> None:
        self.token, self.session, self.words = secrets.token_hex(16), session, words
        self.editing, self.searching = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self.asking, self.decoding, self.reading = ThreadPoolExecutor(2), ThreadPoolExecutor(2), ThreadPoolExecutor(6)

    def close(self) -> None:
        for threads in self.asking, self.searching, self.reading, self.decoding:
            threads.shutdown(wait=False, cancel_futures=True)
        self.editing.shutdown(cancel_futures=True)


class _Handler(RequestHandler):
    def initialize(self, site: Site) -> None:
        self.site = site

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def compute_etag(self) -> None:
        return None

    def prepare(self) -> None:
        host, origin = self.request.headers.get("Host", ""), self.request.headers.get("Origin")
        if not _LOOPBACK.fullmatch(host) or origin not in (None, f"http://{host}"):
            raise HTTPError(403, "This server answers only its own page, at 127.0.0.1.")
        token = self.request.path.removeprefix("/").partition("/")[0]
        if not hmac.compare_digest(token.encode(), self.site.token.encode()):
            raise HTTPError(403, "Open the whole address that `distcat review` printed, with its token.")

    async def work(self, threads: ThreadPoolExecutor, function: Callable[..., Value], *arguments: object) -> Value:
        return await asyncio.wrap_future(threads.submit(function, *arguments))

    def send(self, kind: str, content: bytes, *, is_constant: bool = False) -> None:
        self.set_header("Content-Type", kind)
        if is_constant:
            self.set_header("Cache-Control", "private, max-age=86400, immutable")
        self.finish(content)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", [None, None])[1]
        if isinstance(error, DistcatError):
            self.set_status(next(status for kind, status in _STATUSES.items() if isinstance(error, kind)))
            self.finish({"error": redact(str(error))})
        else:
            self.finish({"error": getattr(error, "log_message", None) or f"{self._reason}."})

    def log_exception(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        if not isinstance(error, DistcatError | HTTPError):
            super().log_exception(kind, error, trace)


class _Unknown(_Handler):
    def prepare(self) -> None:
        super().prepare()
        raise HTTPError(404)


class _Page(_Handler):
    async def get(self) -> None:
        session = self.site.session
        content = await self.work(
            self.site.editing, lambda: page(session.folder, session.current().state(), is_live=True)
        )
        self.send("text/html; charset=utf-8", content)


class _Data(_Handler):
    async def get(self, name: str) -> None:
        if (content := await self.work(self.site.reading, self.site.session.folder.read, f"{DATA}/{name}")) is None:
            raise HTTPError(404)
        self.send("text/javascript", content, is_constant=True)


class _Thumbnail(_Handler):
    async def get(self, row: str) -> None:
        content = await self.work(self.site.reading, pictures.thumbnail, self.site.session.view.result, int(row))
        self.send("image/jpeg", content, is_constant=True)


class _Original(_Handler):
    async def get(self, image: str) -> None:
        self.send(
            *await self.work(self.site.decoding, pictures.original, self.site.session.view.result, int(image, 16))
        )


class _Question(BaseModel):
    version: str = ""
    stamp: str = ""
    edits: dict[str, Any] = {}
    text: str = ""
    image: int = -1
    category: int = -1
    count: int = 2


class _Api(_Handler):
    async def post(self, name: str) -> None:
        if self.request.headers.get("Content-Type") != "application/json":
            raise HTTPError(415, "Send JSON.")
        try:
            asked = _Question.model_validate_json(self.request.body)
        except ValidationError as error:
            raise UsageError(f"The request is not understood: {error.errors()[0]['msg']}.") from None
        site, session, view = self.site, self.site.session, self.site.session.view

        def state() -> dict[str, Any]:
            now = session.current()
            is_known = (asked.version, asked.stamp) == (now.version, now.contents["stamp"])
            return {"problem": session.problem, "state": None if is_known else now.state()}

        answers: dict[str, tuple[ThreadPoolExecutor, Callable[[], object]]] = {
            "state": (site.editing, state),
            "edit": (site.editing, lambda: session.edit(asked.version, asked.edits)),
            "paths": (site.asking, lambda: questions.with_path(view, asked.text)),
            "like": (site.asking, lambda: questions.most_like(view, asked.image)),
            "to-label": (site.asking, lambda: questions.to_label(view)),
            "split": (site.asking, lambda: questions.parts_of(view, asked.category, asked.count)),
            "words": (site.searching, lambda: site.words.best(view, asked.text)),
            "prepare-words": (site.searching, site.words.prepare),
        }
        if name not in answers:
            raise HTTPError(404)
        self.send("application/json", json.dumps(await self.work(*answers[name])).encode())


def application(site: Site) -> Application:
    routes = {
        "": _Page,
        r"data/([a-z]+\d*-[0-9a-f]+\.js)": _Data,
        r"thumbnail/[0-9a-f]+/(\d{1,12})": _Thumbnail,  # With its shard's key, so that a browser may keep it.
        "original/([0-9a-f]{16})": _Original,
        "api/([a-z-]+)": _Api,
    }
    return Application(
        [(f"/[^/]+/{route}", handler, {"site": site}) for route, handler in routes.items()],
        default_handler_class=_Unknown,
        default_handler_args={"site": site},
        log_function=lambda _: None,  # An address holds the token.
    )
