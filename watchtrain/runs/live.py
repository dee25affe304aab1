"""A viewer's connection to a collector on this machine."""

import contextlib
import select
import socket

from watchtrain.records.decoder import Decoder
from watchtrain.records.registry import encode
from watchtrain.records.wire import Chunk, Viewer


class Connection:
    """Raises OSError if no collector listens there."""

    def __init__(self, path: str) -> None:
        self.is_open = True
        self._decoder = Decoder()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        try:
            self._socket.connect(path)
            self._socket.send(encode(Viewer()))
        except OSError:
            self.close()
            raise

    def receive(self, wait_seconds: float = 0.0) -> list[Chunk]:
        chunks: list[Chunk] = []
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        while self.is_open and poller.poll(wait_seconds * 1000) and len(chunks) < 256:
            data = b""
            with contextlib.suppress(OSError):
                data = self._socket.recv(2**20)
            chunks += [item for item in self._decoder.feed(data) if isinstance(item, Chunk)]
            if not data:
                self.close()
            if chunks:
                wait_seconds = 0.0
        return chunks

    def close(self) -> None:
        self.is_open = False
        self._socket.close()
