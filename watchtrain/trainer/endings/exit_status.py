"""Tells the collector the exit status just before the process ends, and waits until it is stored.

Afterwards may be too late. A container or a scheduler kills the collector with the job's last process, and
before Linux 6.15 the kernel tells the status to the parent alone.
"""

import contextlib
import ctypes
import functools
import os
import socket
import struct
from collections.abc import Callable
from typing import NoReturn

from watchtrain.common.status_page import StatusPage


def report_at_exit(page: StatusPage, connection: socket.socket | None, seconds: float) -> None:
    """Python never shows the status to an exit handler, so handlers of the C library do the work.

    They run last to first, when Python is gone. `on_exit` calls its function with the status and a pointer,
    which is what `fputc` takes; `__cxa_atexit` calls its function with the pointer alone.
    """
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "on_exit"):  # only glibc has it
        return
    libc.fdopen.restype = ctypes.c_void_p
    if connection:
        _wait_at_most(connection, seconds)
        if answers := libc.fdopen(os.dup(connection.fileno()), b"r"):
            libc.__cxa_atexit(libc.fgetc, ctypes.c_void_p(answers), None)
    if status := libc.fdopen(os.dup(page.descriptor), b"a"):
        libc.__cxa_atexit(libc.fflush, ctypes.c_void_p(status), None)
        libc.on_exit(libc.fputc, ctypes.c_void_p(status))


def _wait_at_most(connection: socket.socket, seconds: float) -> None:
    connection.setblocking(True)
    timeout = struct.pack("ll", *divmod(int(seconds * 1e6), 10**6))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)


@functools.cache
def call_before_os_exit(report: Callable[[int], None]) -> None:
    """`os._exit` runs no exit handler, so it is wrapped. That is done once, however often this is called."""
    original = os._exit

    @functools.wraps(original)
    def wrapper(status: int) -> NoReturn:
        with contextlib.suppress(BaseException):  # nothing may keep the process from ending
            report(status)
        original(status)

    wrapper.__module__ = "os"  # where pickle looks for it
    os._exit = wrapper
