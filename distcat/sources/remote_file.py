"""A file on a server, read a block at a time."""

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from distcat.storage.retries import with_retries


class RemoteFile(AbstractBufferedFile):
    """Each block has its own retries, so that a stray error does not send a long pass back to its start."""

    def __init__(self, fs: AbstractFileSystem, path: str, block: int) -> None:
        super().__init__(fs, path, block_size=block, size=with_retries(fs.size, path) or 0)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return with_retries(self.fs.cat_file, self.path, start=start, end=end) if start < end else b""
