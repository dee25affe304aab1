"""The far end: serves runs over the standard input and output that ssh gives it."""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO, TypeVar

from watchtrain.common.formatting import printable
from watchtrain.records.wire import Chunk
from watchtrain.runs.catalog import find_run, local_runs
from watchtrain.runs.feed import Feed, NoRunYet, RunError
from watchtrain.runs.ssh import protocol

# Adds no delay that a person would notice to that of the link.
_POLL_SECONDS = 0.04
# A slow link must get a message through before it is taken for dead.
_PIECE_BYTES = 2**18

_FeedRequest = protocol.AskStacks | protocol.AskOutput | protocol.Close
_Request = TypeVar("_Request", protocol.Beat, protocol.AskRuns, protocol.Open)


class FeedServer:
    """Each conversation has a thread, as any of them may hang on a file system."""

    def __init__(self, source: IO[bytes], out: IO[bytes], open_feed: Callable[[str], Feed]) -> None:
        self._open_feed = open_feed
        self._source = source
        self._out = out
        self._sending = threading.Lock()
        self._feed_requests: dict[int, queue.Queue[_FeedRequest]] = {}  # by feed

    def serve(self) -> None:
        """Until the near end hangs up."""
        self._out.write(b"\n" + protocol.GREETING + protocol.VERSION + b"\n")
        self._out.flush()
        self._start(protocol.Beat(0), self._beat)
        while message := protocol.receive(self._source):
            if isinstance(message, protocol.Open):
                self._feed_requests[message.number] = queue.Queue()
                self._start(message, self._follow)
            elif isinstance(message, protocol.AskRuns):
                self._start(message, self._list)
            elif isinstance(message, _FeedRequest):
                feed = message.number if isinstance(message, protocol.Close) else message.feed
                if requests := self._feed_requests.get(feed):
                    requests.put(message)
                else:
                    self._send(protocol.Failed(message.number, "that run is not open"))

    def _start(self, request: _Request, work: Callable[[_Request], None]) -> None:
        def run() -> None:
            with contextlib.suppress(OSError), self._reporting(request.number):
                work(request)
            self._feed_requests.pop(request.number, None)

        threading.Thread(target=run, daemon=True).start()

    @contextlib.contextmanager
    def _reporting(self, number: int) -> Iterator[None]:
        """The near end must hear of any failure, or it would wait for ever."""
        try:
            yield
        except Exception as error:
            reason = str(error) if isinstance(error, RunError) else repr(error)
            self._send(protocol.Failed(number, printable(reason), isinstance(error, NoRunYet)))

    def _send(self, message: protocol.Message) -> None:
        with self._sending:
            protocol.send(self._out, message)

    def _beat(self, beat: protocol.Beat) -> None:
        while True:
            time.sleep(protocol.HEARTBEAT_SECONDS)
            self._send(beat)

    def _list(self, request: protocol.AskRuns) -> None:
        self._send(protocol.Answer(request.number, runs=local_runs(everywhere=True)))

    def _follow(self, request: protocol.Open) -> None:
        from watchtrain.runs.folder import FolderFeed

        number = request.number
        reference = os.fsdecode(request.reference)
        folder = _folder_of(reference)
        reference = folder or reference
        with contextlib.closing(FolderFeed(folder) if folder else self._open_feed(reference)) as feed:
            if isinstance(feed, FolderFeed):
                feed.skip(request.offsets)
            self._send(protocol.Opened(number, os.fsencode(reference), isinstance(feed, FolderFeed)))
            told: str | None = ""
            while True:
                presences = []
                for item in feed.read():
                    if isinstance(item, Chunk):
                        for start in range(0, len(item.data), _PIECE_BYTES):
                            data = item.data[start : start + _PIECE_BYTES]
                            self._send(protocol.Data(number, Chunk(item.stream, item.offset + start, data)))
                    else:
                        presences.append(item)
                if presences or feed.error != told:
                    told = feed.error
                    self._send(protocol.Status(number, presences, told and printable(told)))
                with contextlib.suppress(queue.Empty):
                    asked = self._feed_requests[number].get(timeout=_POLL_SECONDS)
                    if isinstance(asked, protocol.Close):
                        return
                    self._do(asked, feed)

    def _do(self, asked: protocol.AskStacks | protocol.AskOutput, feed: Feed) -> None:
        with self._reporting(asked.number):
            if isinstance(asked, protocol.AskOutput):
                self._send(protocol.Answer(asked.number, feed.read_output(asked.path)))
            else:
                feed.request_stacks()
                self._send(protocol.Answer(asked.number))


def _folder_of(reference: str) -> str | None:
    """None for what may be a path. The near end cannot unset a WATCHTRAIN_DIR of the login's."""
    if os.sep in reference:
        return None
    try:
        return find_run(reference, local_runs(everywhere=True)).path
    except NoRunYet:
        return None
