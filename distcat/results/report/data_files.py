"""The report's data files. They are named for what they hold, so one that is there already is not made again."""

import base64
import json
from collections.abc import Callable, Iterable

from distcat.storage.folder import Folder
from distcat.storage.overlap import overlapped

DATA = "report/data"


def file_name(kind: str, key: str) -> str:
    return f"{kind}-{key}.js"


def in_base64(pictures: dict[int, bytes]) -> dict[int, str]:
    return {row: base64.b64encode(picture).decode() for row, picture in pictures.items()}


class DataFiles:
    """Scripts, since a page opened from disk may load those, and may not fetch JSON."""

    def __init__(self, folder: Folder, found: Iterable[str]) -> None:
        self.folder, self.found, self.wanted = folder, set(found), set[str]()

    def add(self, kind: str, key: str, make: Callable[[], object]) -> str:
        if (name := file_name(kind, key)) not in self.found:
            self.folder.write(f"{DATA}/{name}", f'receive("{name}",{json.dumps(make())})\n'.encode())
        self.wanted.add(name)
        return name

    def delete_stale(self) -> None:
        overlapped(self.folder.delete, (f"{DATA}/{name}" for name in self.found - self.wanted))
