"""A TCP relay to a port on loopback, which can hold each request back."""

import asyncio
import threading
from contextlib import contextmanager, suppress


@contextmanager
def relay(port, host="127.0.0.1", delay=0.0):
    """Yields the port that it listens on. A request is what the client sends after the server last spoke."""

    async def serve(client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        last = {"speaker": server_reader}

        async def pump(reader, writer):
            with suppress(OSError):
                while data := await reader.read(1 << 18):
                    if reader is client_reader and last["speaker"] is server_reader:
                        await asyncio.sleep(delay)
                    last["speaker"] = reader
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
