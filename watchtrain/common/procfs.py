"""Processes and their identity, from /proc. Where that is missing, only ids are known."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

_MAX_ANCESTORS = 12
_PIECE_BYTES = 2**16
_FIRST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO


class Process(NamedTuple):
    pid: int
    parent: int
    ticks: int  # from boot to its start, which tells it from a later process with the same id
    name: str = ""  # of its program, cut to 15 bytes
    has_terminal: bool = False

    @classmethod
    def of(cls, pid: int) -> "Process":
        head, _, rest = read(f"/proc/{pid}/stat").rpartition(b")")
        fields = rest.split()
        if len(fields) < 20:
            return cls(pid, os.getppid() if pid == os.getpid() else 0, 0)
        name = os.fsdecode(head.partition(b"(")[2])
        return cls(pid, int(fields[1]), int(fields[19]), name, has_terminal=fields[4] != b"0")

    @property
    def key(self) -> str:
        return f"{process_space()}/{self.pid}/{self.ticks}"

    @property
    def born(self) -> float:
        """On the monotonic clock."""
        if sys.platform != "linux":
            return 0.0
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - self.ticks / os.sysconf("SC_CLK_TCK")
        return time.monotonic() - age

    @property
    def command(self) -> list[str]:
        return os.fsdecode(read(f"/proc/{self.pid}/cmdline")).split("\0")

    def was_given(self, variable: str) -> bool:
        """Whether it began with the value that the variable has here and now."""
        if variable not in os.environ:
            return False
        if sys.platform != "linux":
            return self.pid == os.getpid()
        entry = os.fsencode(f"\0{variable}={os.environ[variable]}\0")
        return entry in b"\0" + read(f"/proc/{self.pid}/environ")

    def ancestors(self) -> Iterator["Process"]:
        """The nearest first."""
        process = self
        for _ in range(_MAX_ANCESTORS):
            if not process.parent:
                return
            process = Process.of(process.parent)
            yield process

    def first_given(self, *variables: str) -> "Process":
        """The highest process from which this one inherited these variables."""
        highest = self
        for parent in self.ancestors():
            if not all(map(parent.was_given, variables)):
                break
            highest = parent
        return highest


def process_space() -> str:
    """Equal only for processes that share a kernel, a boot and a space of process ids."""
    boot = read("/proc/sys/kernel/random/boot_id").decode().strip() or os.uname().nodename
    return f"{boot}/{_namespace()}"


def is_contained() -> bool:
    return _namespace() != _FIRST_PID_NAMESPACE


def _namespace() -> int:
    with contextlib.suppress(OSError):
        return os.stat("/proc/self/ns/pid").st_ino
    return _FIRST_PID_NAMESPACE


def read(path: str) -> bytes:
    """Empty if it cannot be read. Far cheaper than `open`, which counts with hundreds of workers."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            pieces = [os.read(descriptor, _PIECE_BYTES)]
            while pieces[-1]:
                pieces.append(os.read(descriptor, _PIECE_BYTES))
            return b"".join(pieces)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
