"""Lets a child process find the trainer above it, though nothing was handed down to it.

A trainer holds an empty file in memory, whose name gives its rank and its collector's socket. /proc shows
that name to the same user's other processes. A variable in the environment would show to the script.
"""

import contextlib
import os
from typing import NamedTuple

from watchtrain.common.procfs import Process

_NAME = "watchtrain-trainer"


class Address(NamedTuple):
    rank: int
    socket: str


class Sign:
    def __init__(self, address: Address) -> None:
        self._descriptor: int | None = None
        with contextlib.suppress(AttributeError, OSError):  # only Linux has such files
            self._descriptor = os.memfd_create(f"{_NAME} {address.rank} {address.socket}")

    def take_down(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def trainer_above() -> Address | None:
    """The nearest ancestor that has a run under way."""
    for ancestor in Process.of(os.getpid()).ancestors():
        folder = f"/proc/{ancestor.pid}/fd"
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(folder):
                with contextlib.suppress(OSError):
                    name, *address = os.readlink(f"{folder}/{descriptor}").split(" ")
                    if name == f"/memfd:{_NAME}":
                        return Address(int(address[0]), address[1])
    return None
