"""Bytes in, records out. Rows are gathered with NumPy, however many frames they came in."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

# Importing a module registers its records, so all are imported.
from watchtrain.records import findings, framing, hardware, lifecycle, observations, progress, tables, wire  # noqa: F401
from watchtrain.records.registry import TYPES, Record
from watchtrain.records.rows import Rows
from watchtrain.records.tables import Layout

_Indices = NDArray[np.int64]

# Below this, walking the frames one by one beats NumPy's fixed costs.
_BULK_BYTES = 16_384
_LEADING_COLUMNS = {
    tables.STEPS: tables.STEP_COLUMNS,
    tables.VALUES: tables.VALUE_COLUMNS,
    tables.PROFILE: tables.PROFILE_COLUMNS,
}
_json_decoders: dict[int, msgspec.json.Decoder[Any]] = {}


class Decoder:
    """Reads one stream, in pieces of any size. A torn tail waits for the rest."""

    def __init__(self) -> None:
        self.damaged_frames = 0
        self._rest = b""
        self._in_damage = False
        self._layouts: dict[int, Layout] = {}

    def feed(self, data: bytes) -> list[Record]:
        """The records that `data` completes, in order, then the rows, grouped by layout."""
        data = self._rest + data
        bulk = _regular_frames(data) if len(data) >= _BULK_BYTES else None
        if bulk is not None:
            self._rest = data[bulk[1] :]
            self._in_damage = False
            return self._decode_many(data, *bulk[0])
        spans, used, damage = framing.split(data)
        self.damaged_frames += len(damage) - (self._in_damage and damage[:1] == [0])
        if spans or damage:
            self._in_damage = bool(damage) and (not spans or damage[-1] > spans[-1].start)
        self._rest = data[used:]
        return self._decode_few(data, spans)

    def _decode_few(self, data: bytes, spans: list[framing.Span]) -> list[Record]:
        records = self._records(data, [span for span in spans if span.channel < framing.FIRST_ROWS_CHANNEL])
        payloads: dict[int, list[bytes]] = {}
        for channel, start, size in spans:
            if channel >= framing.FIRST_ROWS_CHANNEL:
                layout = self._layouts.get(channel)
                if layout and size and not size % layout.row_bytes:
                    payloads.setdefault(channel, []).append(data[start : start + size])
                else:
                    self.damaged_frames += 1
        for channel, pieces in payloads.items():
            layout = self._layouts[channel]
            words = np.frombuffer(b"".join(pieces), "<u4").reshape(-1, layout.row_bytes // 4)
            records.extend(_rows(layout, words))
        return records

    def _decode_many(
        self, data: bytes, channels: _Indices, starts: _Indices, sizes: _Indices
    ) -> list[Record]:
        plain = channels < framing.FIRST_ROWS_CHANNEL
        records = self._records(data, np.stack([channels[plain], starts[plain], sizes[plain]], 1).tolist())
        words = np.frombuffer(data, "<u4", len(data) // 4)
        order = np.flatnonzero(~plain)
        order = order[np.argsort(channels[order], kind="stable")]
        for group in np.split(order, np.flatnonzero(np.diff(channels[order])) + 1) if len(order) else ():
            layout = self._layouts.get(int(channels[group[0]]))
            whole = (
                group[(sizes[group] > 0) & (sizes[group] % layout.row_bytes == 0)] if layout else group[:0]
            )
            self.damaged_frames += len(group) - len(whole)
            if layout and len(whole):
                records.extend(_rows(layout, _gather(words, starts[whole], sizes[whole], layout.row_bytes)))
        return records

    def _records(self, data: bytes, spans: list[framing.Span]) -> list[Record]:
        records: list[Record] = []
        for channel, start, size in spans:
            try:
                item = _record(channel, data[start : start + size])
            except (ValueError, RecursionError, msgspec.DecodeError):
                self.damaged_frames += 1
                continue
            if isinstance(item, Layout):
                if _is_sound(item) and len(self._layouts) < tables.MAX_LAYOUTS:
                    self._layouts[item.channel] = item
            elif item is not None:
                records.append(item)
        return records


def _record(channel: int, payload: bytes) -> Record | None:
    if channel == framing.VERSION_CHANNEL:
        framing.check_version(payload)
        return None
    if channel == wire.CHUNK_CHANNEL:
        return wire.Chunk.decode(payload)
    if channel not in TYPES:
        return None  # a later release may add records that this one can do without
    if channel not in _json_decoders:
        _json_decoders[channel] = msgspec.json.Decoder(TYPES[channel])
    item: Record = _json_decoders[channel].decode(payload)
    return item


def _is_sound(layout: Layout) -> bool:
    leading = _LEADING_COLUMNS.get(layout.table, ("time",))
    return (
        layout.columns[: len(leading)] == leading
        and len(layout.columns) <= len(leading) + tables.MAX_METRICS
        and list(layout.narrow) == sorted(set(layout.narrow).intersection(range(len(layout.columns))))
    )


def _regular_frames(data: bytes) -> tuple[_Indices, int] | None:
    """Channels, payload starts and sizes, and the bytes used; None unless all is in perfect order."""
    words = np.frombuffer(data, "<u4", len(data) // 4)
    starts = np.flatnonzero(words[:-2] == int.from_bytes(framing.SYNC, "little"))
    if not len(starts) or starts[0]:
        return None
    lengths = words[starts + 1] & framing.WORDS_MASK
    ends = starts + lengths
    if (
        (ends[:-1] != starts[1:]).any()
        or (framing.size_word(lengths) != words[starts + 1]).any()
        or lengths.min() * 4 < framing.OVERHEAD_BYTES
    ):
        return None
    count = len(starts) - int(ends[-1] > len(words))
    used = int(ends[count - 1]) * 4 if count else 0
    if (count == len(starts) and len(data) - used >= framing.HEAD.size) or not framing.intact(
        memoryview(data)[:used]
    ):
        return None
    sizes = (ends - starts) * 4 - framing.OVERHEAD_BYTES
    return np.stack([words[starts + 2], starts * 4 + framing.HEAD.size, sizes])[:, :count], used


def _gather(
    words: NDArray[np.uint32], starts: _Indices, sizes: _Indices, row_bytes: int
) -> NDArray[np.uint32]:
    counts = sizes // row_bytes
    width = row_bytes // 4
    before = np.cumsum(counts) - counts
    row_starts = np.repeat(starts // 4 - before * width, counts) + np.arange(counts.sum()) * width
    windows = as_strided(words, (len(words) - width + 1, width), (4, 4), writeable=False)
    return np.asarray(windows[row_starts])


def _rows(layout: Layout, words: NDArray[np.uint32]) -> Iterator[Rows]:
    narrow = np.zeros(len(layout.columns), bool)
    narrow[list(layout.narrow)] = True
    wide_words = 2 * (len(layout.columns) - len(layout.narrow))
    data = np.empty((len(layout.columns), len(words)))
    with np.errstate(invalid="ignore"):  # signalling NaNs
        data[~narrow] = words[:, :wide_words].view("<f8").T
        data[narrow] = words[:, wide_words:].view("<f4").T
    # Rows are placed by time, and those of steps and values by step too.
    placed = np.isfinite(data[: 2 if layout.table in _LEADING_COLUMNS else 1]).all(0)
    if not placed.all():
        data = data[:, placed]
    if data.size:
        yield Rows(layout.table, layout.rank, layout.label, layout.columns, data)
