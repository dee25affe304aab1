"""Reads a trainer's ring of shared memory, and turns its entries into frames."""

import os

import numpy as np

from watchtrain.common import ring
from watchtrain.records import framing


class RingReader:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.position = self._header().released
        self.end = self.position  # the entries before it are whole

    @property
    def has_unread(self) -> bool:
        return self.position < self.end

    @property
    def dropped_steps(self) -> int:
        return self._header().dropped_steps

    def note_writer_gone(self) -> None:
        """Nothing is being written any more, so all that is there can be read."""
        self.end = (self._header().newest_block + 1) * ring.BLOCK_BYTES

    def read(self) -> bytes:
        """At most one block's worth."""
        size = min(self.end - self.position, ring.BLOCK_BYTES - self.position % ring.BLOCK_BYTES)
        data = os.pread(self._descriptor, size, ring.file_offset(self.position))
        self.position += size
        return _frames_of(data)

    def close(self) -> None:
        os.close(self._descriptor)

    def _header(self) -> ring.Header:
        return ring.Header(self._descriptor)


def _frames_of(data: bytes) -> bytes:
    """Leaves out an entry that was half written when the trainer was killed."""
    halves = np.frombuffer(data, "<u4")
    ends = np.flatnonzero(halves[1::2] == ring.TAG)
    starts = np.concatenate(([0], ends + 1))[:-1]
    marks = halves[::2][ends]
    words = halves.view("<u8")
    pieces = []
    order = np.argsort(marks, kind="stable")
    for chosen in np.split(order, np.flatnonzero(np.diff(marks[order])) + 1) if len(order) else ():
        channel, width = divmod(int(marks[chosen[0]]), 2**ring.WIDTH_BITS)
        if channel:
            whole = starts[chosen][ends[chosen] - starts[chosen] == width]
            whole = whole[words[whole] != 0]  # a row starts with its time, which is never zero
            pieces.append(framing.frame(channel, words[whole[:, None] + np.arange(width)].tobytes()))
        else:
            for start, end in zip(starts[chosen], ends[chosen], strict=True):
                entry = data[8 * start : 8 * end]
                spans, used, _ = framing.split(entry)
                if spans:
                    pieces.append(entry[:used])
    return b"".join(pieces)
