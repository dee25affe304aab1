"""The collector's socket: trainers and their workers write to it, and viewers read from it."""

import contextlib
import os
import selectors
import socket
from collections.abc import Iterator

from watchtrain.collector.ring_reader import RingReader
from watchtrain.records import tables
from watchtrain.records.decoder import Decoder
from watchtrain.records.framing import FormatError
from watchtrain.records.lifecycle import Dropped, Ending, Trainer
from watchtrain.records.registry import Record
from watchtrain.records.rows import Rows
from watchtrain.records.wire import Sync

# A viewer that falls this far behind is cut off. It catches up from the file when it wakes.
_MAX_UNSENT_BYTES = 48 * 2**20
_MAX_UNSENT_PIECES = 10_000
# So that one busy client cannot keep the loop from the others.
_MAX_BYTES_PER_TURN = 2**21
# A little more than Linux's default socket buffer, so one read empties it.
_READ_BYTES = 2**18
# A trainer passes its status page, its ring and its greeting.
_MAX_DESCRIPTORS = 3


class Client:
    def __init__(self, connection: socket.socket) -> None:
        self.status_page: int | None = None  # the descriptor that a trainer passed
        self._socket = connection
        self._is_connected = True
        self._decoder = Decoder()
        self._ring: RingReader | None = None
        self._trainer: Trainer | None = None
        self._unsent: list[memoryview] = []
        self._unsent_bytes = 0

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def is_open(self) -> bool:
        """More records may come."""
        return self._is_connected or self.has_unread

    @property
    def is_behind(self) -> bool:
        return bool(self._unsent)

    @property
    def has_unread(self) -> bool:
        return self._ring is not None and self._ring.has_unread

    def receive(self) -> list[Record]:
        """A trainer's records come from its ring, and end with a `Sync` that says how far they reach."""
        try:
            records = self._decoder.feed(self._read_socket())
        except FormatError:
            self._is_connected = False
            self._ring = None
            return []
        return records if self._ring is None else self._read_ring(self._ring, records)

    def read_the_rest(self) -> None:
        """The trainer has ended, though its process or a child may still hold the socket open."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)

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
            if self._unsent_bytes > _MAX_UNSENT_BYTES or len(self._unsent) > _MAX_UNSENT_PIECES:
                self._unsent.clear()
                self._socket.shutdown(socket.SHUT_RDWR)
        except OSError:
            self._unsent.clear()

    def close(self) -> None:
        """A trainer's socket stays open until `release`, since its exit waits for that."""
        if self._ring:
            self._ring.close()
        else:
            self.release()

    def release(self) -> None:
        self._socket.close()

    def _read_socket(self) -> bytes:
        data = b""
        while self._is_connected and len(data) < _MAX_BYTES_PER_TURN:
            try:
                piece, descriptors, _, _ = socket.recv_fds(self._socket, _READ_BYTES, _MAX_DESCRIPTORS)
            except BlockingIOError:
                break
            except OSError:
                piece = b""
                descriptors = []
            self._is_connected = bool(piece)
            data += self._take_over(*descriptors) + piece if descriptors else piece
        return data

    def _take_over(self, status_page: int, ring: int, greeting: int) -> bytes:
        """Returns the greeting, which comes as a file because it may not fit into the socket."""
        self.status_page = status_page
        self._ring = RingReader(ring)
        with open(greeting, "rb") as file:
            file.seek(0)
            return file.read()

    def _read_ring(self, ring: RingReader, announced: list[Record]) -> list[Record]:
        records: list[Record] = []
        for item in announced:
            if isinstance(item, Sync):
                ring.end = item.position
            else:
                records.append(item)
            if isinstance(item, Trainer):
                self._trainer = item
        if not self._is_connected:
            ring.note_writer_gone()
        if ring.has_unread:
            records += sorted(self._decoder.feed(ring.read()), key=_sort_key)
            if self._trainer and (steps := ring.dropped_steps):
                records.append(Dropped(self._trainer.rank, f"trainer {self._trainer.pid}", steps))
            records.append(Sync(ring.position))
        return records


def _sort_key(item: Record) -> int:
    """No value may come before its step. The ending goes last, so a stream that holds it is whole."""
    if isinstance(item, Rows):
        return 1 if item.table == tables.STEPS else 2
    return 3 if isinstance(item, Ending) else 0


class SocketServer:
    def __init__(self, listener: socket.socket, path: str) -> None:
        self.clients: set[Client] = set()
        self._listener = listener
        self._path = path
        self.is_listening = True
        self._selector = selectors.DefaultSelector()
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)

    def poll(self, seconds: float) -> Iterator[tuple[Client, list[Record]]]:
        """What has arrived, after waiting that long at most. A client that has hung up comes a last time."""
        for client in self.clients:
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if client.is_behind else 0)
            if self._selector.get_key(client).events != events:
                self._selector.modify(client, events)
        readable = [client for client in self.clients if client.has_unread]
        for key, events in self._selector.select(0 if readable else seconds):
            if not isinstance(key.fileobj, Client):
                self._accept()
                continue
            if events & selectors.EVENT_WRITE:
                key.fileobj.send()
            if events & selectors.EVENT_READ and key.fileobj not in readable:
                readable.append(key.fileobj)
        for client in readable:
            yield client, client.receive()
            if not client.is_open:
                self._selector.unregister(client)
                self.clients.discard(client)
                client.close()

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
                client = Client(connection)
                self.clients.add(client)
                self._selector.register(client, selectors.EVENT_READ)
