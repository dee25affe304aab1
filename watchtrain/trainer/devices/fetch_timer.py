"""How long the GPU waits for batches, by its own clock.

An event recorded as a fetch begins fires when the queued work is done. One recorded as the fetch
ends fires no earlier than that end. Between the two the GPU had nothing to do.
"""

from collections import deque
from typing import Any, Literal

from watchtrain.records.hardware import GPU_TIMED, GPU_WAIT
from watchtrain.trainer.devices.values import never_freed
from watchtrain.trainer.transport.outbox import Outbox

# Fetches are timed in bursts, since a loader with several workers is late once in several batches.
_FETCHES_PER_BURST = 32
_SECONDS_BETWEEN_BURST_STARTS = 3.0
_MAX_MARKS = 4 * _FETCHES_PER_BURST

# "opens" begins a fetch that follows no timed one; "begins" also ends the span of the one before.
_Meaning = Literal["opens", "begins", "ends"]


class FetchTimer:
    def __init__(self, cuda: Any, index: int, outbox: Outbox) -> None:
        self._index = index
        self.marks: deque[tuple[Any, _Meaning]] = deque()  # recorded, and not yet read
        self._cuda = cuda
        self._outbox = outbox
        self._free_events: list[Any] = []
        self._latest: _Meaning | None = None  # None after a break
        self._fetches_left = 0
        self._burst_due = 0.0
        self._span_start: Any = None
        self._wait_seconds = 0.0

    @property
    def in_burst(self) -> bool:
        return self._fetches_left > 0

    def poll(self, now: float) -> None:
        self.collect()
        if now >= self._burst_due and len(self.marks) < _MAX_MARKS - 2 * _FETCHES_PER_BURST:
            self._burst_due = now + _SECONDS_BETWEEN_BURST_STARTS
            self._fetches_left = _FETCHES_PER_BURST

    def fetch_began(self) -> None:
        self._mark("begins" if self._latest == "ends" else "opens")
        self._fetches_left -= 1
        if not self._fetches_left:
            self.break_off()

    def fetch_ended(self) -> None:
        if self._latest in ("opens", "begins"):
            self._mark("ends")

    def break_off(self) -> None:
        """The span under way is not counted."""
        self._latest = None

    def collect(self) -> None:
        while self.marks and self.marks[0][0].query():
            event, meaning = self.marks.popleft()
            seconds = 0.0 if meaning == "opens" else max(self._span_start.elapsed_time(event) / 1000, 0.0)
            if meaning == "ends":
                self._wait_seconds = seconds
                self._free_events.append(event)
                continue
            if meaning == "begins":
                self._outbox.count(GPU_WAIT, min(self._wait_seconds, seconds))
                self._outbox.count(GPU_TIMED, seconds)
            if self._span_start is not None:
                self._free_events.append(self._span_start)
            self._span_start = event

    def _mark(self, meaning: _Meaning) -> None:
        free = self._free_events
        event = free.pop() if free else never_freed(self._cuda.Event(enable_timing=True))
        event.record(self._cuda.current_stream(self._index))
        self.marks.append((event, meaning))
        self._latest = meaning
