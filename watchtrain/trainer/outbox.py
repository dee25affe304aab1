"""Where any thread leaves rows and records for the courier. Nothing here waits or takes a lock."""

import itertools
import struct
import time
from collections import deque
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from watchtrain.records import frames, tables
from watchtrain.records.registry import Record, encode, fact_key, is_fact
from watchtrain.records.tables import Layout
from watchtrain.trainer.faults import warn_of_fault

_MAX_WAITING_RECORDS = 4096


class RowBuffer:
    """Add a row with `buffer.data += buffer.pack(...)`, which is one atomic append."""

    __slots__ = ("data", "declared", "layout", "pack")

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.data = bytearray()
        self.pack = struct.Struct(f"<{len(layout.columns)}d").pack
        self.declared = False

    def take(self) -> bytearray:
        rows = self.data[:]
        del self.data[: len(rows)]
        return rows


class Batch(NamedTuple):
    records: bytes
    rows: bytes
    steps: int


class Outbox:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        # Times are the monotonic clock plus this, so that setting the wall clock cannot bend a run.
        self.epoch = time.time() - time.monotonic()
        self._buffers: dict[Hashable, RowBuffer] = {}
        self._channels = itertools.count(frames.FIRST_ROWS_CHANNEL)
        self._records: deque[Record] = deque(maxlen=_MAX_WAITING_RECORDS)
        self._facts: dict[Hashable, Record] = {}
        self._totals: dict[str, float] = {}
        self._totals_sent: dict[str, float] = {}

    def now(self) -> float:
        return time.monotonic() + self.epoch

    def buffer(self, table: str, label: str, columns: tuple[str, ...]) -> RowBuffer:
        key = table, label, columns
        if key not in self._buffers:
            layout = Layout(next(self._channels), table, self.rank, label, columns)
            self._buffers.setdefault(key, RowBuffer(layout))
        return self._buffers[key]

    def row(self, table: str, label: str, columns: tuple[str, ...], values: Iterable[float]) -> None:
        buffer = self.buffer(table, label, columns)
        buffer.data += buffer.pack(*values)

    def tally(self, label: str, amount: float) -> None:
        """Add to one of `tables.TALLIES`."""
        self._totals[label] = self._totals.get(label, 0.0) + amount

    def post(self, item: Record) -> None:
        """Send a record; a fact only if it is news."""
        if is_fact(item):
            if self._facts.get(fact_key(item)) == item:
                return
            self._facts[fact_key(item)] = item
        self._records.append(item)

    def close_tallies(self) -> None:
        now = self.now()
        for label, total in self._totals.copy().items():
            if total != self._totals_sent.get(label):
                amount = total - self._totals_sent.get(label, 0.0)
                self.row(tables.TALLIES, label, tables.TALLY_COLUMNS, (now, amount))
                self._totals_sent[label] = total

    def drain(self) -> Batch:
        records = [self._records.popleft() for _ in range(len(self._records))]
        # Steps are taken last and sent first, so that no value arrives before its step.
        waiting = [buffer for buffer in list(self._buffers.values()) if buffer.data]
        taken = [(buffer, buffer.take()) for buffer in waiting if buffer.layout.table != tables.STEPS]
        waiting = [buffer for buffer in list(self._buffers.values()) if buffer.data]
        steps = [(buffer, buffer.take()) for buffer in waiting if buffer.layout.table == tables.STEPS]
        rows: list[bytes] = []
        for buffer, data in steps + taken:
            if not buffer.declared:
                buffer.declared = True
                records.append(buffer.layout)
            rows += tables.row_frames(buffer.layout, data)
        count = sum(len(data) // buffer.layout.row_bytes for buffer, data in steps)
        return Batch(_encoded(records), b"".join(rows), count)

    def standing(self) -> bytes:
        """What a new connection must hear first."""
        layouts = [buffer.layout for buffer in list(self._buffers.values())]
        return _encoded([*self._facts.copy().values(), *layouts])


def _encoded(records: list[Record]) -> bytes:
    pieces = []
    for item in records:
        try:
            pieces.append(encode(item))
        except (ValueError, TypeError, frames.FormatError) as error:
            warn_of_fault(error)
    return b"".join(pieces)
