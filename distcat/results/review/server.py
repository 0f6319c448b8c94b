"""The server's life: a port on loopback, and a thread that answers until it is closed."""

import asyncio
import os
import sys
import threading
import webbrowser
from concurrent.futures import Future
from contextlib import suppress

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets

from distcat.errors import UsageError
from distcat.results.review.handlers import Site, application
from distcat.results.review.questions import WordSearch
from distcat.results.review.session import Session
from distcat.storage.folder import Folder

MAX_REQUEST_BYTES = 16 << 20  # An edit of about 700,000 images.
_ADDRESS = "127.0.0.1"


class Review:
    """A running `distcat review`. Whoever has `url`, which holds the token, can see the images and edit the run."""

    def __init__(self, folder: Folder, words: WordSearch, port: int) -> None:
        if not 0 <= port <= 65535:
            raise UsageError(f"A port is from 0 to 65535, not {port}.")
        self._site = Site(Session(folder), words)
        try:
            self._sockets = bind_sockets(port, _ADDRESS)
        except OSError as error:
            raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Give another --port, or none.") from None
        self.url = f"http://{_ADDRESS}:{self._sockets[0].getsockname()[1]}/{self._site.token}/"
        self._ending: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="review", daemon=True)
        self._thread.start()

    def __repr__(self) -> str:
        return f"Review({self.url!r})"

    def __enter__(self) -> "Review":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def open_browser(self) -> None:
        """Not on Linux without a display, where Python would start a text browser in this terminal."""
        if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys():
            threading.Thread(target=webbrowser.open, args=[self.url], daemon=True).start()

    def wait(self) -> None:
        """Until it is closed, or Ctrl-C."""
        while self._thread.is_alive():
            self._thread.join(1)  # Windows interrupts no endless wait.

    def close(self) -> None:
        """Stop answering, and bring the tables and the static report up to date."""
        if not self._ending.done():
            self._ending.set_result(None)
            self._thread.join()
            self._site.close()
            self._site.session.close()

    async def _serve(self) -> None:
        server = HTTPServer(application(self._site), max_body_size=MAX_REQUEST_BYTES)
        server.add_sockets(self._sockets)
        await asyncio.wrap_future(self._ending)
        server.stop()
        with suppress(TimeoutError):
            await asyncio.wait_for(server.close_all_connections(), 1)
