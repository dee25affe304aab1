"""Learns how a process that is not our child ended, where the kernel will tell."""

import contextlib
import fcntl
import os
import struct

from watchtrain.common.procfs import Stat

# Linux 6.15: PIDFD_GET_INFO with its first, 64-byte structure, whose last field is the wait status.
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 1 << 3
_PIDFD_INFO = struct.Struct("Q52xi")


class ExitWatch:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._descriptor: int | None = None
        with contextlib.suppress(OSError, AttributeError):
            self._descriptor = os.pidfd_open(pid)

    def status(self) -> int | None:
        """Once it has ended: its exit status, or minus the signal that killed it."""
        status = self._of_zombie()
        if status is None:
            status = self._of_reaped()
        return None if status is None else os.waitstatus_to_exitcode(status)

    def _of_zombie(self) -> int | None:
        stat = Stat.of(self._pid)
        return stat.wait_status if stat and self._may_inspect() else None

    def _may_inspect(self) -> bool:
        """Without that right the status reads as zero. The same right guards the link to its folder."""
        try:
            os.readlink(f"/proc/{self._pid}/cwd")
        except OSError as error:
            return not isinstance(error, PermissionError)
        return True

    def _of_reaped(self) -> int | None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(self._descriptor, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
                mask, status = _PIDFD_INFO.unpack(answer)
                return int(status) if mask & _PIDFD_INFO_EXIT else None
        return None
