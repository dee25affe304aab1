"""The collector's view of one trainer and its workers, from outside."""

import math
import signal
import time
from collections import deque
from dataclasses import dataclass, field

from watchtrain.collector.exits import ExitWatch
from watchtrain.collector.server import Client
from watchtrain.common import status_page
from watchtrain.records import tables
from watchtrain.records.encoder import one_row
from watchtrain.records.lifecycle import Ending, Trainer
from watchtrain.records.rows import Rows
from watchtrain.records.stacks import Site
from watchtrain.records.wire import Leaving, Samples
from watchtrain.runs import liveness

# A sampler reports each second; one that is quiet for longer cannot get the GIL.
FRESH_SECONDS = 2.5
# A process that hangs on its way out must not keep the collector for ever.
_EXIT_WAIT_SECONDS = 30.0
# Python with torch loaded takes under a second to exit. For so long the collector looks often.
_USUAL_EXIT_SECONDS = 2.0
# Heartbeats are a second apart, so a gap of five means that the collector did not run.
_SUSPENDED_SECONDS = 5.0
# A trainer that has lost its socket connects again well within this time.
_RECONNECT_SECONDS = 5.0


@dataclass
class SampledProcess:
    """A process that samples itself."""

    rank: int
    pid: int
    worker: bool
    samples: Samples | None = None
    heard: float = -math.inf

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self.heard


@dataclass
class TrainerState:
    """A trainer runs, then says that it is leaving or dies, then has an outcome, and last is `done`."""

    trainer: Trainer
    client: Client
    process: SampledProcess = field(init=False)
    workers: dict[Client, SampledProcess] = field(default_factory=dict)
    seconds: dict[Site, float] = field(default_factory=dict)  # sampled, and not yet stored
    syncs: deque[tuple[int, tuple[str, int]]] = field(default_factory=deque)  # with the writer's position
    ending: Ending | None = None
    done: bool = False  # nothing more is to be learnt
    _left_at: float = math.inf
    _status_at: float = math.inf
    _hung_up: float = math.inf
    _last_heartbeat: float = math.inf
    _woke: float = -math.inf

    def __post_init__(self) -> None:
        self.process = SampledProcess(self.rank, self.trainer.pid, worker=False)
        self.started = liveness.start_time(self.trainer.pid)
        self._exit = ExitWatch(self.trainer.pid)

    @property
    def rank(self) -> int:
        return self.trainer.rank

    @property
    def has_ended(self) -> bool:
        return self.has_outcome or self._left_at < math.inf

    @property
    def has_outcome(self) -> bool:
        """It is known whether it succeeded. An exit without an exception does not tell that by itself."""
        return self.done or self._status_at < math.inf

    @property
    def is_about_to_exit(self) -> bool:
        if self.done:
            return False
        if self.has_ended:
            return time.monotonic() - min(self._left_at, self._status_at) < _USUAL_EXIT_SECONDS
        return not self.client.is_open

    @property
    def may_have_ended(self) -> bool:
        """Much cheaper to ask than whether its process lives."""
        return not self.client.is_open or self.has_ended or self._told_status() is not None

    @property
    def is_alive(self) -> bool:
        return self.started is not None and liveness.is_alive(self.trainer.pid, self.started)

    def note_samples(self, process: SampledProcess, samples: Samples) -> None:
        process.samples = samples
        process.heard = time.monotonic()
        for site, seconds in samples.seconds:
            self.seconds[site] = self.seconds.get(site, 0.0) + seconds

    def note_leaving(self, leaving: Leaving) -> None:
        self._left_at = time.monotonic()
        self.done = not leaving.exiting

    def heartbeat(self, now: float) -> Rows | None:
        if self.client.status_page is None or self.has_ended:
            return None
        seen = status_page.StatusReading(self.client.status_page)
        # A job that was suspended, collector and all, has not been idle for that time.
        if time.monotonic() - self._last_heartbeat > _SUSPENDED_SECONDS:
            self._woke = time.monotonic()
        self._last_heartbeat = time.monotonic()
        their_now = self._last_heartbeat + seen.clock_offset
        fresh = self.process.samples if self.process.silent_seconds < FRESH_SECONDS else None
        # A compiler may hold the GIL, and no new samples come then. So old samples still say whether it is
        # compiling, unless they were taken so soon after the last step that they may be about that step.
        reported_idle = self.process.heard + seen.clock_offset - seen.progress_time
        last = self.process.samples if fresh or reported_idle > FRESH_SECONDS else None
        row = (
            now,
            seen.step,
            max(their_now - seen.phase_time, 0.0),
            max(min(their_now - seen.progress_time, self._last_heartbeat - self._woke), 0.0),
            seen.fetching,
            seen.batches,
            fresh.variety if fresh else 0,
            bool(last and last.compiling),
        )
        phase = tables.PAUSED if fresh and fresh.paused else seen.phase or tables.TRAINING
        return one_row(tables.HEARTBEATS, self.rank, phase, tables.HEARTBEAT_COLUMNS, row)

    def exit_ending(self, now: float) -> Ending | None:
        """Its ending, once its exit status is known or its process is gone.

        A status that it has told itself is checked against the kernel's, in case it crashes on its way out.
        """
        is_alive = self.is_alive
        told = self._told_status()
        if is_alive and told is None:
            return None if self.has_ended else self._ending_if_replaced(now)
        if self.client.is_open:
            self.client.read_the_rest()
            return None
        self._status_at = min(self._status_at, time.monotonic())
        self.done = not is_alive or time.monotonic() - self._status_at > _EXIT_WAIT_SECONDS
        status = None if is_alive else self._exit.status()
        return _with_status(
            self.ending or Ending(self.rank, now, "killed"), told if status is None else status
        )

    def _told_status(self) -> int | None:
        page = self.client.status_page
        return None if page is None else status_page.read_exit_status(page)

    def _ending_if_replaced(self, now: float) -> Ending | None:
        """A trainer that closes its socket, lives on and does not reconnect has replaced itself by exec."""
        if self.client.is_open:
            return None
        self._hung_up = min(self._hung_up, now)
        self.done = now - self._hung_up > _RECONNECT_SECONDS
        return Ending(self.rank, self._hung_up, "finished") if self.done else None


def _with_status(ending: Ending, status: int | None) -> Ending:
    """`status` is minus the signal, if one ended the process."""
    if status is None or ending.failure:
        return ending
    if status >= 0:
        return ending._replace(state="failed" if status else "finished", exit_status=status)
    names = {number.value: number.name for number in signal.Signals}
    return ending._replace(state="killed", signal=names.get(-status, f"signal {-status}"))
