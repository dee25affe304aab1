"""Whatever can hang, on a disk, a driver or a frozen process, runs beside the collector's loop."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from watchtrain.collector import faults

_Result = TypeVar("_Result")
# So that a fault that repeats does not take a whole core.
_RESTART_SECONDS = 1.0


def in_background(work: Callable[[], _Result]) -> Future[_Result]:
    """On a daemon thread, unlike an executor's, which would keep the process from exiting.

    An OSError is the machine's trouble, and is left to the caller. Any other error is reported as a fault.
    """
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            if not isinstance(error, OSError):
                faults.report(error)
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def keep_running(work: Callable[[], None]) -> None:
    """For a thread that the collector cannot do without: a fault is reported, and it starts again."""

    def run() -> None:
        while True:
            try:
                return work()
            except Exception as error:
                faults.report(error)
            time.sleep(_RESTART_SECONDS)

    in_background(run)
