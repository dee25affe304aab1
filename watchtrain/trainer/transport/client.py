"""The trainer's end of the socket. It hands the ring to a collector, and says how far to read it.

Entries stay in the ring until they are stored, so a collector that is killed loses none of them.
"""

import contextlib
import json
import math
import os
import select
import signal
import socket
import struct
import threading
import time

from watchtrain.common.status_page import shared_file
from watchtrain.records import framing
from watchtrain.records.launch import Launch
from watchtrain.records.registry import encode
from watchtrain.records.wire import REFUSAL_CHANNEL, Options, Refusal, Sync
from watchtrain.trainer.faults import warn_once
from watchtrain.trainer.transport import spawning
from watchtrain.trainer.transport.outbox import Outbox

_MAX_FAILED_STARTS = 4
_RETRY_SECONDS = 0.2
NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)

# A child forked halfway through connecting would keep descriptors that nobody knows to close.
connecting = threading.RLock()


class CollectorClient:
    def __init__(self, outbox: Outbox, launch: Launch, runs: str, status_page: int) -> None:
        self.path = spawning.socket_path(launch, runs)
        self.options = Options()  # each new collector is told them
        self._outbox = outbox
        self._ring = outbox.ring
        self._launch = launch
        self._runs = runs
        self._status_page = status_page
        self._socket: socket.socket | None = None
        self._announced = 0  # the position that this collector has been told
        self._received = b""
        self._collector = 0  # its process id, once it has answered
        self._pythons = spawning.pythons()  # the first is the one to start a collector with
        self._refusal: Refusal | None = None
        self._is_handed_over = False
        self._failed_starts = 0
        self._retry_at = -math.inf

    @property
    def is_settled(self) -> bool:
        """All is stored, or never will be."""
        return not self._ring.is_open or self._ring.released >= self._ring.position

    def exchange(self, answer_seconds: float = 0.0) -> None:
        """Tell the collector of new entries, and wait that long at most to hear what it has stored."""
        if self._socket is None:
            self.connect()
        if self._socket is None:
            time.sleep(answer_seconds)
            return
        try:
            position = self._ring.position
            if position > self._announced:
                # A message this small is sent whole or not at all.
                with contextlib.suppress(BlockingIOError):
                    self._socket.send(encode(Sync(position)), NO_SIGPIPE)
                    self._announced = position
            self._receive(self._socket, answer_seconds)
        except OSError:
            with contextlib.suppress(OSError):
                self._receive(self._socket, 0.0)  # what it said before it was lost
            self._lose()

    def connect(self) -> None:
        if time.monotonic() < self._retry_at or not self._ring.is_open:
            return
        try:
            with connecting, open(shared_file(), "wb") as greeting:
                self._socket = spawning.connect(self.path, self._launch, self._runs, self._pythons[0])
                greeting.write(encode(self.options) + self._outbox.greeting())
                greeting.flush()
                descriptors = struct.pack("3i", self._status_page, self._ring.descriptor, greeting.fileno())
                rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)
                self._socket.sendmsg([framing.preamble()], [rights], NO_SIGPIPE)
        except BlockingIOError:
            self.close()
        except OSError as error:
            self._lose(str(error))

    def wake_collector(self) -> None:
        """A stopped collector would outlive the job. Woken, it stores what is in the ring and ends."""
        if self._collector and self._socket:
            with contextlib.suppress(OSError):
                os.kill(self._collector, signal.SIGCONT)

    def hand_over(self) -> socket.socket | None:
        """The process is ending. Gives up the socket, which the collector closes once it has stored how."""
        self._is_handed_over = True
        self.wake_collector()
        return self._socket

    def await_release(self, seconds: float) -> None:
        """For a process that is about to end without exit handlers."""
        if connection := self.hand_over():
            with contextlib.suppress(OSError):
                connection.send(encode(Sync(self._ring.position)), NO_SIGPIPE)
            poller = select.poll()
            poller.register(connection, select.POLLHUP)
            poller.poll(seconds * 1000)

    def close(self) -> None:
        """The collector then reads the ring to its end."""
        if self._socket:
            self._socket.close()
        self._socket = None
        self._announced = 0
        self._received = b""
        self._collector = 0

    def _receive(self, connection: socket.socket, seconds: float) -> None:
        if seconds:
            poller = select.poll()
            poller.register(connection, select.POLLIN)
            poller.poll(seconds * 1000)
        try:
            data = connection.recv(2**16)
        except BlockingIOError:
            return
        if not data:
            raise ConnectionResetError
        data = self._received + data
        spans, used, _ = framing.split(data)
        self._received = data[used:]
        for channel, start, size in spans:
            fields = json.loads(data[start : start + size])
            if channel == REFUSAL_CHANNEL:
                self._refusal = Refusal(*fields)
                return
            answer = Sync(*fields)
            self._collector = answer.pid
            if answer.position > self._ring.released:
                self._ring.release(answer.position)
                self._failed_starts = 0

    def _lose(self, reason: str = "") -> None:
        """Tries each Python in turn, and gives up on collectors that end before they have stored anything."""
        if self._is_handed_over:
            return
        self._failed_starts += 1
        python = self._pythons[0]
        if self._refusal:
            self._pythons.remove(python)
            reason = f"{self._refusal.reason}; install watchtrain for that Python"
        elif not self._collector:
            self._pythons = [*self._pythons[1:], python]
        if not self._pythons or self._failed_starts >= _MAX_FAILED_STARTS:
            self._give_up(reason or f"{python.executable} ended at once")
        elif self._collector:
            warn_once("collector", "the collector was lost and is started again; training goes on")
        self._refusal = None
        self._retry_at = time.monotonic() + _RETRY_SECONDS * (self._failed_starts - 1)
        self.close()

    def _give_up(self, reason: str) -> None:
        self._ring.close()
        # A node's ranks share one collector, so one of them speaks for all.
        local_rank = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or self._launch.rank
        if str(local_rank) == "0":
            warn_once("unwatched", f"the collector cannot be started ({reason}); training goes on unwatched")
