"""The collector's stream. Appending never waits: a thread of its own takes the bytes to the disk."""

import contextlib
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from watchtrain.collector.threads import keep_running
from watchtrain.common import paths
from watchtrain.records import tables
from watchtrain.records.encoder import Encoder
from watchtrain.records.lifecycle import Dropped
from watchtrain.records.registry import Record
from watchtrain.records.rows import Rows
from watchtrain.records.wire import MAX_CHUNK_BYTES, Chunk
from watchtrain.runs.summary import (
    StreamName,
    Summary,
    open_without_waiting,
    overwrite_summary,
    write_summary,
)

# As much as a trainer's ring holds. Beyond it, a disk that fails costs steps and not memory.
MAX_UNWRITTEN_BYTES = 32 * 2**20
# As often as viewers on other hosts look at the file.
_WRITE_SECONDS = 0.25
# Twenty writes' time, so that a file server that is only busy is not reported.
_HUNG_SECONDS = 5.0
# Requests pile up while the disk hangs, and nobody waits for the old ones.
_MAX_FLUSHES = 64


@dataclass
class _File:
    name: str
    size: int = 0  # of the stream
    stored: int = 0
    # Each piece's offset, bytes, and steps by rank.
    unwritten: deque[tuple[int, bytes, Counter[int]]] = field(default_factory=deque)
    deleted: bool = False


