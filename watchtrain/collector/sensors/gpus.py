"""The GPU rows and facts: which GPUs are this run's, who else is on them, and how they fare."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import psutil

from watchtrain.collector.sensors import nvml
from watchtrain.collector.sensors.budget import Budget
from watchtrain.collector.sensors.gpu_backend import Backend, Device, Unavailable
from watchtrain.records import tables
from watchtrain.records.encoder import one_row
from watchtrain.records.hardware import GPU_COLUMNS, CudaDevice, Gpu, GpuError, GpuUser
from watchtrain.records.registry import Record

BACKENDS: tuple[Backend, ...] = (nvml,)

# Starting a driver's library can take seconds, so it is not tried at every reading.
_RETRY_SECONDS = 30.0
# No rule looks at a GPU that the run does not use, so it is read less often.
_UNUSED_GPU_SECONDS = 5.0
# As many as a line of text has room for.
_MAX_OTHERS_NAMED = 4


@dataclass
class _Watched:
    device: Device
    visible: bool
    subject: str
    in_use: bool = False
    ranks: int = 0  # that torch says are on it
    listed: dict[int, int | None] | None = None
    others: tuple[GpuUser, ...] | None = None
    due: float = 0.0


class Gpus:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._watched: list[_Watched] = []
        self._retry_due = 0.0
        self._visibility_variable = ""
        # Together with the host's readings, these keep the sensors at a third of a percent of a core.
        self._readings = Budget(0.001, max_gap_seconds=3.0)
        self._lists = Budget(0.0004, max_gap_seconds=15.0)

    @property
    def has_work(self) -> bool:
        return time.monotonic() >= self._retry_due

    def read(self, pids: Collection[int], devices: list[CudaDevice]) -> list[Record]:
        """`pids` are all the run's processes on this host."""
        if not self._watched:
            try:
                self._discover()
            except Unavailable as error:
                self._retry_due = float("inf") if error.for_good else time.monotonic() + _RETRY_SECONDS
                return [GpuError(str(error))]
        if self._lists.allows:
            with self._lists.spending():
                for one in self._watched:
                    if one.visible or one.in_use:
                        one.listed = one.device.processes()
                        one.in_use |= any(pid in pids for pid in one.listed or ())
                        one.others = _others(one, pids)
        self._match(devices, pids)
        if not self._readings.allows:
            return []
        with self._readings.spending():
            return [*self._read_devices(), GpuError(self._error())]

    def _discover(self) -> None:
        """Takes the first back end that has devices. Raises Unavailable."""
        refusals = []
        for backend in BACKENDS:
            try:
                found = backend.find_devices()
            except Unavailable as error:
                refusals.append(error)
                continue
            visible = backend.visible_devices(found, os.environ)
            self._watched = [_Watched(device, device in visible, device.uuid) for device in found]
            self._visibility_variable = backend.VISIBILITY_VARIABLE
            return
        # A driver that may yet recover says more than one that is not installed.
        raise min(refusals, key=lambda error: error.for_good)

    def _match(self, devices: list[CudaDevice], pids: Collection[int]) -> None:
        """By UUID, as CUDA and NVML number GPUs differently. Under MIG, CUDA may give the whole board's."""
        for subject in {device.subject for device in devices}:
            fitting = [one for one in self._watched if _bare(subject) == _bare(one.device.uuid)]
            if not fitting:
                instances = [one for one in self._watched if _bare(subject) == _bare(one.device.board.uuid)]
                fitting = [one for one in instances if one.in_use] or [
                    one for one in instances if one.visible
                ]
            if len(fitting) == 1:
                one = fitting[0]
                ranks = sum(device.subject == subject for device in devices)
                if one.ranks != ranks:
                    one.subject = subject
                    one.in_use = True
                    one.ranks = ranks
                    one.due = 0.0
                    one.listed = one.device.processes()
                    one.others = _others(one, pids)

    def _read_devices(self) -> Iterator[Record]:
        for one in self._watched:
            if not one.in_use and not (one.visible and time.monotonic() >= one.due):
                continue
            one.due = time.monotonic() + _UNUSED_GPU_SECONDS
            device = one.device
            values = device.read()
            named = (one.others or ())[:_MAX_OTHERS_NAMED]
            if one.subject != device.uuid:  # a MIG instance, which now goes by torch's name for it
                yield Gpu(device.uuid, device.number, device.model, in_use=False)
            yield Gpu(one.subject, device.number, device.model, one.in_use, named)
            if not device.lost:
                held = [user.memory_bytes for user in one.others or ()]
                known = one.others is not None and None not in held
                values["others_memory_bytes"] = sum(filter(None, held)) if known else None
                values["processes"] = None if one.listed is None else len(one.listed)
                row = (self._now(), *(values[column] for column in GPU_COLUMNS[1:]))
                yield one_row(tables.GPU, None, one.subject, GPU_COLUMNS, row)

    def _error(self) -> str:
        used = [one for one in self._watched if one.in_use]
        shown = used or [one for one in self._watched if one.visible]
        if lost := next((one.device for one in shown if one.device.lost), None):
            return f"GPU {lost.number} is lost: it has fallen off the bus or needs a reset"
        return "" if shown else f"{self._visibility_variable} hides every GPU from this run"


def _others(one: _Watched, pids: Collection[int]) -> tuple[GpuUser, ...] | None:
    """The largest first. None where the run's own cannot be told from them, as with the host's ids."""
    if one.listed is None:
        return None
    foreign = {pid: size for pid, size in one.listed.items() if pid not in pids}
    if len(foreign) == len(one.listed):
        if one.in_use:
            return () if 0 < len(foreign) <= one.ranks else None
        if not all(map(psutil.pid_exists, foreign)):
            return None
    users = (GpuUser(pid, _name(pid), size) for pid, size in foreign.items())
    return tuple(sorted(users, key=lambda user: -(user.memory_bytes or 0)))


def _name(pid: int) -> str:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).name()
    return "a process"


def _bare(uuid: str) -> str:
    return uuid.removeprefix("GPU-").removeprefix("MIG-")
