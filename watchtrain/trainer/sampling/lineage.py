"""Lets a child process find the trainer above it, though nothing was handed down to it.

A trainer keeps an empty, deleted file open, whose name gives its rank and its collector's socket. /proc
shows that name to the same user's other processes. A variable in the environment would show to the script.
"""

import contextlib
import os
from typing import NamedTuple

from watchtrain.common.procfs import Process

_SEPARATOR = ".trainer."


class Address(NamedTuple):
    rank: int
    socket: str


class Marker:
    def __init__(self, address: Address) -> None:
        path = f"{address.socket}{_SEPARATOR}{address.rank}.{os.getpid()}"
        self._descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
        self._file = os.fstat(self._descriptor)
        os.unlink(path)

    def close(self) -> None:
        # A script that closes all descriptors may since have got this number for a file of its own.
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(self._descriptor), self._file):
                os.close(self._descriptor)


def trainer_above() -> Address | None:
    """The nearest ancestor that has a run under way."""
    for ancestor in Process(os.getpid()).ancestors():
        folder = f"/proc/{ancestor.pid}/fd"
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(folder):
                with contextlib.suppress(OSError, ValueError):
                    socket, rest = os.readlink(f"{folder}/{descriptor}").split(_SEPARATOR)
                    if rest.endswith(" (deleted)"):
                        return Address(int(rest.partition(".")[0]), socket)
    return None
