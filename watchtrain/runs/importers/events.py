"""TensorBoard's event files: records of `length, checksum, event, checksum`.

Most events differ only in their numbers and tags. So one of each size is parsed, and NumPy reads
all that share its shape.
"""

import re
import struct

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from watchtrain.model.table import Column, Indices
from watchtrain.records.rows import Floats
from watchtrain.runs.importers.entries import NO_ENTRIES, Entries, Remarks, check_names
from watchtrain.runs.importers.event_messages import Places, checksum, checksums, locate, varint

_HEAD_BYTES = 12
_TAIL_BYTES = 4
# Larger events hold graphs, images or video, and are passed over unread.
_MAX_EVENT_BYTES = 2**20
# Judgements of where reading in bulk pays: for many small events of a few shapes.
_MAX_SHAPED_BYTES = 1024
_MIN_SHAPED_EVENTS = 16
_MAX_SHAPES_OF_A_SIZE = 12
_MAX_HEADS_KEPT = 65_536
# A length below 65,536, any checksum, then the first byte of an event's time.
_LIKELY_HEAD = re.compile(rb"..\x00{6}....\x09", re.DOTALL)

_Bytes = NDArray[np.uint8]


def is_event_file(head: bytes) -> bool:
    return len(head) >= _HEAD_BYTES and checksum(head[:8]) == int.from_bytes(head[8:12], "little")


