"""What one process has used: from /proc on Linux, where no file read here takes its mmap lock."""

import contextlib
import math
import os
from typing import NamedTuple

import psutil

from watchtrain.common.procfs import HAS_PROC, Stat, figure, read

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


class Usage(NamedTuple):
    """NaN where the platform does not tell."""

    cpu_seconds: float
    reaped_cpu_seconds: float  # of its children that have ended
    private_bytes: float  # resident and backed by no file; a forked child's includes what it inherited
    threads: int
    read_bytes: float = math.nan  # these two include its children that have ended
    written_bytes: float = math.nan
    awaits_storage: float = math.nan
    forked: bool = False
    ended: bool = False


def usage_of(pid: int) -> Usage | None:
    """None if it is gone."""
    if not HAS_PROC:
        return _usage_by_psutil(pid)
    stat = Stat.of(pid)
    pages = read(f"/proc/{pid}/statm").split()
    if not stat or not pages:
        return None
    traffic = read(f"/proc/{pid}/io")
    received = figure(traffic, b"read_bytes:")
    written = figure(traffic, b"write_bytes:")
    return Usage(
        stat.cpu_seconds,
        stat.reaped_cpu_seconds,
        (int(pages[1]) - int(pages[2])) * PAGE_BYTES,
        stat.threads,
        math.nan if received is None else received,
        math.nan if written is None else written,
        awaits_storage=stat.awaits_storage,
        forked=stat.is_fork,
        ended=stat.has_ended,
    )


def is_suspended(pid: int) -> bool:
    """By a signal, or by a debugger such as gdb."""
    if HAS_PROC:
        stat = Stat.of(pid)
        return stat is not None and stat.is_stopped
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return False


def shared_memory_bytes(pid: int) -> int:
    """What it maps of /dev/shm and the like, as a trainer does each batch that a worker sends."""
    return (figure(read(f"/proc/{pid}/status"), b"RssShmem:") or 0) * 1024


def threads_of(pid: int) -> list[int]:
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def children_of(pid: int, thread: int) -> list[int]:
    """Those that one of its threads started. psutil reads every process of the machine to find them."""
    if _LISTS_CHILDREN:
        return list(map(int, read(f"/proc/{pid}/task/{thread}/children").split()))
    with contextlib.suppress(psutil.Error):
        return [child.pid for child in psutil.Process(pid).children()] if thread == pid else []
    return []


def scheduling_of(pid: int, thread: int) -> tuple[int, int] | None:
    """Nanoseconds for which a thread has run, and for which it was ready and had no core."""
    fields = read(f"/proc/{pid}/task/{thread}/schedstat").split()
    return (int(fields[0]), int(fields[1])) if fields else None


def _usage_by_psutil(pid: int) -> Usage | None:
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            cpu = process.cpu_times()
            return Usage(
                cpu.user + cpu.system,
                cpu.children_user + cpu.children_system,
                process.memory_info().rss,
                process.num_threads(),
            )
    except psutil.Error:
        return None
