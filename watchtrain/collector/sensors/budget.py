"""Readings whose cost grows with the machine are taken as often as their share of a core pays for."""

import contextlib
import time
from collections.abc import Iterator

# Unused time is saved up for no longer, so that a quiet hour cannot pay for a burst.
_MAX_SAVED_SECONDS = 10.0


class Budget:
    def __init__(self, core_share: float, max_gap_seconds: float) -> None:
        self._core_share = core_share
        self._max_gap_seconds = max_gap_seconds
        self._paid_until = 0.0

    @property
    def allows(self) -> bool:
        return time.monotonic() >= self._paid_until

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        began = time.thread_time()
        try:
            yield
        finally:
            now = time.monotonic()
            owed = (time.thread_time() - began) / self._core_share
            self._paid_until = min(
                max(self._paid_until, now - _MAX_SAVED_SECONDS) + owed, now + self._max_gap_seconds
            )
