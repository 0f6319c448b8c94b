"""A single file that a command writes for the user, on a disk or in a bucket."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from distcat.errors import DistcatError, UsageError
from distcat.storage.folder import PARTIAL
from distcat.storage.retries import describe, with_retries
from distcat.storage.urls import absolute, filesystem, has_suffix, redact, scheme


@contextmanager
def output_file(given: str | os.PathLike[str], suffix: str, is_own: Callable[[str], bool]) -> Iterator[Path]:
    """A local file to fill, which then takes its place whole. It replaces only a file that `is_own`."""
    location = absolute(given)
    if not has_suffix(location, suffix):
        raise UsageError(f"{redact(location)} does not end in {suffix}. Give a file name that does.")
    fs, path = filesystem(location)
    try:
        if with_retries(fs.exists, path) and not (with_retries(fs.isfile, path) and is_own(location)):
            raise UsageError(f"{redact(location)} exists, and is not this command's to replace. Give a new name.")
        folder = None if scheme(location) else Path(path).parent
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL, ".", folder) as scratch:
            yield (file := Path(scratch, "output"))
            if folder:
                file.replace(path)
            else:
                with_retries(fs.put_file, str(file), path)
    except OSError as error:
        raise DistcatError(
            f"Cannot write {redact(location)}: {describe(error)}. Check that the place exists and may be written."
        ) from None
