"""Reads the run's other streams: this node's earlier ones and, for the collector that leads, all.

The lowest node that is alive is the leader. It runs the rules that need every rank.
"""

import contextlib
import math
import os
import queue
import threading
import time
from collections.abc import Iterator

from watchtrain.collector.run_writer import RunWriter
from watchtrain.collector.threads import keep_running
from watchtrain.common import paths
from watchtrain.records.launch import Launch
from watchtrain.records.wire import Chunk, Presence
from watchtrain.runs import liveness
from watchtrain.runs.feed import RunError
from watchtrain.runs.folder import FolderFeed
from watchtrain.runs.summary import StreamName, read_summary

# The rules run once a second, so fresher data would go unused.
_POLL_SECONDS = 1.0
# Every node lists the shared folder for this, and a dead leader takes 30 s to show anyway.
_ELECTION_SECONDS = 5.0
# A read that takes ten polls' time means that the file system has hung.
_OUTAGE_SECONDS = 10.0
# Reading waits for the loop beyond these, so that a long history takes about 75 MB at most on its way in.
_MAX_WAITING = 1024
_MAX_LARGE_WAITING = 4
_LARGE_BYTES = 2**16


class PeerNodes:
    def __init__(self, writer: RunWriter, launch: Launch) -> None:
        self.leads = launch.node == 0 or not launch.launch_key
        self.history_read = threading.Event()
        self._writer = writer
        self._launch = launch
        self._has_led = self.leads  # it then keeps reading, or the others would look stalled
        self._arrived: queue.Queue[Chunk | Presence] = queue.Queue(_MAX_WAITING)
        self._room = threading.Semaphore(_MAX_LARGE_WAITING)
        self._hurries: queue.Queue[threading.Event] = queue.Queue()
        self._outage = -math.inf  # when the file system last failed this collector
        self._feed = FolderFeed(writer.folder, self._is_wanted)
        keep_running(self._read_forever)

    def take(self) -> Iterator[Chunk | Presence]:
        for _ in range(self._arrived.qsize()):
            item = self._arrived.get_nowait()
            if _is_large(item):
                self._room.release()
            yield item

    def hurry(self, seconds: float) -> None:
        """Have the other nodes' latest records read now, and wait that long at most."""
        if self._launch.launch_key:
            self._hurries.put(done := threading.Event())
            done.wait(seconds)

    def _read_forever(self) -> None:
        self._read()
        self.history_read.set()
        elected = time.monotonic()
        while self._launch.launch_key:
            hurry = None
            with contextlib.suppress(queue.Empty):
                hurry = self._hurries.get(timeout=_POLL_SECONDS)
                self._feed.hurry()
            if self._launch.node and (hurry or time.monotonic() - elected > _ELECTION_SECONDS):
                elected = time.monotonic()
                with contextlib.suppress(OSError):
                    # At the end of a job, lower nodes count even if they have ended.
                    # Otherwise every node would take the lead, and read the whole run.
                    self.leads = not self._has_lower_node(alive=self.leads or not hurry)
                self._has_led |= self.leads
            if self._has_led:
                self._read()
            if hurry:
                hurry.set()

    def _read(self) -> None:
        began = time.monotonic()
        with contextlib.suppress(RunError, OSError):
            for item in self._feed.read():
                if self._writer.error or time.monotonic() - began > _OUTAGE_SECONDS:
                    self._outage = time.monotonic()
                if isinstance(item, Presence) and item.status == "silent" and self._was_cut_off():
                    continue
                if _is_large(item):
                    self._room.acquire()
                self._arrived.put(item)

    def _was_cut_off(self) -> bool:
        """After an outage of the file system, other nodes are silent because they could not write."""
        return time.monotonic() - self._outage < liveness.SILENCE_SECONDS

    def _is_wanted(self, stream: str) -> bool:
        name = StreamName.parse(stream)
        return stream not in self._writer.streams and (self._has_led or name.node == self._launch.node)

    def _has_lower_node(self, *, alive: bool) -> bool:
        folder = self._writer.folder
        clock = liveness.FolderClock(os.path.dirname(folder))
        for file in sorted(os.listdir(folder)):
            name = file.removesuffix(paths.STREAM_SUFFIX)
            stream = StreamName.parse(name)
            if name != file and stream.attempt == self._launch.attempt and stream.node < self._launch.node:
                summary = read_summary(os.path.join(folder, name + paths.SUMMARY_SUFFIX))
                modified = liveness.modified_time(os.path.join(folder, file))
                if not alive or liveness.presence(name, summary, modified, clock).status == "alive":
                    return True
        return False


def _is_large(item: Chunk | Presence) -> bool:
    return isinstance(item, Chunk) and len(item.data) > _LARGE_BYTES
