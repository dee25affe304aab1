"""The one background thread in the trainer: it samples the stack and calls the collector to read."""

import threading
import time
from collections.abc import Callable

from watchtrain.records.wire import Leaving
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.recorder import Recorder
from watchtrain.trainer.sampling.sampler import Sampler, seconds_to_next_sample
from watchtrain.trainer.threads import forget_dummy_thread, start_thread
from watchtrain.trainer.transport.client import CollectorClient

_REPORT_SECONDS = 1.0
_HANG_UP_SECONDS = 0.15


class Sender:
    def __init__(self, recorder: Recorder, client: CollectorClient) -> None:
        # Called once a second on this thread, and once at the end. One that raises is dropped.
        self.tasks: list[Callable[[], None]] = []
        self._recorder = recorder
        self._client = client
        self._sampler = Sampler(worker=False)
        self._stop = threading.Lock()  # released to stop; a fraction of an Event's cost to wait on
        self._stop.acquire()
        self._leaving = Leaving(exiting=False)
        self._deadline = 0.0
        self._ended = start_thread(self._run)

    def stop(self, leaving: Leaving, seconds: float) -> None:
        """Give the collector that long to store the rest."""
        self._leaving = leaving
        self._deadline = time.monotonic() + seconds
        self._stop.release()

    def join(self, seconds: float) -> None:
        self._ended.wait(min(self.seconds_left, seconds) + _HANG_UP_SECONDS)

    @property
    def seconds_left(self) -> float:
        """Of those that `stop` gave."""
        return max(self._deadline - time.monotonic(), 0.0)

    @property
    def is_running(self) -> bool:
        return not self._ended.is_set()

    def _run(self) -> None:
        recorder = self._recorder
        count = 0
        report_due = time.monotonic() + _REPORT_SECONDS / 2
        while not self._stop.acquire(timeout=seconds_to_next_sample(count)):
            count += 1
            try:
                fetching = recorder.fetching or (False if recorder.times_fetches else None)
                if paused := self._sampler.sample(recorder.thread, recorder.phase, fetching):
                    recorder.note_pause(paused)
                if time.monotonic() > report_due:
                    report_due = time.monotonic() + _REPORT_SECONDS
                    self._report()
                self._client.exchange()
            except Exception as error:
                warn_of_fault(error)
            forget_dummy_thread()
        try:
            self._deliver_the_rest()
        except Exception as error:
            warn_of_fault(error)
        if not self._leaving.exiting:
            self._client.close()

    def _report(self) -> None:
        for task in self.tasks[:]:
            try:
                task()
            except Exception as error:
                self.tasks.remove(task)
                warn_of_fault(error)
        self._recorder.outbox.write_counters()
        self._recorder.outbox.post(self._sampler.report(self._recorder.thread))

    def _deliver_the_rest(self) -> None:
        self._recorder.outbox.ring.open_reserve()
        self._report()
        self._recorder.outbox.post(self._leaving)
        self._client.wake_collector()
        while not self._client.is_settled and time.monotonic() < self._deadline:
            self._client.exchange(0.02)
