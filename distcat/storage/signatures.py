"""When a signed URL expires, by its own query. A CDN refuses an expired one without saying why."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit


def has_expired(url: str) -> bool:
    query = {name.lower(): value for name, value in parse_qsl(urlsplit(url).query)}
    with suppress(ValueError, KeyError):
        return _expiry(query) <= time.time()
    return False


def _expiry(query: dict[str, str]) -> float:
    for service in "x-amz", "x-goog":
        if f"{service}-expires" in query:
            return _seconds(query[f"{service}-date"]) + int(query[f"{service}-expires"])
    if "se" in query:  # Azure
        return _seconds(query["se"])
    return int(query["expires"])  # CloudFront, and the older forms of S3 and GCS


def _seconds(date: str) -> float:
    return datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp()
