"""Whether the processes behind a stream still live."""

import contextlib
import functools
import os
import time

import psutil

from watchtrain.common import procfs
from watchtrain.records.wire import Presence
from watchtrain.runs.summary import Summary, open_without_waiting

# A collector writes every second, so this allows for a busy file server many times over.
SILENCE_SECONDS = 30.0
# /proc counts hundredths of a second. Without it, the boot time is known to a second only.
_START_TIME_ERROR_SECONDS = 0.005 if procfs.HAS_PROC else 1.5


@functools.cache
def this_machine() -> str:
    return procfs.process_space()


def start_time(pid: int) -> float | None:
    """Seconds from boot to a live process's start, which tells it from a later one with the same id."""
    if procfs.HAS_PROC:
        stat = procfs.Stat.of(pid)
        return stat.start_seconds if stat and not stat.has_ended else None
    with contextlib.suppress(psutil.Error, ValueError, OverflowError):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return process.create_time() - psutil.boot_time()
    return None


def is_alive(pid: int, started: float) -> bool:
    found = start_time(pid)
    return found is not None and abs(found - started) < _START_TIME_ERROR_SECONDS


def has_live_process(summary: Summary) -> bool:
    """For a summary that was written on this machine."""
    return any(is_alive(pid, started) for pid, started in summary.processes)


class FolderClock:
    """The time by the clock that stamps a folder's files: on NFS, the server's, whatever the hosts' say."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._start: float | None = None

    def now(self) -> float:
        if self._start is None:
            try:
                os.utime(self._folder)
                stamp = os.stat(self._folder).st_mtime
            except OSError:
                stamp = time.time()
            self._start = stamp - time.monotonic()
        return self._start + time.monotonic()


def modified_time(path: str) -> float | None:
    try:
        with open_without_waiting(path) as file:  # opening makes NFS ask the server
            return os.fstat(file.fileno()).st_mtime
    except OSError:
        return None


def presence(stream: str, summary: Summary | None, modified: float | None, clock: FolderClock) -> Presence:
    """`modified` is when the stream's file last changed, if there is one."""
    age = 0.0 if modified is None else max(clock.now() - modified, 0.0)
    if summary and summary.state != "running":
        return Presence(stream, "gone", age, summary.state)
    if summary and summary.machine == this_machine():
        return Presence(stream, "alive" if has_live_process(summary) else "gone", age)
    if age < SILENCE_SECONDS:
        return Presence(stream, "alive", age)
    return Presence(stream, "gone" if summary and summary.signalled else "silent", age)
