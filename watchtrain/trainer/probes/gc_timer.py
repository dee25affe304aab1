"""Times the garbage collector."""

import functools
import gc
import time
from array import array

from watchtrain.trainer.transport.outbox import Outbox


class GcTimer:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._stamps = array("d")
        # Python ignores what a collection's callback raises, so one written in Python would swallow a
        # Ctrl-C that landed in it. This one is made of built-ins. `stamp` appends the time, whatever it is
        # given. The callback gets two arguments, before and after each collection, and `min` calls `stamp`
        # once for each: so a collection leaves four stamps, and lies between the second and the third.
        stamp = functools.partial(next, map(bool, map(self._stamps.append, iter(time.monotonic, None))))
        self._callback = functools.partial(min, key=stamp)
        gc.callbacks.append(self._callback)

    def count(self) -> None:
        stamps = self._stamps[: len(self._stamps) // 4 * 4]
        del self._stamps[: len(stamps)]
        self._outbox.count("gc_seconds", sum(stamps[2::4]) - sum(stamps[1::4]))

    def close(self) -> None:
        if self._callback in gc.callbacks:
            gc.callbacks.remove(self._callback)
