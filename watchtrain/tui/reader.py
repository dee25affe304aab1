"""Follows one run on a thread of its own, since a file on NFS or a link may hang at any time."""

import queue
import threading
import time
from collections.abc import Callable

from watchtrain.common import formatting
from watchtrain.common.source_files import SourceFiles, shown_line
from watchtrain.model.run import Run
from watchtrain.records.lifecycle import Trainer
from watchtrain.records.stacks import Excerpt, Frame
from watchtrain.runs.feed import Feed, NoRunYet, RunError
from watchtrain.runs.follower import Follower
from watchtrain.runs.sources import list_runs, open_feed

_POLL_SECONDS = 0.05
_QUIET_POLL_SECONDS = 0.1
_QUIET_AFTER_SECONDS = 3.0  # without a step
_ENDED_POLL_SECONDS = 0.5  # a requeued job may yet continue the run
_LOOK_AGAIN_SECONDS = 0.3
_HUNG_SECONDS = 3.0
_SUCCESSOR_SECONDS = 2.0
_SUCCESSOR_SHARE = 0.003  # of the time, where listing the runs is slow
_MAX_NEWS_METRICS = 32
_EXCERPT_LINES = 4  # on each side

# Held to change a run or to read one.
RUNS_LOCK = threading.RLock()


class RunReader:
    """Without a feed, it waits until `reference` names a run."""

    def __init__(self, reference: str | None, feed: Feed | None = None) -> None:
        self.reference = reference
        self.on_news: Callable[[], object] = lambda: None  # called on the reader's thread
        self.waiting: str | None = None  # why there is no run yet
        self.error: str | None = None  # why the run cannot be read any further
        self.loaded = False
        self.seen_running = False
        self.successor: str | None = None  # a live run's name, where the newest was asked for and has ended
        self._first_read = threading.Event()
        self._closed = False
        self._heard = time.monotonic()
        self._list_at = self._heard
        self._excerpts: dict[Frame, Excerpt | None] = {}
        self._last_news: object = None
        self._follower = Follower(feed) if feed else None
        # Not SimpleQueue: on Python 3.10 its get can wait for ever when the timeout is zero or nearly so.
        self._requests: queue.Queue[Callable[[Feed], object] | None] = queue.Queue()
        threading.Thread(target=self._work, name="reader", daemon=True).start()

    @property
    def run(self) -> Run | None:
        """None until the history has been read and holds a trainer."""
        return self._follower.run if self._follower and self.loaded and self._follower.run.lead else None

    @property
    def steps_read(self) -> int:
        return self._follower.run.step if self._follower else 0

    @property
    def hung_seconds(self) -> float:
        """For how long a read has not come back; 0 while that is usual."""
        silence = time.monotonic() - self._heard
        return silence if silence > _HUNG_SECONDS else 0.0

    @property
    def problem(self) -> str | None:
        error = self.error or (self._follower.feed.error if self._follower else None)
        if not error and (silence := self.hung_seconds):
            return f"reading the run has had no answer for {formatting.duration(round(silence))}"
        return error

    def wait_for_first_read(self, seconds: float) -> None:
        self._first_read.wait(seconds)

    def send(self, request: Callable[[Feed], object]) -> None:
        """Have the feed do something between two reads. The request handles its own RunError."""
        self._requests.put(request)

    def excerpt(self, where: Frame) -> Excerpt | None:
        """The lines around a blamed one, once they have been read from this machine's copy of the file."""
        trainer = self.run.lead.trainer if self.run and self.run.lead else None

        def read(trainer: Trainer) -> None:
            self._excerpts[where] = _read_excerpt(where, trainer)
            self.on_news()

        if trainer and where.text and where not in self._excerpts:
            self._excerpts[where] = None
            # On a thread of its own: the code may be on a mount that hangs while the run's does not.
            threading.Thread(target=read, args=(trainer,), name="excerpt", daemon=True).start()
        return self._excerpts.get(where)

    def close(self) -> None:
        self._closed = True
        self._requests.put(None)

    def _work(self) -> None:
        pause = 0.0
        while self._serve_requests(pause):
            self._heard = time.monotonic()
            try:
                pause = _ENDED_POLL_SECONDS if self.error else self._read()
            except NoRunYet as reason:
                self.waiting = str(reason)
                pause = _LOOK_AGAIN_SECONDS
            except RunError as error:
                self.error = str(error)
                self.loaded = True
                self.on_news()
            self._first_read.set()
        if self._follower:
            self._follower.close()

    def _serve_requests(self, pause: float) -> bool:
        """False once the reader is closed."""
        try:
            request = self._requests.get(timeout=pause)
        except queue.Empty:
            return True
        if request and self._follower:
            request(self._follower.feed)
            self.on_news()
        return request is not None

    def _read(self) -> float:
        """Returns how long to pause."""
        follower = self._follower or Follower(open_feed(self.reference))
        self._follower = follower
        self.waiting = None
        revision = follower.run.revision
        for item in follower.feed.read():
            with RUNS_LOCK:
                follower.apply(item)
            self._heard = time.monotonic()
            if self._closed:
                return 0.0
        if follower.run.revision != revision or not self.loaded:
            news = self._last_news
            self._last_news = _news(follower.run)
            self.loaded = True
            if news != self._last_news:
                self.on_news()
        lead = follower.run.lead
        if lead and lead.state != "running":
            self._look_for_successor(follower.run)
            return _ENDED_POLL_SECONDS
        self.seen_running = self.seen_running or bool(lead)
        self.successor = None
        last_step = lead.history.steps.last("time") if lead else None
        stepping = lead and last_step is not None and lead.now - last_step < _QUIET_AFTER_SECONDS
        return _POLL_SECONDS if stepping else _QUIET_POLL_SECONDS

    def _look_for_successor(self, run: Run) -> None:
        started = time.monotonic()
        if self.reference is None and started >= self._list_at:
            live = (
                other.name for other in list_runs()[:1] if other.state == "running" and other.id != run.id
            )
            self.successor = next(live, None)
            self._list_at = started + max(_SUCCESSOR_SECONDS, (time.monotonic() - started) / _SUCCESSOR_SHARE)


def _read_excerpt(where: Frame, trainer: Trainer) -> Excerpt | None:
    lines = SourceFiles(trainer.folder, trainer.code_time or trainer.time).lines(where.file)
    if shown_line(lines, where.line).strip() != where.text:
        return None
    first = max(where.line - _EXCERPT_LINES, 1)
    last = min(where.line + _EXCERPT_LINES, len(lines))
    return Excerpt(first, tuple(shown_line(lines, number) for number in range(first, last + 1)))


def _news(run: Run) -> object:
    """What is worth a frame of its own. Readings of the hardware can wait for the next one that is due."""
    if run.lead is None:
        return ()
    history = run.lead.history
    logged = [len(history.curve(name).values) for name in history.metrics[:_MAX_NEWS_METRICS]]
    return len(history.steps), logged, run.lead.state, len(run.onsets)
