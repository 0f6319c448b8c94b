"""A TCP relay to a port on loopback, which can hold each request back, and list those that are HTTP."""

import asyncio
import re
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote, urlsplit

_REQUEST_LINE = re.compile(rb"([A-Z]+) (/\S*) HTTP/1\.1\r\n")


@dataclass
class Request:
    """In S3's terms: a listing is the method LIST, and its path is the bucket and the prefix."""

    method: str
    path: str
    began: float
    ended: float
    asks_first: bool  # It waits for "100 Continue" before it sends its body.

    @classmethod
    def of(cls, head):
        """None where the bytes do not begin a request."""
        if not (line := _REQUEST_LINE.match(head)):
            return None
        method, url, now = line[1].decode(), urlsplit(line[2].decode()), time.monotonic()
        path, query = unquote(url.path), parse_qs(url.query)
        if "list-type" in query:
            method, path = "LIST", f"{path.rstrip('/')}/{query.get('prefix', [''])[0]}"
        return cls(method, path, now, now, b"\r\nExpect: 100-continue\r\n" in head)


@contextmanager
def relay(port, host="127.0.0.1", delay=0.0, requests=None):
    """Yields the port that it listens on, and appends each HTTP request to the list `requests`.

    It holds back whatever the client sends after the server last spoke. So a request that waits for
    "100 Continue" before it sends its body is held twice, as a network would hold it.
    """

    async def serve(client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        speaker, request = server_reader, None

        async def pump(reader, writer):
            nonlocal speaker, request
            with suppress(OSError):
                while data := await reader.read(1 << 18):
                    if reader is client_reader and speaker is server_reader:
                        if requests is not None and (new := Request.of(data)):
                            requests.append(request := new)
                        await asyncio.sleep(delay)
                    if request:
                        request.ended = time.monotonic()
                    speaker = reader
                    writer.write(data)
                    await writer.drain()
            writer.close()

        await asyncio.gather(pump(client_reader, server_writer), pump(server_reader, client_writer))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve, host, 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(server.close)
