"""What a GPU vendor's library must offer. A back end is a module, listed in `gpus.BACKENDS`."""

from collections.abc import Mapping, Sequence
from typing import Protocol


class Unavailable(Exception):
    """Its text is for the user. `for_good` tells that another try is pointless."""

    def __init__(self, reason: str, *, for_good: bool = False) -> None:
        super().__init__(reason)
        self.for_good = for_good


class Device(Protocol):
    """A GPU, or a partition of one that has memory and processes of its own."""

    number: int
    uuid: str
    model: str
    lost: bool  # the latest reading found that it no longer answers

    @property
    def board(self) -> "Device":
        """The whole GPU that a partition belongs to; otherwise the device itself."""

    def processes(self) -> dict[int, int | None] | None:
        """Bytes by process id, which in a container may be the host's. None if unknown."""

    def read(self) -> dict[str, float | None]:
        """By the GPU table's columns, with None for what is unknown."""


class Backend(Protocol):
    VISIBILITY_VARIABLE: str  # the environment variable that hides GPUs from a process

    def find_devices(self) -> Sequence[Device]:
        """At least one. Raises Unavailable."""

    def visible_devices(self, devices: Sequence[Device], environment: Mapping[str, str]) -> Sequence[Device]:
        """Those that a process with this environment may use."""