class RunWriter:
    def __init__(self, folder: str, attempt: int, node: int) -> None:
        self.folder = folder
        self.streams: list[str] = []
        self.summary: Summary | None = None  # set it to have it written
        self.stack_requested = threading.Event()
        self.began_the_run = False  # true only for the first collector of the first node
        self._attempt = attempt
        self._node = node
        self._written_summary: Summary | None = None
        self._encoder = Encoder()
        self._file = _File("")
        self._dropped: Counter[int] = Counter()
        self._error: str | None = None
        self._busy_since: float | None = None
        self._request_stamp: int | None = None
        self._wake = threading.Event()
        self._flushes: deque[threading.Event] = deque(maxlen=_MAX_FLUSHES)
        keep_running(self._write_forever)

    @property
    def stream(self) -> str:
        return self._file.name

    @property
    def position(self) -> tuple[str, int]:
        return self._file.name, self._file.size

    @property
    def error(self) -> str | None:
        """Why the run is not reaching the disk."""
        since = self._busy_since
        if since and time.monotonic() - since > _HUNG_SECONDS:
            return f"the disk that holds {self.folder} does not answer"
        return self._error

    @property
    def needs_new_file(self) -> bool:
        file = self._file
        return not file.name or file.deleted or file.size - file.stored > MAX_UNWRITTEN_BYTES

    def has_stored(self, position: tuple[str, int]) -> bool:
        """Also true when there is no point in waiting for it."""
        return position[0] != self.stream or self._file.stored >= position[1] or self.error is not None

    def begin_file(self) -> list[Chunk]:
        """Carry on in a new file, which repeats the facts. What is unwritten is dropped, and counted."""
        for _, _, steps in list(self._file.unwritten):
            self._dropped += steps
        stamp = f"{time.time_ns() // 1000:014x}-{os.getpid()}"
        self._file = _File(str(StreamName(self._attempt, self._node, stamp)))
        self.streams.append(self._file.name)
        drops = [Dropped(rank, f"collector {os.getpid()}", steps) for rank, steps in self._dropped.items()]
        return self._add(self._encoder.begin(), Counter()) + self.append(drops)

    def append(self, records: Sequence[Record]) -> list[Chunk]:
        steps: Counter[int] = Counter()
        for item in records:
            if isinstance(item, Rows) and item.table == tables.STEPS:
                steps[item.rank or 0] += item.data.shape[1]
        return self._add(self._encoder.encode(records), steps)

    def unwritten(self) -> list[Chunk]:
        """What a new viewer cannot get from the file; at least one chunk, which says where that ends."""
        pieces = list(self._file.unwritten) or [(self._file.size, b"", Counter())]
        return list(self._chunks(pieces[0][0], b"".join(data for _, data, _ in pieces)))

    def flush(self, seconds: float = 0.0) -> None:
        """Write now, and wait that long at most."""
        self._flushes.append(done := threading.Event())
        self._wake.set()
        done.wait(seconds)

    def _add(self, data: bytes, steps: Counter[int]) -> list[Chunk]:
        if not data:
            return []
        file = self._file
        file.unwritten.append((file.size, data, steps))
        file.size += len(data)
        if file.size - file.stored > MAX_CHUNK_BYTES and not self._error:
            self._wake.set()
        return list(self._chunks(file.size - len(data), data))

    def _chunks(self, offset: int, data: bytes) -> Iterable[Chunk]:
        for start in range(0, len(data) or 1, MAX_CHUNK_BYTES):
            yield Chunk(self.stream, offset + start, data[start : start + MAX_CHUNK_BYTES])

    def _write_forever(self) -> None:
        while True:
            self._wake.wait(_WRITE_SECONDS)
            self._wake.clear()
            flushes = [self._flushes.popleft() for _ in range(len(self._flushes))]
            self._busy_since = time.monotonic()
            try:
                self._write_all(self._file, self.summary)
            finally:
                self._busy_since = None
                for done in flushes:
                    done.set()

    def _write_all(self, file: _File, summary: Summary | None) -> None:
        try:
            self._write(file)
            self._write_summary(file, summary, write_summary)
            self._look_for_request()
        except OSError as error:
            file.deleted = bool(file.stored) and isinstance(error, FileNotFoundError)
            if file.deleted:
                self._error = f"{self.folder} was deleted; recording starts afresh"
            else:
                cause = error.strerror or error
                self._error = f"cannot write to {self.folder}: {cause}; set WATCHTRAIN_DIR to another folder"
            # A summary that still said "running" would make readers take the run for killed.
            with contextlib.suppress(OSError):
                self._write_summary(file, summary, overwrite_summary)
        else:
            self._error = None

    def _write_summary(
        self, file: _File, summary: Summary | None, write: Callable[[str, Summary], None]
    ) -> None:
        if summary and summary is not self._written_summary and summary.stream == file.name and file.stored:
            write(os.path.join(self.folder, file.name + paths.SUMMARY_SUFFIX), summary)
            self._written_summary = summary

    def _write(self, file: _File) -> None:
        pieces = list(file.unwritten)
        if not pieces:
            return
        flags = os.O_WRONLY | os.O_NOFOLLOW
        if not file.stored:
            paths.make_private_folder(self.folder)
            flags |= os.O_CREAT
            os.close(os.open(os.path.join(self.folder, paths.STACK_REQUEST), flags, 0o600))
            if self._node == 0 and not self._has_stream_of_first_node():
                self.began_the_run = True
            self._look_for_request()
        # Opened anew each time: closing is what makes NFS show the bytes to other hosts. Written at
        # their offset, so that a write that failed halfway can simply be done again.
        with open(
            os.open(os.path.join(self.folder, file.name + paths.STREAM_SUFFIX), flags, 0o600), "wb"
        ) as out:
            out.seek(file.stored)
            out.writelines(data for _, data, _ in pieces)
        for _ in pieces:
            file.stored += len(file.unwritten.popleft()[1])

    def _has_stream_of_first_node(self) -> bool:
        names = [name for name in os.listdir(self.folder) if name.endswith(paths.STREAM_SUFFIX)]
        return any(StreamName.parse(name).node == 0 for name in names)

    def _look_for_request(self) -> None:
        with (
            contextlib.suppress(OSError),
            open_without_waiting(os.path.join(self.folder, paths.STACK_REQUEST)) as file,
        ):
            stamp = os.fstat(file.fileno()).st_mtime_ns
            if self._request_stamp not in (None, stamp):
                self.stack_requested.set()
            self._request_stamp = stamp
