"""Records in, a stream's bytes out. Columns are stored as float32 for as long as that is exact."""

from collections.abc import Hashable, Iterable

import numpy as np

from watchtrain.records import framing, tables
from watchtrain.records.lifecycle import Opening, Plan, Trainer
from watchtrain.records.registry import Record, encode, fact_key, is_fact
from watchtrain.records.rows import Floats, Rows
from watchtrain.records.tables import Layout

# After so many layouts for the same columns, all go wide: each layout repeats every name.
_MAX_WIDENINGS = 4
# A lost disk block takes both copies of a frame, so what the rest depends on is repeated further on.
_FIRST_REPEAT_BYTES = 2**14
_MAX_BYTES_BETWEEN_REPEATS = 2**20
# So that the repeats take at most 5% of a stream.
_MIN_BYTES_PER_REPEATED_BYTE = 20


class Encoder:
    """Writes one stream. What later frames depend on is written twice, to outlive one damaged frame."""

    def __init__(self) -> None:
        self.facts: dict[Hashable, Record] = {}
        self._layouts: dict[Hashable, tuple[Layout, int]] = {}
        self._next_channel = framing.FIRST_ROWS_CHANNEL
        self._written = 0
        self._repeat_due = _FIRST_REPEAT_BYTES

    def begin(self) -> bytes:
        """Start a stream, or a new one that carries on from this one's facts."""
        self._layouts.clear()
        self._written = 0
        self._repeat_due = _FIRST_REPEAT_BYTES
        self._next_channel = framing.FIRST_ROWS_CHANNEL
        return framing.preamble() + b"".join(encode(item) * 2 for item in self.facts.values())

    def encode(self, records: Iterable[Record]) -> bytes:
        data = b"".join(
            self._rows(item) if isinstance(item, Rows) else self._record(item) for item in records
        )
        self._written += len(data)
        return data + self._repeat() if self._written >= self._repeat_due else data

    def _repeat(self) -> bytes:
        facts = [item for item in self.facts.values() if isinstance(item, (Opening, Trainer, Plan))]
        data = b"".join(map(encode, [*facts, *(layout for layout, _ in self._layouts.values())]))
        gap = min(self._written, _MAX_BYTES_BETWEEN_REPEATS)
        self._repeat_due = self._written + max(gap, _MIN_BYTES_PER_REPEATED_BYTE * len(data))
        return data

    def _record(self, item: Record) -> bytes:
        if not is_fact(item):
            return encode(item)
        known = self.facts.get(fact_key(item))
        self.facts[fact_key(item)] = item
        return b"" if item == known else encode(item) * (1 if known else 2)

    def _rows(self, rows: Rows) -> bytes:
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = rows.data.astype("<f4")
        layout, declaration = self._layout(rows, rounded)
        narrow = np.zeros(len(rows.columns), bool)
        narrow[list(layout.narrow)] = True
        parts = np.ascontiguousarray(rows.data[~narrow].T, "<f8"), np.ascontiguousarray(rounded[narrow].T)
        packed = np.concatenate([part.view("<u4") for part in parts], axis=1)
        return declaration + b"".join(tables.row_frames(layout, packed.tobytes()))

    def _layout(self, rows: Rows, rounded: Floats) -> tuple[Layout, bytes]:
        key = rows[:4]
        layout, widenings = self._layouts.get(key, (None, 0))
        inexact = set(np.flatnonzero(((rounded != rows.data) & (rounded == rounded)).any(1)).tolist())
        inexact = {index for index in inexact if _must_be_exact(rows, index)} | {0}
        if layout and inexact.isdisjoint(layout.narrow):
            return layout, b""
        if self._next_channel - framing.FIRST_ROWS_CHANNEL >= tables.MAX_LAYOUTS:
            raise framing.FormatError(f"a stream can hold {tables.MAX_LAYOUTS:,} different sets of metrics")
        candidates = layout.narrow if layout else range(len(rows.columns))
        narrow = tuple(i for i in candidates if i not in inexact) if widenings < _MAX_WIDENINGS else ()
        layout = Layout(self._next_channel, *key, narrow)
        self._next_channel += 1
        self._layouts[key] = layout, widenings + 1
        return layout, encode(layout) * 2


def _must_be_exact(rows: Rows, index: int) -> bool:
    """Seven digits are plenty for what watchtrain measures; users' values and step numbers keep all."""
    if rows.table == tables.STEPS:
        return index not in (2, 3)
    return rows.table == tables.VALUES or rows.columns[index] == "step"


def one_row(
    table: str, rank: int | None, label: str, columns: tuple[str, ...], values: Iterable[float | None]
) -> Rows:
    """A single row; None is stored as unknown."""
    return Rows(table, rank, label, columns, np.array(list(values), np.float64).reshape(-1, 1))
