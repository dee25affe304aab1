"""Follows a run's folder: through its collector's socket where that is in reach, else by its files.

Files are opened anew for each look, since only that makes NFS show another host's writes.
"""

import contextlib
import math
import os
import select
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from watchtrain.common import paths
from watchtrain.records.decoder import Decoder
from watchtrain.records.registry import encode
from watchtrain.records.wire import MAX_CHUNK_BYTES, Chunk, Presence, Viewer
from watchtrain.runs import liveness
from watchtrain.runs.feed import RunError
from watchtrain.runs.summary import Summary, announcements, open_without_waiting, read_summary

# As often as a collector writes.
_FILE_POLL_SECONDS = 0.25
# A viewer of a large job opens at most 125 files a second on the file server.
_FILE_POLL_SECONDS_PER_STREAM = 0.008
# Summaries change once a second.
_SURVEY_SECONDS = 1.0
# A collector answers within one turn of its loop, which takes 0.2 s at most.
_FIRST_ANSWER_SECONDS = 0.3
# After its trainers have ended, a collector may still add their exit status.
_LATE_WRITE_SECONDS = 60.0
# A few thousand lines of a job's log.
_OUTPUT_BYTES = 2**18
# NFS shows data that has yet to arrive as zeros. Real data seldom has so many in a row.
_HOLE = bytes(512)
# A writer's pages arrive within moments, so zeros in a file that is quiet for this long are real.
_HOLE_SECONDS = 5.0


@dataclass
class _Cursor:
    offset: int = 0
    modified: float | None = None
    complete: bool = False
    remote: bool = False  # written on another machine
    doubted_until: int = -1  # zeros before this offset have been waited for once


