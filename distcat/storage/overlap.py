"""Calls that mostly wait for storage, made at once so that their round trips to a bucket overlap."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")


def overlapped(function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Map over threads."""
    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(function, items))


def together(*calls: Callable[[], Any]) -> list[Any]:
    """The results of calls that do not depend on each other."""
    return overlapped(lambda call: call(), calls)
