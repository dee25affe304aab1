"""When to search: often enough to name a leak within seconds, and for only a sliver of the time."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from watchtrain.records.observations import Leak
from watchtrain.trainer import graphs, sampler
from watchtrain.trainer.recorder import Recorder

if TYPE_CHECKING:
    from watchtrain.trainer.leaks.growth import Growth

_MIN_PAUSE_SECONDS = 0.4
_MAX_PAUSE_SECONDS = 10.0
_PAUSE_SHARE_OF_AGE = 0.05
_PAUSE_TIMES_COST = 800
_MAX_USUAL_COST_SECONDS = 0.005  # beyond it, the look has read source files, which happens once
_MIN_STEPS_BETWEEN = 3


def _pause_seconds(age_seconds: float, cost_seconds: float) -> float:
    cost_seconds = min(cost_seconds, _MAX_USUAL_COST_SECONDS)
    usual = max(age_seconds * _PAUSE_SHARE_OF_AGE, cost_seconds * _PAUSE_TIMES_COST, _MIN_PAUSE_SECONDS)
    return min(usual, _MAX_PAUSE_SECONDS)


def _new_growth(rank: int, *, worker: bool) -> "Growth":
    from watchtrain.trainer.leaks.growth import Growth  # kept out of `start`, which must be quick

    return Growth(rank, worker=worker)


class LeakSearch:
    """In the trainer, on the training thread, where no variable changes under it."""

    def __init__(self, recorder: Recorder) -> None:
        # Each gives a model or None. A framework's loop has no frame of the user's that names it.
        self.models: list[Callable[[], Any]] = []
        self._recorder = recorder
        self._growth: Growth | None = None
        self._began = self._due = 0.0
        self._step = self._noted_step = self._noted_epoch = self._nodes = self._most_nodes = 0

    def note_update(self) -> None:
        """From the hooks. It tells the largest step's size, where otherwise only the mean is known."""
        nodes, step = graphs.nodes_built(), self._recorder.number
        if self._noted_epoch == self._recorder.epochs:  # what an epoch's end builds is no part of a step
            self._most_nodes = max(self._most_nodes, (nodes - self._nodes) // max(step - self._noted_step, 1))
        self._nodes, self._noted_step, self._noted_epoch = nodes, step, self._recorder.epochs

    def chore(self, now: float) -> None:
        recorder = self._recorder
        if now < self._due or abs(recorder.number - self._step) < _MIN_STEPS_BETWEEN or recorder.evaluating:
            return
        if self._growth is None:
            self._growth, self._began = _new_growth(recorder.outbox.rank, worker=False), now
        began, self._step = time.thread_time(), recorder.number
        models = [model for get in self.models if (model := get()) is not None]
        most, self._most_nodes = self._most_nodes, 0
        for leak in self._growth.look(sys._getframe(), models, recorder.number, recorder.epochs, most):
            recorder.outbox.post(leak)
        self._due = now + _pause_seconds(now - self._began, time.thread_time() - began)


class WorkerLeakSearch:
    """In a loader's worker, from its sampling thread."""

    def __init__(self, rank: int, thread: int) -> None:
        self._rank, self._thread = rank, thread
        self._growth: Growth | None = None
        self._began = self._due = time.monotonic()

    def look(self) -> list[Leak]:
        now = time.monotonic()
        worker = getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None)
        if worker is None or now < self._due:
            return []
        self._growth = self._growth or _new_growth(self._rank, worker=True)
        began = time.thread_time()
        try:
            return self._growth.look(sampler.top_frame(self._thread), [worker.dataset], now, 0)
        except RuntimeError:  # the worker has changed a container meanwhile
            return []
        finally:
            self._due = now + _pause_seconds(now - self._began, time.thread_time() - began)
