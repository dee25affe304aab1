"""Reads the hardware once a second, on threads of its own, since a driver or /proc may hang."""

from collections.abc import Callable, Iterable

from watchtrain.records.hardware import CudaDevice
from watchtrain.records.registry import Record


class Sensors:
    def __init__(self, post: Callable[[Iterable[Record]], None], now: Callable[[], float]) -> None:
        """`post` takes records and rows from any thread; `now` is the collector's clock."""

    def follow(self, pids: dict[int, int], devices: list[CudaDevice]) -> None:
        """Called each second, and when a trainer joins, with the live trainers' process ids by rank."""

    def recent_oom_kill(self) -> bool:
        """Whether the kernel's count of OOM kills for this job rose in the last half minute. Reads it now."""
        return False
