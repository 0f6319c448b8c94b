"""adlfs, with one try for each request, and folder markers that are no files."""

import atexit
import weakref
from typing import Any

from adlfs import AzureBlobFileSystem

from distcat.errors import UsageError


class Azure(AzureBlobFileSystem):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # adlfs closes its clients on fsspec's loop, which may have stopped by the time that finalizers run at exit.
        for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
            if (held := finalizer.peek()) and held[0] is self:
                atexit.register(finalizer)

    def do_connect(self) -> None:
        try:
            super().do_connect()
        except ValueError:
            raise UsageError(
                "The Azure storage account is not named, or its settings are malformed. Set "
                "AZURE_STORAGE_ACCOUNT_NAME or AZURE_STORAGE_CONNECTION_STRING, here and on every worker."
            ) from None
        # adlfs passes on no retry options, and its timeouts only to some calls.
        config = self.service_client._config
        config.retry_policy.total_retries = 0
        config.transport.connection_config.timeout = self._timeout_kwargs["connection_timeout"]
        config.transport.connection_config.read_timeout = self._timeout_kwargs["read_timeout"]

    async def _details(self, contents: list, *args: Any, **kwargs: Any) -> list[dict[str, Any]]:
        for blob in contents:
            if blob.name.endswith("/") and blob.get("size") == 0:  # adlfs would drop the slash, and call it a file.
                blob.metadata = {"is_directory": "true"}
        return await super()._details(contents, *args, **kwargs)
