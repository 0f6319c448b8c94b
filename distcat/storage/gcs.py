"""gcsfs on the JSON API, with one try for each request and no telemetry."""

import os
from typing import Any

from gcsfs.core import GCSFileSystem

os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")


class GCS(GCSFileSystem):
    async def _request(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return await GCSFileSystem._request.__wrapped__(self, *args, **kwargs)  # without its retrying decorator
        except OSError as error:
            if type(error) is OSError and str(error).startswith("Forbidden"):
                raise PermissionError(str(error)) from None
            raise
