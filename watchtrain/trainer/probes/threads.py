"""How many threads torch computes on."""

import sys

from watchtrain.records.lifecycle import Threads
from watchtrain.trainer.events import Listener
from watchtrain.trainer.transport.outbox import Outbox

_LOOK_SECONDS = 2.0


class ThreadsProbe(Listener):
    subject = "the number of threads"

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._due = 0.0

    def on_tick(self, now: float) -> None:
        count = getattr(sys.modules.get("torch"), "get_num_threads", None)
        if count and now > self._due:
            self._due = now + _LOOK_SECONDS
            self._outbox.post(Threads(self._outbox.rank, count()))
