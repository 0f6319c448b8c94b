"""Brace ranges and choices, such as shard-{000..099}.tar and {train,val}."""

import bracex

from distcat.errors import UsageError
from distcat.storage.urls import is_web, redact

MAX_NAMES = 100_000


def expand_braces(text: str, limit: int = MAX_NAMES) -> list[str]:
    """The names that bash would make of it. A web address's query stays as it is."""
    if "{" not in text:
        return [text]
    path, mark, query = text.partition("?") if is_web(text) else (text, "", "")
    try:
        return [name + mark + query for name in bracex.expand(path, keep_escapes=True, limit=limit)]
    except (bracex.ExpansionLimitException, RecursionError):
        raise UsageError(
            f"The braces in {redact(text)} stand for more than {limit:,} names. Narrow them, or use *."
        ) from None
