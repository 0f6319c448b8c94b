"""s3fs, with one try for each request, and errors that tell their cause."""

import asyncio
import errno
from typing import Any

from botocore.utils import determine_content_length
from s3fs import S3FileSystem

from distcat.storage.failures import answer, blames_credentials, is_transient

SMALL_BYTES = 2 * 2**20


class S3(S3FileSystem):
    retries = 1

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._renewing = asyncio.Lock()

    async def get_s3(self, bucket: str | None = None) -> Any:
        # Here, since s3fs makes its client late, and makes another when the first is closed.
        client = await super().get_s3(bucket)
        client.meta.events.register_last("before-call.s3", _send_at_once, unique_id=__name__)
        return client

    async def _call_s3(self, method: str, *defaults: dict, **request: Any) -> Any:
        """A worker outlives its keys, so it looks for newer ones, as in ~/.aws, before it gives up."""
        client = await self.set_session()
        try:
            return await self._explained(method, *defaults, **request)
        except Exception as error:
            if not blames_credentials(error):
                raise
        async with self._renewing:
            if self._s3 is client:
                await self.set_session(refresh=True)
        return await self._explained(method, *defaults, **request)

    async def _explained(self, method: str, *defaults: dict, **request: Any) -> Any:
        try:
            return await super()._call_s3(method, *defaults, **request)
        except OSError as error:
            status = refusal.status if (refusal := answer(error)) else 0
            if status == 412 and "IfNoneMatch" in request:  # s3fs knows only Amazon's wording.
                raise FileExistsError(errno.EEXIST, "The object exists") from None
            if status in (400, 403) and method in ("head_object", "head_bucket"):
                await self._check_credentials(request["Bucket"])
            raise

    async def _check_credentials(self, bucket: str) -> None:
        """An answer to HEAD has no body, so expired keys look like one forbidden object. A listing's has."""
        try:
            await super()._call_s3("list_objects_v2", Bucket=bucket, MaxKeys=1, **self.req_kw)
        except OSError as error:
            if blames_credentials(error) or is_transient(error):
                raise

    async def _ls(self, path: str, detail: bool = False, **options: Any) -> list:
        bucket, key, _ = self.split_path(path.rstrip("/"))
        if key or "/" not in bucket:
            return await super()._ls(path, detail=detail, **options)
        # An access point. If it were empty, s3fs would go on to list the part of its ARN before the slash.
        entries = await self._lsdir(bucket)
        return entries if detail else [entry["name"] for entry in entries]


def _send_at_once(params: dict[str, Any], **_: object) -> None:
    """botocore waits for "100 Continue" before it sends any body. That pays only where the body is large."""
    if "Expect" in params["headers"] and determine_content_length(params["body"]) <= SMALL_BYTES:
        del params["headers"]["Expect"]


# Whoever clears the cache of s3fs, as after a change of keys or endpoint, is rid of these instances too.
S3._cache = S3FileSystem._cache
