"""A table's key: a digest of its inputs' keys, the settings that its stage reads, and the version of its code."""

import hashlib
import json
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from distcat.settings import Section, Settings


def digest(*parts: object) -> str:
    """For arrays and for anything that JSON can hold."""
    state = hashlib.blake2b(digest_size=10)
    for part in parts:
        data = part.tobytes() if isinstance(part, np.ndarray) else json.dumps(part, sort_keys=True).encode()
        state.update(len(data).to_bytes(8) + data)
    return state.hexdigest()


@dataclass(frozen=True)
class Recipe:
    """How a kind of table is made. `reads` names settings, or whole sections of them.

    Raise `version` when the same inputs come to give another table, also through a changed default.
    """

    name: str
    version: int | tuple[int, ...]
    reads: tuple[str, ...] = ()

    def table_name(self, settings: Settings, *inputs: object) -> str:
        return f"{self.name}-{digest(self.version, self.changes(settings), *inputs)}"

    def changes(self, settings: Settings) -> dict[str, Any]:
        """The settings that it reads and that are not at their defaults, so that a new setting changes no key."""
        changed: dict[str, Any] = {}
        for name in self.reads:
            value, default = attrgetter(name)(settings), attrgetter(name)(Settings())
            if isinstance(value, Section):
                changed |= {f"{name}.{key}": own for key, own in value.model_dump(exclude_defaults=True).items()}
            elif value != default:
                changed[name] = value
        return changed
