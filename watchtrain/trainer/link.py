"""The trainer's end of the socket. Batches are kept until the collector has stored them."""

import contextlib
import ctypes
import json
import math
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from collections import deque

from watchtrain.common.status_page import shared_file
from watchtrain.records import frames
from watchtrain.records.launch import Launch
from watchtrain.records.lifecycle import Dropped
from watchtrain.records.registry import encode
from watchtrain.records.wire import Sync
from watchtrain.trainer import spawning
from watchtrain.trainer.faults import warn_once
from watchtrain.trainer.outbox import Outbox

MAX_BACKLOG_BYTES = 32 * 2**20
_MAX_FAILED_STARTS = 4
_SEND_TIMEOUT = struct.pack("ll", 0, 40_000)
_PR_SET_PTRACER = 0x59616D61
NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)

# A child forked halfway through connecting would keep descriptors that nobody knows to close.
connecting = threading.RLock()


class Link:
    def __init__(self, outbox: Outbox, launch: Launch, runs: str, status_page: int) -> None:
        self.path = spawning.socket_path(launch, runs)
        self.greeting = b""  # sent first on each connection
        self._outbox, self._launch, self._runs, self._status_page = outbox, launch, runs, status_page
        self._socket: socket.socket | None = None
        self._remainder = shared_file()  # the collector reads on in it when the socket ends
        self._backlog: deque[tuple[int, bytes]] = deque()
        self._backlog_bytes = self._numbered = self._dropped_steps = 0
        self._unsent: deque[memoryview] = deque()
        self._overflowed = False  # facts and layouts were dropped, and must be stated again
        self._received = b""
        self._collector = 0  # its process id, once it has answered
        self._failed_starts = 0
        self._retry_at = -math.inf

    @property
    def is_settled(self) -> bool:
        """All is stored, or never will be."""
        return not self._backlog or self._failed_starts >= _MAX_FAILED_STARTS

    def collect(self, last_words: bytes = b"") -> None:
        """Take what the outbox holds. When the backlog is full it is dropped, and its steps are counted."""
        records, rows, steps = self._outbox.drain()
        if self._failed_starts >= _MAX_FAILED_STARTS:
            return
        if self._backlog_bytes > MAX_BACKLOG_BYTES:
            self._dropped_steps += steps
            warn_once("collector", "the collector is not keeping up, so steps are dropped; training goes on")
            rows, self._overflowed = b"", True
            records = self._outbox.standing() if last_words else b""
        elif self._overflowed:
            records, self._overflowed = self._outbox.standing() + records, False
        if self._dropped_steps and (rows or last_words):
            records += encode(Dropped(self._outbox.rank, f"trainer {os.getpid()}", self._dropped_steps))
        if records or rows or last_words:
            self._numbered += 1
            batch = b"".join((records, rows, last_words, encode(Sync(self._numbered))))
            self._backlog.append((self._numbered, batch))
            self._backlog_bytes += len(batch)
            self._unsent.append(memoryview(batch))

    def pump(self, answer_seconds: float = 0.0) -> None:
        """Send and receive what the socket allows within a few hundredths of a second."""
        if self._socket is None:
            self.connect()
        if self._socket is None:
            time.sleep(answer_seconds)
            return
        try:
            with contextlib.suppress(BlockingIOError):
                while self._unsent:
                    sent = self._socket.send(self._unsent[0], NO_SIGPIPE)
                    if sent < len(self._unsent[0]):
                        self._unsent[0] = self._unsent[0][sent:]
                        break
                    self._unsent.popleft()
            self._receive(self._socket, answer_seconds)
        except OSError:
            with contextlib.suppress(OSError):
                self._receive(self._socket, 0.0)  # what it said before it was lost
            self._lose()

    def connect(self) -> None:
        if time.monotonic() < self._retry_at or self._failed_starts >= _MAX_FAILED_STARTS:
            return
        try:
            with connecting:
                self._socket = spawning.connect(self.path, self._launch, self._runs)
            # Blocking, so that one call moves megabytes: each call may cost a long wait for the GIL.
            self._socket.setblocking(True)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _SEND_TIMEOUT)
            descriptors = (
                socket.SOL_SOCKET,
                socket.SCM_RIGHTS,
                struct.pack("2i", self._status_page, self._remainder),
            )
            self._socket.sendmsg([frames.preamble()], [descriptors], NO_SIGPIPE)
        except BlockingIOError:
            self.close()
        except OSError as error:
            self._lose(str(error))
        else:
            self._unsent = deque(memoryview(batch) for _, batch in self._backlog)
            self._unsent.appendleft(memoryview(self.greeting + self._outbox.standing()))

    def wake_collector(self) -> None:
        """A stopped collector would outlive the job. Woken, it stores what it was sent and ends."""
        if self._collector and self._socket:
            with contextlib.suppress(OSError):
                os.kill(self._collector, signal.SIGCONT)

    def hang_up(self) -> None:
        """For good. What a slow collector has not taken is left for it, as the exit cannot wait."""
        with contextlib.suppress(OSError), open(self._remainder, "wb") as file:
            file.writelines(self._unsent)
        self.close()

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._received, self._collector = None, b"", 0

    def _receive(self, connection: socket.socket, seconds: float) -> None:
        if seconds:
            poller = select.poll()
            poller.register(connection, select.POLLIN)
            poller.poll(seconds * 1000)
        try:
            data = connection.recv(2**16, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        if not data:
            raise ConnectionResetError
        answers, self._received = read_answers(self._received + data)
        for answer in answers:
            if not self._collector:
                self._collector = answer.pid
                allow_tracing(answer.pid)
            while self._backlog and self._backlog[0][0] <= answer.number:
                self._backlog_bytes -= len(self._backlog.popleft()[1])
                self._failed_starts = 0

    def _lose(self, reason: str = "it ended at once") -> None:
        """Gives up on collectors that keep ending before they have stored anything."""
        self._failed_starts += 1
        if self._failed_starts >= _MAX_FAILED_STARTS:
            warn_once("unwatched", f"the collector cannot be started ({reason}); training goes on unwatched")
        elif self._collector:
            warn_once("collector", "the collector was lost and is started again; training goes on")
        self._retry_at = time.monotonic() + 0.2 * (self._failed_starts - 1)
        self.close()


def read_answers(data: bytes) -> tuple[list[Sync], bytes]:
    """The collector's whole answers, and the rest."""
    spans, used, _ = frames.split(data)
    return [Sync(*json.loads(data[start : start + size])) for _, start, size in spans], data[used:]


def allow_tracing(collector: int) -> None:
    """Under Yama, let the collector and its py-spy, and nobody else, read this process's stack."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (collector, 0, 0, 0)))
