"""s3fs, without the round trip that it spends before each small write."""

from typing import Any

from botocore.utils import determine_content_length
from s3fs import S3FileSystem

SMALL_BYTES = 2 * 2**20


class S3(S3FileSystem):
    async def get_s3(self, bucket: str | None = None) -> Any:
        # Here, since s3fs makes its client late, and makes another when the first is closed.
        client = await super().get_s3(bucket)
        client.meta.events.register_last("before-call.s3", _send_at_once, unique_id=__name__)
        return client


def _send_at_once(params: dict[str, Any], **_: object) -> None:
    """botocore waits for "100 Continue" before it sends any body. That pays only where the body is large."""
    if "Expect" in params["headers"] and determine_content_length(params["body"]) <= SMALL_BYTES:
        del params["headers"]["Expect"]


# Whoever clears the cache of s3fs, as after a change of keys or endpoint, is rid of these instances too.
S3._cache = S3FileSystem._cache
