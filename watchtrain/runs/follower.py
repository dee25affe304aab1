"""Keeps a run's state up to date from a feed, and sums that state up."""

import math
import time
from collections.abc import Iterator

from watchtrain.common import metric_names
from watchtrain.model import timing
from watchtrain.model.run import Run
from watchtrain.records.framing import FormatError
from watchtrain.records.wire import Chunk, Presence
from watchtrain.rules.grouping import finding_groups
from watchtrain.runs.feed import Feed, RunError
from watchtrain.runs.summary import Summary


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
        backlog = self._backlog or self.feed.read()
        self._backlog = None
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


def summarize(run: Run) -> Summary:
    """The run must have a rank."""
    assert run.opening and run.lead
    losses = [run.curve(name).values for name in metric_names.training_losses(run.metrics)[:1]]
    worst = next((group.finding for group in finding_groups(run) if group.finding.active), None)
    return Summary(
        id=run.id,
        name=run.name,
        state=run.state,
        started=run.opening.time,
        host=run.opening.host,
        step=run.step,
        total_steps=run.total_steps,
        eta_seconds=timing.eta_seconds(run),
        loss=float(losses[0][-1]) if losses else None,
        job=run.opening.job,
        worst_kind=worst.kind if worst else None,
        worst_severity=worst.severity if worst else None,
        worst_message=worst.message if worst else None,
        age_seconds=run.age_seconds,
    )
