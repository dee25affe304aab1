"""Processes and their identity, from /proc. Where that is missing, only ids are known."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

HAS_PROC = os.path.exists("/proc/self/stat")

# More than any chain of scheduler, container, launcher and shells above a trainer.
_MAX_ANCESTORS = 12
_PIECE_BYTES = 2**16
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
# From the kernel's headers.
_PROC_PID_INIT_INO = 0xEFFFFFFC  # the number of the first PID namespace
_PF_EXITING = 0x04
_PF_FORKNOEXEC = 0x40


class Stat:
    """The line in /proc/PID/stat. Fields are numbered as in the manual page proc(5)."""

    def __init__(self, line: bytes) -> None:
        head, _, rest = line.rpartition(b")")  # the name may hold spaces and brackets itself
        self.name = os.fsdecode(head.partition(b"(")[2])
        self._fields = rest.split()

    @classmethod
    def of(cls, pid: int) -> "Stat | None":
        """None if the process is gone."""
        line = read(f"/proc/{pid}/stat")
        return cls(line) if line else None

    @property
    def has_ended(self) -> bool:
        return self._fields[0] in (b"Z", b"X")

    @property
    def is_stopped(self) -> bool:
        return self._fields[0] in (b"T", b"t")

    @property
    def awaits_storage(self) -> bool:
        return self._fields[0] == b"D"

    @property
    def parent(self) -> int:
        return self._field(4)

    @property
    def has_terminal(self) -> bool:
        return self._field(7) != 0

    @property
    def is_fork(self) -> bool:
        """It still runs the program that its parent ran."""
        return bool(self._field(9) & _PF_FORKNOEXEC)

    @property
    def cpu_seconds(self) -> float:
        return (self._field(14) + self._field(15)) / _TICKS_PER_SECOND

    @property
    def reaped_cpu_seconds(self) -> float:
        """Of its children that have ended."""
        return (self._field(16) + self._field(17)) / _TICKS_PER_SECOND

    @property
    def threads(self) -> int:
        return self._field(20)

    @property
    def start_seconds(self) -> float:
        """From boot to its start, which tells it from a later process with the same id."""
        return self._field(22) / _TICKS_PER_SECOND

    @property
    def wait_status(self) -> int | None:
        """Of a process that has ended and is not yet reaped. gVisor shows neither the flag nor the status."""
        with contextlib.suppress(IndexError):
            return self._field(52) if self.has_ended and self._field(9) & _PF_EXITING else None
        return None

    def _field(self, number: int) -> int:
        return int(self._fields[number - 3])


class Process:
    """What identifies a process, read once. One that is gone has only its id."""

    def __init__(self, pid: int) -> None:
        stat = Stat.of(pid)
        known_parent = os.getppid() if pid == os.getpid() else 0
        self.pid = pid
        self.parent = stat.parent if stat else known_parent
        self.start_seconds = stat.start_seconds if stat else 0.0
        self.name = stat.name if stat else ""  # of its program, cut to 15 bytes
        self.has_terminal = stat is not None and stat.has_terminal

    @property
    def key(self) -> str:
        """Equal for no other process, on any machine."""
        return f"{process_space()}/{self.pid}/{self.start_seconds}"

    @property
    def born(self) -> float:
        """On the monotonic clock."""
        if sys.platform != "linux":
            return 0.0
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - self.start_seconds
        return time.monotonic() - age

    @property
    def command(self) -> list[str]:
        return os.fsdecode(read(f"/proc/{self.pid}/cmdline")).split("\0")

    def given_value(self, variable: str) -> str | None:
        """From the environment that it began with. Only its own user can read that."""
        environment = b"\0" + read(f"/proc/{self.pid}/environ")
        _, found, rest = environment.partition(os.fsencode(f"\0{variable}="))
        return os.fsdecode(rest.partition(b"\0")[0]) if found else None

    def was_given(self, variable: str) -> bool:
        """Whether it began with the value that the variable has here and now."""
        if variable not in os.environ:
            return False
        if sys.platform != "linux":
            return self.pid == os.getpid()
        return self.given_value(variable) == os.environ[variable]

    def ancestors(self) -> Iterator["Process"]:
        """The nearest first."""
        process = self
        for _ in range(_MAX_ANCESTORS):
            if not process.parent:
                return
            process = Process(process.parent)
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
    return _namespace() != _PROC_PID_INIT_INO


def _namespace() -> int:
    with contextlib.suppress(OSError):
        return os.stat("/proc/self/ns/pid").st_ino
    return _PROC_PID_INIT_INO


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


def figure(text: bytes, name: bytes) -> int | None:
    """The number on the line that starts with `name`, which includes its separator."""
    rest = (b"\n" + text).partition(b"\n" + name)[2].split(None, 1)
    return int(rest[0]) if rest else None
