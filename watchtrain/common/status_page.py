"""A page of shared memory in which the training thread says what it is doing.

The collector reads it from outside, so the step and phase are exact even while the GIL is held.
"""

import mmap
import os
import struct

# The indices of the page's numbers.
STEP = 0
PROGRESS_TIME = 1
PHASE_TIME = 2
FETCHING = 3
BATCHES = 4
CLOCK_OFFSET = 5
_NUMBERS = struct.Struct("6d")
_NAME = struct.Struct("80s")
_SIZE = _NUMBERS.size + _NAME.size


class StatusReading:
    """A reader's copy. It is no NamedTuple, since making such a class slows the trainer's start."""

    def __init__(self, descriptor: int) -> None:
        page = os.pread(descriptor, _SIZE, 0)
        numbers: tuple[float, ...] = _NUMBERS.unpack_from(page)
        self.step = numbers[STEP]
        self.progress_time = numbers[PROGRESS_TIME]  # of the last step, batch or change of phase
        self.phase_time = numbers[PHASE_TIME]
        self.fetching = numbers[FETCHING]
        self.batches = numbers[BATCHES]
        self.clock_offset = numbers[CLOCK_OFFSET]  # the trainer's times minus this are on the monotonic clock
        self.phase = page[_NUMBERS.size :].rstrip(b"\0").decode(errors="ignore")


class StatusPage:
    def __init__(self) -> None:
        self.descriptor = shared_file()
        os.write(self.descriptor, bytes(_SIZE))
        self._page = mmap.mmap(self.descriptor, _SIZE)
        self.slots = memoryview(self._page)[: _NUMBERS.size].cast("d")

    def set_phase(self, name: str, now: float) -> None:
        self.slots[PHASE_TIME] = now
        self.slots[PROGRESS_TIME] = now
        _NAME.pack_into(self._page, _NUMBERS.size, name.encode(errors="replace"))

    def set_exit_status(self, status: int) -> None:
        """It is one byte after the page, where `exit_status.report_at_exit` also has it appended."""
        os.pwrite(self.descriptor, bytes([status & 0xFF]), _SIZE)

    def close(self) -> None:
        os.close(self.descriptor)


def read_exit_status(descriptor: int) -> int | None:
    status = os.pread(descriptor, 1, _SIZE)
    return status[0] if status else None


def shared_file() -> int:
    """A file in memory that has no name, and lasts while any process holds it."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("watchtrain")
    import tempfile

    with tempfile.TemporaryFile(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as file:
        return os.dup(file.fileno())
