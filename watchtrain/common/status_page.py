"""A page of shared memory in which the training thread says what it is doing.

The collector reads it from outside, so the step and phase are exact even while the GIL is held.
"""

import ctypes
import mmap
import os
import struct
from typing import NamedTuple

STEP, PROGRESS_TIME, PHASE_TIME, FETCHING, BATCHES, EPOCH = range(6)
_NUMBERS = struct.Struct("6d")
_NAME = struct.Struct("80s")
_SIZE = _NUMBERS.size + _NAME.size


class Reading(NamedTuple):
    step: float
    progress_time: float  # of the last step, batch or change of phase
    phase_time: float
    fetching: float
    batches: float
    epoch: float  # the trainer's times minus this are on the monotonic clock
    phase: str


class StatusPage:
    def __init__(self) -> None:
        self.descriptor = shared_file()
        os.write(self.descriptor, bytes(_SIZE))
        self._page = mmap.mmap(self.descriptor, _SIZE)
        self.slots = memoryview(self._page)[: _NUMBERS.size].cast("d")

    def set_phase(self, name: str, now: float) -> None:
        self.slots[PHASE_TIME] = self.slots[PROGRESS_TIME] = now
        _NAME.pack_into(self._page, _NUMBERS.size, name.encode(errors="replace"))

    def append_exit_status(self) -> None:
        """Have the C library add the process's exit status to the file: Python never reveals it.

        `on_exit` calls its function with the status and one pointer, which is just what `fputc` takes.
        """
        libc = ctypes.CDLL(None)
        if hasattr(libc, "on_exit"):
            libc.fdopen.restype = ctypes.c_void_p
            if stream := libc.fdopen(os.dup(self.descriptor), b"a"):
                libc.on_exit(libc.fputc, ctypes.c_void_p(stream))

    def close(self) -> None:
        os.close(self.descriptor)


def read(descriptor: int) -> Reading:
    page = os.pread(descriptor, _SIZE, 0)
    phase = page[_NUMBERS.size :].rstrip(b"\0").decode(errors="ignore")
    return Reading._make((*_NUMBERS.unpack_from(page), phase))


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
