"""One log, whether it is a file or a folder of event files."""

import math
import time

import numpy as np

from watchtrain.model.table import Column
from watchtrain.runs.feed import RunError
from watchtrain.runs.importers.entries import Entries, Unreadable, check_names, joined, merged
from watchtrain.runs.importers.growing import TENSORBOARD, GrowingLog
from watchtrain.runs.importers.search import log_files, log_home

# A judgement: listing folders costs more than reading a file's end, and new files are rare.
_SEARCH_SECONDS = 1.0


class Log:
    """Raises RunError."""

    def __init__(self, path: str) -> None:
        self.home = log_home(path)
        self.files: list[GrowingLog] = []
        self.error: str | None = None
        self._parts: dict[GrowingLog, str] = {}
        self._names: dict[tuple[GrowingLog, str], str] = {}
        self._last_written: dict[str, float] = {}  # by metric name
        self._searched = -math.inf

    def read(self) -> Entries:
        if time.monotonic() - self._searched >= _SEARCH_SECONDS:
            self._search()
        pieces = []
        self.error = None
        for file in self.files:
            try:
                entries = file.read()
            except FileNotFoundError:
                self.error = f"{file.path} is gone"
                continue
            if len(entries.steps):
                pieces.append((file, entries))
        pieces.sort(key=lambda piece: piece[1].times[0])
        named = [self._named(file, entries) for file, entries in pieces]
        try:
            check_names(self._last_written)
        except Unreadable as error:
            raise RunError(f"{self.home} {error}") from None
        return _interleaved(named) if len(named) > 1 else joined(named)

    def _search(self) -> None:
        try:
            found = log_files(self.home)
        except RunError:
            if not self.files:
                raise
            found = []  # another table has appeared beside the one that is being read
        self._searched = time.monotonic()
        known = {file.path for file in self.files}
        for path, part in found:
            if path in known:
                continue
            if not self.files or ("tfevents" in path and self.files[0].kind in (TENSORBOARD, "")):
                self.files.append(GrowingLog(path))
                self._parts[self.files[-1]] = part
            elif self.files[0].kind == "JSON":
                self.files[0].path = path  # a later checkpoint's state

    def _named(self, file: GrowingLog, entries: Entries) -> Entries:
        """Files that follow one another continue a metric. Those of ranks that write at once do not."""
        metrics = {}
        for tag, column in entries.metrics.items():
            if (file, tag) not in self._names:
                base = _with_subfolder(tag, self._parts[file])
                name = base
                number = 1
                while self._last_written.get(name, -math.inf) > entries.times[column.rows[0]]:
                    number += 1
                    name = f"{base} ({number})"
                self._names[file, tag] = name
            metrics[self._names[file, tag]] = column
            self._last_written[self._names[file, tag]] = entries.times[column.rows[-1]]
        return entries._replace(metrics=metrics)


def _with_subfolder(tag: str, subfolder: str) -> str:
    """`add_scalars` names each subfolder after the tag and one of its lines, which is name enough."""
    if not subfolder:
        return tag
    return subfolder if subfolder.startswith(f"{tag}_".replace("/", "_")) else f"{subfolder}/{tag}"


def _interleaved(pieces: list[Entries]) -> Entries:
    """In the order of their times, though each file keeps its own order."""
    entries = joined(pieces)
    order = np.concatenate([np.fmax.accumulate(piece.times) for piece in pieces]).argsort(kind="stable")
    places = order.argsort(kind="stable")
    metrics = {
        name: merged([Column(places[rows], values)]) for name, (rows, values) in entries.metrics.items()
    }
    return Entries(entries.steps[order], entries.times[order], metrics)
