"""What every reader gives: a log's rows, lines or events, in the order they were written."""

import codecs
from collections.abc import Collection
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from watchtrain.model.table import Column
from watchtrain.records import tables
from watchtrain.records.rows import Floats

# These bound the memory and time that a wrong file can take. They are judgements, far above real logs.
MAX_LINE_BYTES = 2**20
MAX_DOCUMENT_BYTES = 2**27
MAX_DOCUMENT_VALUES = 10_000_000  # decoded, each takes some tens of bytes, however few it has in the file
MAX_NESTING = 16
MAX_VALUES = 50_000_000
MAX_FILES = 1000
_BYTES_SHOWN = 10  # on each side of one that cannot be decoded


class Unreadable(Exception):
    """The message goes on from the file's name."""


class Entries(NamedTuple):
    steps: Floats  # as the log numbers them; NaN where it does not
    times: Floats  # seconds since 1970; NaN where unknown
    metrics: dict[str, Column]

    def select(self, which: NDArray[np.bool_]) -> "Entries":
        places = which.cumsum() - 1
        kept = {name: which[column.rows] for name, column in self.metrics.items()}
        metrics = {
            name: Column(places[rows[kept[name]]], values[kept[name]])
            for name, (rows, values) in self.metrics.items()
            if kept[name].any()
        }
        return Entries(self.steps[which], self.times[which], metrics)

    def dense(self, name: str) -> Floats:
        """A metric with NaN for the entries that lack it."""
        values = np.full(len(self.steps), np.nan)
        if name in self.metrics:
            values[self.metrics[name].rows] = self.metrics[name].values
        return values


NO_ENTRIES = Entries(np.empty(0), np.empty(0), {})


class Remarks:
    """What a reader learns beside the entries."""

    def __init__(self) -> None:
        self.total_steps: int | None = None
        self.finished = False  # the log says so itself
        self.by_epoch = False  # the steps are epochs
        self.cut_short = False  # its last line is half written
        self.only_header = False
        self.skipped = 0
        self.first_skipped = ""

    def skip(self, what: str) -> None:
        self.skipped += 1
        self.first_skipped = self.first_skipped or what


class Parser(Protocol):
    """Reads one file, in pieces of any size. Raises Unreadable."""

    def feed(self, data: bytes) -> Entries: ...

    def pause(self) -> Entries:
        """The file ends here for now."""


def joined(pieces: list[Entries]) -> Entries:
    pieces = [piece for piece in pieces if len(piece.steps)]
    if len(pieces) < 2:
        return pieces[0] if pieces else NO_ENTRIES
    parts: dict[str, list[Column]] = {}
    offset = 0
    for piece in pieces:
        for name, (rows, values) in piece.metrics.items():
            parts.setdefault(name, []).append(Column(rows + offset, values))
        offset += len(piece.steps)
    return Entries(
        np.concatenate([piece.steps for piece in pieces]),
        np.concatenate([piece.times for piece in pieces]),
        {name: merged(parts.pop(name)) for name in list(parts)},
    )


def merged(parts: list[Column]) -> Column:
    rows, values = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    order = slice(None) if (rows[1:] >= rows[:-1]).all() else rows.argsort(kind="stable")
    return Column(rows[order], values[order])


def carried_forward(values: Floats, before: float) -> Floats:
    """Each NaN replaced by the latest value, which at first is `before`."""
    unknown = np.isnan(values)
    if not unknown.any():
        return values
    latest = np.maximum.accumulate(np.where(unknown, 0, np.arange(1, len(values) + 1)))
    return np.append(before, values)[latest]


def decoded(data: bytes | bytearray) -> str:
    """Raises Unreadable. A character that is still half written at the end is left out."""
    try:
        return codecs.getincrementaldecoder("utf-8-sig")().decode(data)
    except UnicodeDecodeError as error:
        around = bytes(error.object)[max(error.start - _BYTES_SHOWN, 0) : error.end + _BYTES_SHOWN]
        raise Unreadable(
            f"is not in the UTF-8 encoding, near {str(around)[1:]}: if it is a log, save it as UTF-8"
        ) from None


def check_names(names: Collection[str]) -> None:
    if len(names) > tables.MAX_METRICS:
        raise Unreadable(f"has more than {tables.MAX_METRICS:,} metrics, which is the limit")
    longest = max(names, key=len, default="")
    if len(longest) > tables.MAX_NAME_LENGTH:
        raise Unreadable(f"has a name over the limit of {tables.MAX_NAME_LENGTH} characters: {longest[:40]}…")
