"""The one background thread in the trainer: it samples the stack and sends what has gathered."""

import signal
import threading
import time
from collections.abc import Callable

from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.link import Link
from watchtrain.trainer.recorder import Recorder
from watchtrain.trainer.sampler import Sampler, wait_for_a_fair_moment

# With the wait for a fair moment, ten a second. Each waking finds the caches cold, and costs far more
# than the work it does, so samples and sends share them.
SAMPLE_SECONDS = 0.095
_REPORT_SECONDS = 1.0
_HANG_UP_SECONDS = 0.15
_GOLDEN_RATIO = 0.6180339887


def jittered(seconds: float, count: int) -> float:
    """Uneven intervals cannot fall into step with the loop. `random` would move the script's seed."""
    return seconds * (0.8 + 0.4 * (count * _GOLDEN_RATIO % 1))


def start_thread(target: Callable[[], None]) -> threading.Thread:
    """A daemon thread that takes no signals, so that each still interrupts the script's own calls."""
    thread = threading.Thread(target=target, name="watchtrain", daemon=True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread


class Courier:
    def __init__(self, recorder: Recorder, link: Link) -> None:
        # Called once a second on this thread, and once at the end. One that raises is dropped.
        self.chores: list[Callable[[], None]] = []
        self._recorder, self._link = recorder, link
        self._sampler = Sampler(worker=False)
        self._stop = threading.Lock()  # released to stop; a fraction of an Event's cost to wait on
        self._stop.acquire()
        self._last_words = b""
        self._deadline = 0.0
        self._thread = start_thread(self._run)

    def stop(self, last_words: bytes, seconds: float) -> None:
        """Send the rest, and give the collector that long to store it."""
        self._last_words, self._deadline = last_words, time.monotonic() + seconds
        self._stop.release()

    def join(self, seconds: float) -> None:
        self._thread.join(min(max(self._deadline - time.monotonic(), 0.0), seconds) + _HANG_UP_SECONDS)

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def _run(self) -> None:
        recorder, count, report_due = self._recorder, 0, time.monotonic() + _REPORT_SECONDS / 2
        while not self._stop.acquire(timeout=jittered(SAMPLE_SECONDS, count)):
            count += 1
            try:
                wait_for_a_fair_moment(count)
                if not self._stop.locked():
                    break  # the script now waits for this thread, which is no line of its own
                fetching = recorder.fetching or (False if recorder.times_fetches else None)
                if paused := self._sampler.sample(recorder.thread, recorder.phase, fetching):
                    recorder.paused_seconds += paused
                if time.monotonic() > report_due:
                    report_due = time.monotonic() + _REPORT_SECONDS
                    self._report()
                self._link.collect()
                self._link.pump()
            except Exception as error:
                warn_of_fault(error)
        try:
            self._deliver_the_rest()
        except Exception as error:
            warn_of_fault(error)
        self._link.hang_up()

    def _report(self) -> None:
        for chore in self.chores[:]:
            try:
                chore()
            except Exception as error:
                self.chores.remove(chore)
                warn_of_fault(error)
        self._recorder.outbox.close_tallies()
        self._recorder.outbox.post(self._sampler.report(self._recorder.thread))

    def _deliver_the_rest(self) -> None:
        self._report()
        self._link.collect(self._last_words)
        self._link.wake_collector()
        while not self._link.is_settled and time.monotonic() < self._deadline:
            self._link.pump(0.02)