class EventParser:
    def __init__(self, remarks: Remarks) -> None:
        self._remarks = remarks
        self._rest = b""
        self._to_pass = 0
        self._in_damage = False
        self._sizes: dict[bytes, int] = {}  # a whole record's, by its sound head

    def feed(self, data: bytes) -> Entries:
        passed = min(self._to_pass, len(data))
        self._to_pass -= passed
        data = self._rest + data[passed:]
        starts = np.array(self._split(data), np.intp)
        if not len(starts):
            return NO_ENTRIES
        octets = np.frombuffer(data, np.uint8)
        sizes = sliding_window_view(octets, 4)[starts].view("<u4")[:, 0]
        found = _Found(len(starts))
        order = sizes.argsort(kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
            size = int(sizes[rows[0]])
            if 0 < size <= _MAX_SHAPED_BYTES and len(rows) >= _MIN_SHAPED_EVENTS:
                records = sliding_window_view(octets, size + _TAIL_BYTES)[starts[rows] + _HEAD_BYTES]
                rows = found.add_alike(rows, records)
            for row, start in zip(rows.tolist(), (starts[rows] + _HEAD_BYTES).tolist(), strict=True):
                if not found.add_one(row, data[start : start + size + _TAIL_BYTES]):
                    self._remarks.skip("a damaged event")
        return found.entries()

    def pause(self) -> Entries:
        return NO_ENTRIES

    def _split(self, data: bytes) -> list[int]:
        starts: list[int] = []
        at = 0
        end = len(data)
        size_of = self._sizes.get
        while at + _HEAD_BYTES <= end:
            before = at
            while (size := size_of(data[at : at + _HEAD_BYTES])) and at + size <= end:
                starts.append(at)
                at += size
            self._in_damage &= at == before
            head = data[at : at + _HEAD_BYTES]
            if size or len(head) < _HEAD_BYTES:
                break
            if is_event_file(head):
                size = _HEAD_BYTES + int.from_bytes(head[:8], "little") + _TAIL_BYTES
                if size > _MAX_EVENT_BYTES:
                    self._to_pass = max(at + size - end, 0)
                    at = min(at + size, end)
                    continue
                if len(self._sizes) >= _MAX_HEADS_KEPT:
                    self._sizes.clear()
                self._sizes[head] = size
            else:
                if not self._in_damage:
                    self._remarks.skip("a damaged event")
                self._in_damage = True
                following = _LIKELY_HEAD.search(data, at + 1)
                at = following.start() if following else max(end - _HEAD_BYTES, at + 1)
        self._rest = data[at:]
        return starts


class _Found:
    """The scalars of some events, gathered in any order."""

    def __init__(self, count: int) -> None:
        self._steps = np.zeros(count)
        self._times = np.zeros(count)
        self._tags: dict[bytes, int] = {}
        self._singles: list[tuple[int, int, float]] = []  # the tag's number, the event's, and the value
        self._blocks: list[tuple[Indices, Indices, Floats]] = []

    def add_one(self, row: int, record: bytes) -> bool:
        """Returns whether it is sound."""
        event = record[:-_TAIL_BYTES]
        try:
            time, step, scalars = locate(event)
        except ValueError:
            return False
        checked = scalars or len(event) <= _MAX_SHAPED_BYTES
        if checked and checksum(event) != int.from_bytes(record[-_TAIL_BYTES:], "little"):
            return False
        self._times[row] = struct.unpack("<d", event[time])[0] if event[time] else 0
        self._steps[row] = (varint(event, step.start)[0] + 2**63) % 2**64 - 2**63 if event[step] else 0
        for tag, number in scalars:
            (value,) = struct.unpack("<f" if len(event[number]) == 4 else "<d", event[number])
            self._singles.append((self._number(event[tag]), row, value))
        return True

    def add_alike(self, rows: Indices, records: _Bytes) -> Indices:
        """Take events of one size. Returns the rows of those that must be read one by one."""
        events = records[:, :-_TAIL_BYTES]
        waiting = checksums(events) == _column(records, slice(-_TAIL_BYTES, None), "<u4")
        left = np.ones(len(rows), bool)
        for _ in range(_MAX_SHAPES_OF_A_SIZE):
            if not waiting.any():
                break
            sample = events[waiting.argmax()]
            try:
                places = locate(sample.tobytes())
            except ValueError:
                break
            alike = waiting & _shaped_like(events, sample, places)
            self._add_shaped(rows[alike], events if alike.all() else events[alike], places)
            waiting &= ~alike
            left &= ~alike
        return rows[left]

    def entries(self) -> Entries:
        singles = np.array(self._singles).reshape(-1, 3).T
        blocks = [*self._blocks, (singles[0].astype(np.intp), singles[1].astype(np.intp), singles[2])]
        tags, rows, values = map(np.concatenate, zip(*blocks, strict=True))
        names = [tag.decode(errors="replace") for tag in self._tags]
        check_names(names)
        used = np.zeros(len(self._steps), bool)
        used[rows] = True
        order = (tags * len(used) + rows).argsort(kind="stable")
        rows = (used.cumsum() - 1)[rows[order]]
        values = values[order]
        edges = tags[order].searchsorted(np.arange(len(names) + 1)).tolist()
        columns = {
            name: Column(rows[start:stop], values[start:stop])
            for name, start, stop in zip(names, edges, edges[1:], strict=False)
        }
        in_logged_order = dict(sorted(columns.items(), key=lambda item: item[1].rows[0]))
        return Entries(self._steps[used], self._times[used], in_logged_order)

    def _number(self, tag: bytes) -> int:
        return self._tags.setdefault(tag, len(self._tags))

    def _add_shaped(self, rows: Indices, events: _Bytes, places: Places) -> None:
        if places.time.stop:
            self._times[rows] = _column(events, places.time, "<f8")
        steps = np.zeros(len(rows), np.int64)
        for index, digit in enumerate(events[:, places.step].T):
            steps |= (digit & 0x7F).astype(np.int64) << 7 * index
        self._steps[rows] = steps
        for tag, number in places.scalars:
            tags = (
                _column(events, tag, f"V{tag.stop - tag.start}").tolist() if tag.stop > tag.start else [b""]
            )
            numbers = {text: self._number(text) for text in dict.fromkeys(tags)}
            with np.errstate(invalid="ignore"):  # signalling NaNs
                values = _column(events, number, f"<f{number.stop - number.start}").astype(float)
            numbered = np.fromiter(map(numbers.__getitem__, tags), np.intp, len(tags))
            self._blocks.append((np.broadcast_to(numbered, len(rows)), rows, values))


def _shaped_like(events: _Bytes, sample: _Bytes, places: Places) -> NDArray[np.bool_]:
    fixed_bits = np.full(len(sample), 0xFF, np.uint8)
    for span in (places.time, *(span for scalar in places.scalars for span in scalar)):
        fixed_bits[span] = 0
    fixed_bits[places.step] = 0x80  # which says whether another digit follows
    fixed = np.flatnonzero(fixed_bits)
    return np.asarray(~((events.T[fixed] ^ sample[fixed, None]) & fixed_bits[fixed, None]).any(0))


def _column(records: _Bytes, span: slice, dtype: str) -> NDArray[np.generic]:
    return np.ascontiguousarray(records[:, span]).view(dtype)[:, 0]
