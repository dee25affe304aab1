"""Records are named tuples, stored as JSON arrays on the channel that their class registers.

A released record may only gain trailing fields with defaults. Floats in records are finite;
numbers that may be NaN travel as rows.
"""

import json
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from watchtrain.records.framing import frame

Record = tuple[Any, ...]
_Class = TypeVar("_Class", bound=type)

TYPES: dict[int, type] = {}
_CHANNELS: dict[type, int] = {}
_FACTS: set[type] = set()
_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def record(channel: int) -> Callable[[_Class], _Class]:
    """Register a record type that tells of an event."""

    def register(cls: _Class) -> _Class:
        assert channel not in TYPES, f"channel {channel} is taken"
        TYPES[channel] = cls
        _CHANNELS[cls] = channel
        return cls

    return register


def fact(channel: int) -> Callable[[_Class], _Class]:
    """Register a record type of which the latest for each `rank` and `subject` stands.

    Both fields are optional: without `rank` it is about the host. Facts are stated again at the
    start of each new connection and file.
    """

    def register(cls: _Class) -> _Class:
        _FACTS.add(cls)
        return record(channel)(cls)

    return register


def is_fact(item: Record) -> bool:
    return type(item) in _FACTS


def fact_key(item: Record) -> Hashable:
    return type(item), getattr(item, "rank", None), getattr(item, "subject", "")


def encode(item: Record) -> bytes:
    return frame(_CHANNELS[type(item)], _to_json(item).encode("utf-8", "replace"))
