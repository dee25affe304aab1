"""The figures of torch's caching allocator. Reading them takes its lock, and waits for no GPU."""

import contextlib
import ctypes
from typing import Any

from watchtrain.records import tables
from watchtrain.records.hardware import ALLOCATOR_COLUMNS, CudaDevice
from watchtrain.trainer.transport.outbox import Outbox

_READ_SECONDS = 1.0
_SEARCH_SECONDS = 5.0


class Allocator:
    def __init__(self, cuda: Any, outbox: Outbox) -> None:
        self.gpus: dict[int, CudaDevice] = {}  # those on which this process has held memory, by index
        self._cuda = cuda
        self._outbox = outbox
        self._read_due = 0.0
        self._search_due = 0.0

    def poll(self, now: float) -> None:
        if now >= self._read_due:
            search = now >= self._search_due or not self.gpus
            self._read_due = now + _READ_SECONDS
            self._search_due = now + _SEARCH_SECONDS if search else self._search_due
            self.read(now, search=search)

    def read(self, now: float, *, search: bool) -> None:
        """With `search`, also looks for GPUs newly in use, and for a changed memory fraction."""
        # A plugged-in allocator keeps no figures, and a GPU that has failed gives none.
        with contextlib.suppress(RuntimeError):
            for index in range(self._cuda.device_count()) if search else self.gpus:
                stats = self._cuda.memory_stats_as_nested_dict(index)
                allocated = stats["allocated_bytes"]["all"]
                reserved = stats["reserved_bytes"]["all"]
                if search and (reserved["peak"] or stats["num_ooms"]):
                    self._describe(index)
                if index in self.gpus:
                    held = allocated["current"], reserved["current"], allocated["peak"]
                    row = now, *held, stats["num_alloc_retries"], stats["num_ooms"]
                    self._outbox.row(tables.ALLOCATOR, self.gpus[index].subject, ALLOCATOR_COLUMNS, row)

    def _describe(self, index: int) -> None:
        if index not in self.gpus:
            properties = self._cuda.get_device_properties(index)
            uuid = getattr(properties, "uuid", None) or _uuid_from_driver(index)
            self.gpus[index] = CudaDevice(self._outbox.rank, f"GPU-{uuid}", properties.total_memory)
        if hasattr(self._cuda, "get_per_process_memory_fraction"):
            with (
                contextlib.suppress(RuntimeError),
                self._cuda.device(index),
            ):  # some releases switch to the GPU
                fraction = self._cuda.get_per_process_memory_fraction(index)
                self.gpus[index] = self.gpus[index]._replace(memory_fraction=fraction)
        self._outbox.post(self.gpus[index])


def _uuid_from_driver(index: int) -> str:
    """For torch before 2.5. The index stands in where the driver is not NVIDIA's."""
    device = ctypes.c_int()
    digits = ctypes.create_string_buffer(16)
    with contextlib.suppress(OSError, AttributeError):
        driver = ctypes.CDLL("libcuda.so.1")
        if not (driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetUuid_v2(digits, device)):
            text = digits.raw.hex()
            return "-".join((text[:8], text[8:12], text[12:16], text[16:20], text[20:]))
    return str(index)
