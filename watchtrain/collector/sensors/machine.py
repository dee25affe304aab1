"""The HOST row: the job's use against the job's own limits."""

import contextlib
import math
import os
import time
from collections.abc import Collection

import psutil

from watchtrain.collector.sensors import cgroups
from watchtrain.common.batch_jobs import granted_memory_bytes
from watchtrain.common.procfs import figure, read

# Finding the limits reads many files, and they seldom change.
_LIMITS_SECONDS = 10.0
# A DataLoader takes up to 5 s to notice a killed worker, and the trainer then has to exit.
_RECENT_KILL_SECONDS = 30.0
_SHM = "/dev/shm"


class Machine:
    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._mounts: list[cgroups.Mount] | None = None
        self._limits = cgroups.Limits([], math.inf, [])
        self._granted_bytes = granted_memory_bytes()
        self._limits_due = 0.0
        self._pids: set[int] = set()
        self._cores: float | None = None
        self._kills: dict[str, int] = {}
        self._last_kill = -math.inf

    def read(self, pids: Collection[int], own_bytes: float, cpu_cores: float | None) -> list[float | None]:
        """The columns after `time`. Without a limited group, the use is `own_bytes`, of its processes."""
        limit, free = self._machine_memory()
        if time.monotonic() > self._limits_due or not self._pids.issuperset(pids):
            self._find_limits(pids, limit)
        self.recent_oom_kill()
        used = None
        for group in self._limits.memory:
            if (held := group.held_bytes()) is not None:
                used = held if used is None else used
                limit = min(limit, group.limit_bytes)
                free = min(free, max(group.limit_bytes - held, 0))
        if self._granted_bytes and own_bytes > self._granted_bytes:
            self._granted_bytes = None  # the job lives on beyond it, so this site does not enforce it
        if used is None and self._granted_bytes:
            limit = min(limit, self._granted_bytes)
            free = min(free, self._granted_bytes - int(own_bytes))
        return [own_bytes if used is None else used, limit, cpu_cores, self._cores, *_shared_memory(), free]

    def recent_oom_kill(self) -> bool:
        for path in self._limits.oom_counters:
            count = figure(read(path), b"oom_kill ")
            if count is not None and count > self._kills.setdefault(path, count):
                self._last_kill = time.monotonic()
                self._kills[path] = count
        return time.monotonic() - self._last_kill < _RECENT_KILL_SECONDS

    def _machine_memory(self) -> tuple[int, int]:
        """All of it, and what is available."""
        text = read(f"{self._proc}/meminfo")
        total = figure(text, b"MemTotal:")
        available = figure(text, b"MemAvailable:")
        if total is None or available is None:
            memory = psutil.virtual_memory()
            return memory.total, memory.available
        return total * 1024, available * 1024

    def _find_limits(self, pids: Collection[int], machine_bytes: int) -> None:
        self._limits_due = time.monotonic() + _LIMITS_SECONDS
        self._pids = set(pids)
        if self._mounts is None:
            self._mounts = cgroups.mounts(self._proc)
        found = (cgroups.limits_of(pid, self._mounts, machine_bytes, self._proc) for pid in pids)
        self._limits = next(filter(None, found), self._limits)
        allowed: set[int] = set()
        for pid in pids:
            with contextlib.suppress(OSError, AttributeError):  # macOS has no affinity
                allowed |= os.sched_getaffinity(pid)
        self._cores = min(len(allowed) or os.cpu_count() or 1, self._limits.cpu_cores)


def _shared_memory() -> tuple[int | None, int | None]:
    try:
        space = os.statvfs(_SHM)
    except OSError:
        return None, None
    if not space.f_blocks:  # mounted without a size
        return None, None
    return (space.f_blocks - space.f_bfree) * space.f_frsize, space.f_blocks * space.f_frsize
