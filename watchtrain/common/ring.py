"""A ring of shared memory that the trainer writes and the collector reads, also after the trainer's death.

The file holds a header and then the blocks. A block is filled with entries from its start, and is zero
after them. An entry is a row of floats or a record's frame, followed by an eight-byte mark. A position
counts bytes from the start of the first block, and goes on rising when the ring wraps around.
"""

import mmap
import os
import struct

from watchtrain.common.status_page import shared_file

# Also the limit for one record, so it leaves ample room for a long traceback.
BLOCK_BYTES = 2**20
# Room for 700,000 steps of one float, and then two blocks for saying how the run ended.
BLOCKS = 34
_RESERVED_BLOCKS = 2
# Mapping all of a block's pages at once is cheaper than a page fault for each.
_MAP_FLAGS = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)

_HEADER = struct.Struct("3Q")
_NEWEST_BLOCK = 0
_RELEASED = 1
_DROPPED_STEPS = 2

# A mark is a row's channel and width, then this tag. Read as a float it is a signalling NaN, which
# arithmetic never produces, and it is no valid UTF-8. So NumPy can find all marks in one comparison.
TAG = 0x7FF5C1F9
# Enough for a row with the most metrics that a run may have.
WIDTH_BITS = 13


class Header:
    """A reader's copy. It is no NamedTuple, since making such a class slows the trainer's start."""

    def __init__(self, descriptor: int) -> None:
        numbers: tuple[int, ...] = _HEADER.unpack(os.pread(descriptor, _HEADER.size, 0))
        self.newest_block = numbers[_NEWEST_BLOCK]
        self.released = numbers[_RELEASED]  # the position up to which a collector has stored the entries
        self.dropped_steps = numbers[_DROPPED_STEPS]


def row_mark(channel: int, width: int) -> bytes:
    return struct.pack("2I", channel << WIDTH_BITS | width, TAG)


def record_entry(frame: bytes) -> bytes:
    """Raises ValueError if it is too large."""
    entry = frame + bytes(-len(frame) % 8) + row_mark(0, 0)
    if len(entry) > BLOCK_BYTES:
        raise ValueError(f"a record of {len(entry):,} bytes is over the limit of {BLOCK_BYTES:,}")
    return entry


def file_offset(position: int) -> int:
    return mmap.ALLOCATIONGRANULARITY + position % (BLOCKS * BLOCK_BYTES)


class Ring:
    """The writing end. Any thread or signal handler may write at any time, and none takes a lock."""

    def __init__(self) -> None:
        self.descriptor = shared_file()
        self._file = os.fstat(self.descriptor)
        self.is_open = True
        self._max_blocks = BLOCKS - _RESERVED_BLOCKS
        self._newest = (0, self._map(0))
        self._header = memoryview(mmap.mmap(self.descriptor, _HEADER.size)).cast("Q")
        # Its `write` adds an entry in one atomic call, or raises ValueError if it is full: then use `append`.
        self.block = self._newest[1]

    @property
    def position(self) -> int:
        """All entries before it are whole."""
        number, block = self._newest
        return number * BLOCK_BYTES + block.tell()

    @property
    def released(self) -> int:
        return self._header[_RELEASED]

    def append(self, entry: bytes) -> bool:
        """Moves on to the next block if need be. False if there is no room."""
        while self.is_open:
            try:
                self.block.write(entry)
            except ValueError:
                if not self.begin_block():
                    break
            else:
                return True
        return False

    def begin_block(self) -> bool:
        """False if there is no room for another."""
        full = self._newest
        number, block = full
        block.seek(BLOCK_BYTES)  # a thread that still holds this block can add nothing more to it
        if not self.is_open or number + 1 - self.released // BLOCK_BYTES >= self._max_blocks:
            return False
        try:
            following = self._map(number + 1)
        except OSError:
            return False
        newest = (number + 1, following)
        # There is no call in this statement, so no other thread can come in between.
        if self._newest is full and self.is_open:
            self._header[_NEWEST_BLOCK] = number + 1
            self._newest = newest
            self.block = following
        return True

    def count_dropped_step(self) -> None:
        self._header[_DROPPED_STEPS] += 1

    def open_reserve(self) -> None:
        self._max_blocks = BLOCKS

    def release(self, position: int) -> None:
        """Zero the blocks that lie wholly before the position, and give their memory back."""
        for number in range(self.released // BLOCK_BYTES, position // BLOCK_BYTES):
            with self._map(number) as block:
                try:
                    block.madvise(mmap.MADV_REMOVE)
                except (AttributeError, OSError):  # macOS and gVisor cannot free a part of a file
                    block.write(bytes(BLOCK_BYTES))
        self._header[_RELEASED] = max(self.released, position)

    def close(self) -> None:
        """Later entries are ignored. A forked child must call it, or it would overwrite its parent's."""
        if self.is_open:
            self.is_open = False
            self.block.seek(BLOCK_BYTES)
            os.close(self.descriptor)

    def _map(self, number: int) -> mmap.mmap:
        # A script that closes all descriptors may since have got this number for a file of its own.
        if not os.path.samestat(os.fstat(self.descriptor), self._file):
            raise OSError("the ring's descriptor was closed")
        offset = file_offset(number * BLOCK_BYTES)
        if hasattr(os, "posix_fallocate"):
            # Without this, a write to a full /dev/shm would end the process with SIGBUS.
            os.posix_fallocate(self.descriptor, offset, BLOCK_BYTES)
        else:
            os.ftruncate(self.descriptor, file_offset(0) + BLOCKS * BLOCK_BYTES)
        return mmap.mmap(self.descriptor, BLOCK_BYTES, _MAP_FLAGS, offset=offset)