class FolderFeed:
    """`wanted` picks streams by name, and may change its mind."""

    def __init__(self, folder: str, wanted: Callable[[str], bool] = lambda name: True) -> None:
        self.error: str | None = None
        self._folder = os.path.abspath(folder)
        self._wanted = wanted
        self._clock = liveness.FolderClock(os.path.dirname(self._folder))
        self._streams: dict[str, _Cursor] = {}
        self._connections: dict[str, _Connection] = {}  # by stream
        self._surveyed = -math.inf
        self._polled = -math.inf

    def read(self) -> Iterator[Chunk | Presence]:
        now = time.monotonic()
        first = self._surveyed == -math.inf
        presences: list[Presence] = []
        if now - self._surveyed >= _SURVEY_SECONDS:
            self._surveyed = now
            self._polled = -math.inf
            # Before reading, so that whatever a stream said before it was gone is read as well.
            presences = self._survey()
        unfinished = sorted(name for name, stream in self._streams.items() if not stream.complete)
        if now - self._polled >= max(_FILE_POLL_SECONDS, len(unfinished) * _FILE_POLL_SECONDS_PER_STREAM):
            self._polled = now
            for name in filter(self._wanted, unfinished):
                if presences or name not in self._connections:
                    yield from self._read_file(name)
        for name in list(self._connections):
            yield from self._read_socket(name, _FIRST_ANSWER_SECONDS if first else 0.0)
        for presence in presences:
            over = presence.status == "gone" and presence.age_seconds > _LATE_WRITE_SECONDS
            self._streams[presence.stream].complete = over and self._ended(presence.stream)
            yield presence

    def skip(self, offsets: Mapping[str, int]) -> None:
        """Before the first read: leave out what the caller has of each stream."""
        self._streams = {name: _Cursor(offset) for name, offset in offsets.items()}

    def hurry(self) -> None:
        """Make the next read look at every file, however recent the last one was."""
        self._surveyed = min(self._surveyed, time.monotonic() - _SURVEY_SECONDS)

    def request_stacks(self) -> None:
        try:
            os.utime(os.path.join(self._folder, paths.STACK_REQUEST))
        except OSError as error:
            raise RunError(f"cannot ask for stacks: {error}") from None

    def read_output(self, path: str) -> str:
        if not os.path.isfile(path):
            raise RunError(f"{path} is not a file that can be reached from here")
        try:
            with open(path, "rb") as file:
                start = max(os.fstat(file.fileno()).st_size - _OUTPUT_BYTES, 0)
                file.seek(start)
                text = file.read(_OUTPUT_BYTES).decode(errors="replace")
        except OSError as error:
            raise RunError(f"cannot read {path}: {error.strerror}") from None
        return text.partition("\n")[2] or text if start else text

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def _survey(self) -> list[Presence]:
        for name in self._stream_names():
            self._streams.setdefault(name, _Cursor())
        announced = self._connect()
        presences = []
        for name, stream in self._streams.items():
            if self._wanted(name):
                if not stream.complete and (modified := liveness.modified_time(self._path(name))):
                    stream.modified = max(modified, stream.modified or 0)
                summary = announced.get(name) or self._summary(name)
                stream.remote = bool(summary and summary.machine != liveness.this_machine())
                presences.append(liveness.presence(name, summary, stream.modified, self._clock))
        return presences

    def _stream_names(self) -> list[str]:
        try:
            names = [entry.name for entry in os.scandir(self._folder) if _is_stream(entry)]
        except (FileNotFoundError, NotADirectoryError):
            return []  # not written yet, or deleted: a socket may still serve the run
        except OSError as error:
            raise RunError(f"cannot read {self._folder}: {error.strerror}") from None
        return [name.removesuffix(paths.STREAM_SUFFIX) for name in names]

    def _connect(self) -> dict[str, Summary]:
        runs, run_id = os.path.split(self._folder)
        announced = {}
        for path, summary in announcements(runs).items():
            if summary.id == run_id and self._wanted(summary.stream):
                announced[summary.stream] = summary
                self._streams.setdefault(summary.stream, _Cursor())
                if summary.stream not in self._connections:
                    with contextlib.suppress(OSError):
                        self._connections[summary.stream] = _Connection(path)
        return announced

    def _read_socket(self, name: str, wait_seconds: float) -> Iterator[Chunk]:
        connection = self._connections[name]
        for chunk in connection.receive(wait_seconds):
            stream = self._streams.setdefault(chunk.stream, _Cursor())
            if chunk.offset > stream.offset:
                yield from self._read_file(chunk.stream)
            news = chunk.data[max(stream.offset - chunk.offset, 0) :]
            if news:
                stream.offset = chunk.offset + len(chunk.data)
                stream.modified = self._clock.now()
                yield Chunk(chunk.stream, stream.offset - len(news), news)
        if not connection.is_open:
            del self._connections[name]
            self.hurry()

    def _read_file(self, name: str) -> Iterator[Chunk]:
        stream = self._streams[name]
        try:
            with open_without_waiting(self._path(name)) as file:
                end = os.fstat(file.fileno()).st_size
                file.seek(stream.offset)
                while stream.offset < end and (data := file.read(min(end - stream.offset, MAX_CHUNK_BYTES))):
                    if (
                        end - stream.offset < MAX_CHUNK_BYTES
                        and stream.remote
                        and (hole := data.find(_HOLE)) >= 0
                    ):
                        data, end = self._before_hole(stream, data, hole, end)
                    stream.offset += len(data)
                    yield Chunk(name, stream.offset - len(data), data)
        except FileNotFoundError:
            pass
        except OSError as error:
            self.error = f"cannot read {self._path(name)}: {error.strerror}"
        else:
            self.error = None

    def _before_hole(self, stream: _Cursor, data: bytes, hole: int, end: int) -> tuple[bytes, int]:
        """NFS may show a file's new size before its new pages, as zeros: look at those once more, later."""
        if (
            stream.offset + hole <= stream.doubted_until
            or self._clock.now() - (stream.modified or 0) > _HOLE_SECONDS
        ):
            return data, end
        stream.doubted_until = end
        return data[:hole], stream.offset + hole

    def _ended(self, name: str) -> bool:
        stream = self._streams[name]
        return self.error is None and name not in self._connections and stream.offset >= stream.doubted_until

    def _summary(self, name: str) -> Summary | None:
        return read_summary(os.path.join(self._folder, name + paths.SUMMARY_SUFFIX))

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name + paths.STREAM_SUFFIX)


def _is_stream(entry: os.DirEntry[str]) -> bool:
    return entry.name.endswith(paths.STREAM_SUFFIX) and os.path.isfile(entry)


class _Connection:
    """A viewer's connection to a collector on this machine. Raises OSError if none listens there."""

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
