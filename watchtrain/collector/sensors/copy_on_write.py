"""How much of a forked worker's memory is still its parent's pages.

Python's reference counts make a worker copy the pages that it reads, which no counter of the
process shows. smaps would, but it walks every page under the mmap lock, so its cost and the stall
grow with the process. A fixed sample of /proc/PID/pagemap costs the same for any size.
"""

import os
import re

import numpy as np

from watchtrain.collector.sensors.usage import PAGE_BYTES
from watchtrain.common.procfs import read

# A share that is estimated from 256 spots is right to about three points in a hundred.
_SPOTS = 256
# One read returns several pages for the price of one.
_PAGES_PER_SPOT = 8
# With fewer, each page would stand for too much of the worker's memory.
_MIN_PAGES_SEEN = 64
# The kernel's format: one 64-bit entry for each page.
_ENTRY_BYTES = 8
# The flags in an entry's top byte.
_PRESENT = 0x80
_FILE_OR_SHARED_MEMORY = 0x20
_EXCLUSIVE = 0x01
_PRIVATE_REGION = re.compile(rb"\n([0-9a-f]+)-([0-9a-f]+) rw-p 0+ 00:00 0 ")


class SharedPages:
    def __init__(self, pid: int, shared_bytes: float) -> None:
        """`shared_bytes` stands until the first sample."""
        self.shared_bytes = shared_bytes
        self._pid = pid
        self._offsets: list[int] = []
        self._bytes_per_page_seen = 0.0

    def sample(self, private_bytes: float) -> None:
        if not self._bytes_per_page_seen:
            self._offsets = _spots(self._pid)
        try:
            with open(f"/proc/{self._pid}/pagemap", "rb", buffering=0) as file:
                descriptor = file.fileno()
                size = _PAGES_PER_SPOT * _ENTRY_BYTES
                entries = b"".join([os.pread(descriptor, size, offset) for offset in self._offsets])
        except OSError:
            return
        flags = np.frombuffer(entries, np.uint64) >> np.uint64(56)
        flags = flags[flags & (_PRESENT | _FILE_OR_SHARED_MEMORY) == _PRESENT]
        if not self._bytes_per_page_seen and len(flags) >= _MIN_PAGES_SEEN:
            self._bytes_per_page_seen = private_bytes / len(flags)
        if self._bytes_per_page_seen and entries:
            self.shared_bytes = int(np.count_nonzero(flags & _EXCLUSIVE == 0)) * self._bytes_per_page_seen


def _spots(pid: int) -> list[int]:
    """Offsets into pagemap, spread evenly over the private, writable regions."""
    regions = _PRIVATE_REGION.findall(b"\n" + read(f"/proc/{pid}/maps"))
    if not regions:
        return []
    starts, ends = np.array([[int(address, 16) // PAGE_BYTES for address in pair] for pair in regions]).T
    totals = np.cumsum(ends - starts)
    places = np.linspace(0, totals[-1], _SPOTS, endpoint=False).astype(int)
    region = totals.searchsorted(places, "right")
    return [int(page) * _ENTRY_BYTES for page in ends[region] - (totals[region] - places)]
