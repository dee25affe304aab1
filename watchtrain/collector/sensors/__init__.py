"""Reads the hardware once a second, on threads of its own, since a driver or /proc may hang."""

import threading
import time
from collections.abc import Callable, Iterable

from watchtrain.collector.sensors.gpus import Gpus
from watchtrain.collector.sensors.machine import Machine
from watchtrain.collector.sensors.processes import Processes
from watchtrain.collector.threads import in_background
from watchtrain.records import tables
from watchtrain.records.encoder import one_row
from watchtrain.records.hardware import HOST_COLUMNS, PROCESS_COLUMNS, CudaDevice, GpuError
from watchtrain.records.lifecycle import Notice
from watchtrain.records.registry import Record

# Starting NVML takes seconds on a node whose GPUs are asleep.
_DRIVER_TIMEOUT_SECONDS = 10.0

Post = Callable[[Iterable[Record]], None]


class _Reader:
    """Takes one reading for each request. Requests made while it is busy count as one."""

    def __init__(self, subject: str, read: Callable[[], list[Record]], post: Post) -> None:
        self._subject = subject
        self._read = read
        self._post = post
        self._requested = threading.Event()
        self._began: float | None = None
        in_background(self._serve)

    @property
    def busy_seconds(self) -> float:
        began = self._began
        return 0.0 if began is None else time.monotonic() - began

    def request(self) -> None:
        self._requested.set()

    def _serve(self) -> None:
        while self._requested.wait():
            self._requested.clear()
            self._began = time.monotonic()
            try:
                records = self._read()
            except Exception as error:  # or the thread would end unseen
                records = [Notice(self._subject, f"a reading of the {self._subject} failed: {error!r}")]
            self._began = None
            self._post(records)


class Sensors:
    def __init__(self, post: Post, now: Callable[[], float]) -> None:
        """`post` takes records and rows from any thread; `now` is the collector's clock."""
        self._post = post
        self._now = now
        self._trainers: dict[int, int] = {}
        self._pids_of_run: set[int] = set()
        self._devices: list[CudaDevice] = []
        self._machine = Machine()
        self._processes = Processes()
        self._gpus = Gpus(now)
        self._host_reader = _Reader("host", self._read_host, post)
        self._gpu_reader = _Reader("GPUs", self._read_gpus, post)

    def follow(self, pids: dict[int, int], devices: list[CudaDevice]) -> None:
        """Called each second, and when a trainer joins, with the live trainers' process ids by rank."""
        self._trainers = pids
        self._devices = devices
        self._host_reader.request()
        if self._gpu_reader.busy_seconds > _DRIVER_TIMEOUT_SECONDS:
            self._post([GpuError("The NVIDIA driver does not answer")])
        if self._gpus.has_work:
            self._gpu_reader.request()

    def recent_oom_kill(self) -> bool:
        """Whether the kernel's count of OOM kills for this job rose in the last half minute. Reads it now."""
        return self._machine.recent_oom_kill()

    def _read_host(self) -> list[Record]:
        trainers = self._trainers
        readings = self._processes.read(trainers)
        self._pids_of_run = self._processes.pids
        if not readings:
            return []
        own_bytes = sum(one.memory_bytes + one.worker_memory_bytes for one in readings.values())
        cores = sum(one.cpu_cores + one.worker_cpu_cores for one in readings.values())
        host = self._machine.read(trainers.values(), own_bytes, cores)
        now = self._now()
        return [
            one_row(tables.HOST, None, "", HOST_COLUMNS, (now, *host)),
            *(
                one_row(tables.PROCESSES, rank, "", PROCESS_COLUMNS, (now, *one))
                for rank, one in readings.items()
            ),
        ]

    def _read_gpus(self) -> list[Record]:
        return self._gpus.read({*self._pids_of_run, *self._trainers.values()}, self._devices)
