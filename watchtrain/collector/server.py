"""The collector's socket: trainers and their workers write to it, and viewers read from it."""

import contextlib
import os
import selectors
import socket
from collections.abc import Iterator

from watchtrain.records.decoder import Decoder
from watchtrain.records.frames import FormatError
from watchtrain.records.registry import Record

# A viewer that falls this far behind is cut off. It catches up from the file when it wakes.
_MAX_UNSENT_BYTES = 48 * 2**20
_MAX_BYTES_A_TURN = 2**21
_READ_BYTES = 2**18


class Peer:
    def __init__(self, connection: socket.socket) -> None:
        self.is_open = True
        self.status_page: int | None = None  # the descriptor that a trainer passed
        self._remainder: int | None = None  # a file with what it had not sent when it hung up
        self._remainder_offset = 0
        self._socket = connection
        self._decoder = Decoder()
        self._unsent: list[memoryview] = []
        self._unsent_bytes = 0

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def is_behind(self) -> bool:
        return bool(self._unsent)

    @property
    def has_remainder(self) -> bool:
        return self.is_open and self._remainder is not None and os.fstat(self._remainder).st_size > 0

    def receive(self) -> list[Record]:
        pieces, size = [], 0
        with contextlib.suppress(BlockingIOError):
            while self.is_open and size < _MAX_BYTES_A_TURN:
                data = self._read_socket() or self._read_remainder()
                pieces.append(data)
                size += len(data)
                self.is_open = bool(data)
        try:
            return self._decoder.feed(b"".join(pieces))
        except FormatError:
            self.is_open = False
            return []

    def send(self, data: bytes = b"") -> None:
        """Never waits. Viewers share the bytes that they have yet to take."""
        if data:
            self._unsent.append(memoryview(data))
            self._unsent_bytes += len(data)
        try:
            while self._unsent:
                sent = self._socket.send(self._unsent[0])
                self._unsent_bytes -= sent
                self._unsent[:1] = [self._unsent[0][sent:]] if sent < len(self._unsent[0]) else []
        except BlockingIOError:
            if self._unsent_bytes > _MAX_UNSENT_BYTES or len(self._unsent) > 10_000:
                self._unsent.clear()
                self._socket.shutdown(socket.SHUT_RDWR)
        except OSError:
            self._unsent.clear()

    def close(self) -> None:
        self.is_open = False
        self._socket.close()

    def _read_socket(self) -> bytes:
        """Nothing once it has ended. Raises BlockingIOError."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self._socket, _READ_BYTES, 2)
        except BlockingIOError:
            raise
        except OSError:
            return b""
        if len(descriptors) == 2:
            self.status_page, self._remainder = descriptors
        return data

    def _read_remainder(self) -> bytes:
        if self._remainder is None:
            return b""
        data = os.pread(self._remainder, _READ_BYTES, self._remainder_offset)
        self._remainder_offset += len(data)
        return data


class Server:
    def __init__(self, listener: socket.socket, path: str) -> None:
        self.peers: set[Peer] = set()
        self._listener, self._path = listener, path
        self.is_listening = True
        self._selector = selectors.DefaultSelector()
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)

    def poll(self, seconds: float) -> Iterator[tuple[Peer, list[Record]]]:
        """What has arrived, after waiting that long at most. A peer that has hung up comes a last time."""
        for peer in self.peers:
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if peer.is_behind else 0)
            if self._selector.get_key(peer).events != events:
                self._selector.modify(peer, events)
        for key, events in self._selector.select(seconds):
            if not isinstance(key.fileobj, Peer):
                self._accept()
                continue
            peer = key.fileobj
            if events & selectors.EVENT_WRITE:
                peer.send()
            if events & selectors.EVENT_READ:
                yield peer, peer.receive()
                if not peer.is_open:
                    self._selector.unregister(peer)
                    self.peers.discard(peer)
                    peer.close()

    def stop_listening(self) -> None:
        if self.is_listening:
            self.is_listening = False
            with contextlib.suppress(OSError):
                os.unlink(self._path)
            self._selector.unregister(self._listener)
            self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.setblocking(False)
                peer = Peer(connection)
                self.peers.add(peer)
                self._selector.register(peer, selectors.EVENT_READ)
