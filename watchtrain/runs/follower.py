"""Keeps a run's state up to date from a feed."""

import math
import time
from collections.abc import Iterator

from watchtrain.model.run import Run
from watchtrain.records.framing import FormatError
from watchtrain.records.wire import Chunk, Presence
from watchtrain.runs.errors import RunError
from watchtrain.runs.feed import Feed
from watchtrain.runs.sources import open_feed


class Follower:
    def __init__(self, feed: Feed, keep: int | None = None) -> None:
        self.feed = feed
        self.run = Run(keep)
        self._backlog: Iterator[Chunk | Presence] | None = None
        self._written_to: dict[str, bool] = {}  # by stream

    @property
    def is_abandoned(self) -> bool:
        """It has streams, and nobody writes to any of them. Known also of those that cannot be read."""
        return bool(self._written_to) and not any(self._written_to.values())

    def refresh(self, seconds: float = math.inf) -> bool:
        """Apply what is new, for about `seconds` at most. Returns whether it caught up. Raises RunError."""
        deadline = time.monotonic() + seconds
        backlog, self._backlog = self._backlog or self.feed.read(), None
        for item in backlog:
            self.apply(item)
            if time.monotonic() > deadline:
                self._backlog = backlog
                return False
        return True

    def apply(self, item: Chunk | Presence) -> None:
        """For callers that read the feed on another thread."""
        if isinstance(item, Presence):
            self._written_to[item.stream] = item.status == "alive"
            self.run.note_presence(item)
            return
        try:
            self.run.feed(item.stream, item.data)
        except FormatError as error:
            raise RunError(str(error)) from None

    def close(self) -> None:
        self.feed.close()

    def __enter__(self) -> "Follower":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(reference: str | None) -> Run:
    """A run as it is now, whole. Raises RunError."""
    with Follower(open_feed(reference)) as follower:
        follower.refresh()
    if follower.run.lead is None:
        raise RunError(follower.feed.trouble or f"{reference or 'the newest run'} holds no readable records")
    return follower.run
