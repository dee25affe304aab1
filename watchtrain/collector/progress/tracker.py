"""Takes the snapshots out of a trainer's records, and posts what follows from them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent import futures

from watchtrain.collector.progress.estimator import Estimator
from watchtrain.collector.progress.nest import SourceFile
from watchtrain.collector.threads import in_background
from watchtrain.records.lifecycle import Plan
from watchtrain.records.progress import LoopSnapshot
from watchtrain.records.registry import Record
from watchtrain.rules.variable_use import parse

# They pile up only while a source file's mount hangs.
_MAX_WAITING = 256


class LengthTracker:
    """Reading and parsing happen beside the main loop, on one thread at a time."""

    def __init__(self, lines_of: Callable[[str], tuple[str, ...]], post: Callable[[Record], None]) -> None:
        """`lines_of` gives a file's lines, and may block."""
        self._lines_of = lines_of
        self._post = post
        self._files: dict[str, SourceFile] = {}
        self._estimator = Estimator(self._source_of)
        self._waiting: deque[LoopSnapshot] = deque(maxlen=_MAX_WAITING)
        self._is_planned = False  # the script or a framework has given the total
        self._lock = threading.Lock()
        self._is_working = False  # it stays set after a fault, which is then reported only once
        self._work: list[futures.Future[None]] = []

    def note(self, records: Iterable[Record]) -> None:
        snapshots = []
        for item in records:
            if isinstance(item, Plan) and item.rank == 0:
                self._is_planned = item.total_steps is not None
            elif isinstance(item, LoopSnapshot) and not self._is_planned:
                snapshots.append(item)
        with self._lock:
            self._waiting += snapshots
            if snapshots and not self._is_working:
                self._is_working = True
                self._work = [in_background(self._catch_up)]

    def wait(self, seconds: float) -> None:
        """For the last look of the rules."""
        futures.wait(self._work, seconds)

    def _catch_up(self) -> None:
        while snapshots := self._take_waiting():
            for snapshot in snapshots:
                self._estimator.add(snapshot)
            self._post(self._estimator.estimate())

    def _take_waiting(self) -> list[LoopSnapshot]:
        with self._lock:
            snapshots = list(self._waiting)
            self._waiting.clear()
            self._is_working = bool(snapshots)
        return snapshots

    def _source_of(self, file: str) -> SourceFile | None:
        if file not in self._files and (lines := self._lines_of(file)) and (tree := parse(lines)):
            self._files[file] = SourceFile(tree)
        return self._files.get(file)
