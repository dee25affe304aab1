"""Reads the run's other streams: this node's earlier ones and, for the collector that leads, all.

The lowest node that is alive leads, and judges the rules that need every rank.
"""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Iterator

from watchtrain import places
from watchtrain.collector.journal import Journal
from watchtrain.collector.threads import in_background
from watchtrain.records.launch import Launch
from watchtrain.records.wire import Chunk, Presence
from watchtrain.runs import liveness
from watchtrain.runs.errors import RunError
from watchtrain.runs.folder import FolderFeed
from watchtrain.runs.summary import StreamName, read_summary

_POLL_SECONDS = 1.0
_ELECTION_SECONDS = 5.0


class Siblings:
    def __init__(self, journal: Journal, launch: Launch) -> None:
        self.leads = launch.node == 0
        self.history_read = threading.Event()
        self._journal, self._launch = journal, launch
        self._arrived: queue.Queue[Chunk | Presence] = queue.Queue(1024)
        self._room = threading.Semaphore(4)  # for large chunks
        in_background(self._read_forever)

    def take(self) -> Iterator[Chunk | Presence]:
        for _ in range(self._arrived.qsize()):
            item = self._arrived.get_nowait()
            if _is_large(item):
                self._room.release()
            yield item

    def _read_forever(self) -> None:
        feed = FolderFeed(self._journal.folder, self._is_wanted)
        elected = time.monotonic()
        while True:
            with contextlib.suppress(RunError, OSError):
                if self._launch.node and time.monotonic() - elected > _ELECTION_SECONDS:
                    elected = time.monotonic()
                    self.leads = not self._lower_node_lives()
                for item in feed.read():
                    if _is_large(item):
                        self._room.acquire()
                    self._arrived.put(item)
            self.history_read.set()
            if self._launch.world_size == 1:
                return
            time.sleep(_POLL_SECONDS)

    def _is_wanted(self, stream: str) -> bool:
        return stream not in self._journal.streams and (
            self.leads or StreamName.parse(stream).node == self._launch.node
        )

    def _lower_node_lives(self) -> bool:
        folder = self._journal.folder
        clock = liveness.FolderClock(folder)
        for file in sorted(os.listdir(folder)):
            name = file.removesuffix(places.STREAM_SUFFIX)
            stream = StreamName.parse(name)
            if name != file and stream.attempt == self._launch.attempt and stream.node < self._launch.node:
                summary = read_summary(os.path.join(folder, name + places.SUMMARY_SUFFIX))
                modified = liveness.modified_time(os.path.join(folder, file))
                if liveness.presence(name, summary, modified, clock).status == "alive":
                    return True
        return False


def _is_large(item: Chunk | Presence) -> bool:
    return isinstance(item, Chunk) and len(item.data) > 2**16
