"""Readings from accelerators, taken without a sync. Every call comes from the training thread."""

from collections.abc import Callable
from typing import Any

from watchtrain.trainer.outbox import Outbox


class Devices:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self.active = False  # while True, the recorder tells it of every fetch

    def holds(self, value: Any) -> bool:
        """Whether reading this value now could make the host wait for a device."""
        return getattr(value, "is_cpu", True) is False

    def read_later(self, value: Any, deliver: Callable[[float], None]) -> None:
        raise TypeError("it lies on a device that cannot be read")

    def poll(self, now: float) -> None:
        """Called at a step, a log or a fetch, at most about ten times a second."""

    def fetch_began(self) -> None:
        """The training loop starts to wait for a batch."""

    def fetch_ended(self) -> None:
        """The batch has come."""

    def close(self, seconds: float) -> None:
        """Deliver what becomes ready within that time. May be called from any thread."""
