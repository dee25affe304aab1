"""Where any thread leaves rows and records for the collector. Nothing here waits or takes a lock.

They go straight into shared memory, so whatever has been added outlives the process.
"""

import itertools
import struct
import time
from collections.abc import Hashable, Iterable

from watchtrain.common.ring import Ring, record_entry, row_mark
from watchtrain.records import framing, tables
from watchtrain.records.registry import Record, encode, fact_key, is_fact
from watchtrain.records.tables import Layout
from watchtrain.trainer.faults import warn_of_fault, warn_once


class RowFormat:
    """Add a row with `outbox.append(row.struct.pack(*values, row.mark))`."""

    __slots__ = ("mark", "struct")

    def __init__(self, layout: Layout) -> None:
        self.struct = struct.Struct(f"{len(layout.columns)}d8s")
        self.mark = row_mark(layout.channel, len(layout.columns))


class Outbox:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        # Times are the monotonic clock plus this, so that setting the wall clock cannot bend a run.
        self.epoch = time.time() - time.monotonic()
        self.ring = Ring()
        self._formats: dict[Hashable, RowFormat] = {}
        self._channels = itertools.count(framing.FIRST_ROWS_CHANNEL)
        self._step_marks: set[bytes] = set()
        self._layouts: list[Layout] = []
        self._facts: dict[Hashable, Record] = {}
        self._overflowed = False  # facts and layouts may have been dropped, and must be stated again
        self._totals: dict[str, float] = {}
        self._totals_sent: dict[str, float] = {}

    def now(self) -> float:
        return time.monotonic() + self.epoch

    def row_format(self, table: str, label: str, columns: tuple[str, ...]) -> RowFormat:
        key = table, label, columns
        if key not in self._formats:
            layout = Layout(next(self._channels), table, self.rank, label, columns)
            row = RowFormat(layout)
            if table == tables.STEPS:
                self._step_marks.add(row.mark)
            self._layouts.append(layout)
            self._append_record(layout)
            self._formats.setdefault(key, row)
        return self._formats[key]

    def append(self, entry: bytes) -> None:
        """When the ring is full the entry is dropped, and counted if it is a step."""
        try:
            self.ring.block.write(entry)
        except ValueError:
            self._append_to_next_block(entry)

    def row(self, table: str, label: str, columns: tuple[str, ...], values: Iterable[float]) -> None:
        row = self.row_format(table, label, columns)
        self.append(row.struct.pack(*values, row.mark))

    def count(self, label: str, amount: float) -> None:
        """Add to one of `tables.COUNTERS`."""
        self._totals[label] = self._totals.get(label, 0.0) + amount

    def post(self, item: Record) -> None:
        """Send a record; a fact only if it is news."""
        if is_fact(item):
            if self._facts.get(fact_key(item)) == item:
                return
            self._facts[fact_key(item)] = item
        self._append_record(item)

    def write_counters(self) -> None:
        now = self.now()
        for label, total in self._totals.copy().items():
            if total != self._totals_sent.get(label):
                amount = total - self._totals_sent.get(label, 0.0)
                self.row(tables.COUNTERS, label, tables.COUNTER_COLUMNS, (now, amount))
                self._totals_sent[label] = total

    def greeting(self) -> bytes:
        """The facts and layouts, which a new collector must hear first."""
        return b"".join(map(_encoded, self._facts_and_layouts()))

    def _facts_and_layouts(self) -> list[Record]:
        return [*self._facts.copy().values(), *self._layouts]

    def _append_record(self, item: Record) -> None:
        if frame := _encoded(item):
            try:
                self.append(record_entry(frame))
            except ValueError as error:
                warn_of_fault(error)

    def _append_to_next_block(self, entry: bytes) -> None:
        if self._overflowed and self.ring.begin_block():
            self._overflowed = False
            for item in self._facts_and_layouts():
                self._append_record(item)
        if not self.ring.append(entry) and self.ring.is_open:
            self._overflowed = True
            if entry[-8:] in self._step_marks:
                self.ring.count_dropped_step()
            warn_once("collector", "the collector is not keeping up, so steps are dropped; training goes on")


def _encoded(item: Record) -> bytes:
    try:
        return encode(item)
    except (ValueError, TypeError, framing.FormatError) as error:
        warn_of_fault(error)
        return b""
