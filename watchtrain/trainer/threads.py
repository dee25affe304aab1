"""Starts watchtrain's threads, which the script cannot see."""

import _thread
import signal
import threading
from collections.abc import Callable

from watchtrain.trainer.faults import warn_of_fault

_local = threading.local()


def start_thread(target: Callable[[], None]) -> threading.Event:
    """Returns an event that is set when the target has returned. Raises RuntimeError if no thread can start.

    The `threading` module does not know the thread, so the script can neither count nor join it, and the
    exit does not wait for it. It takes no signals, so each signal still interrupts the script's own calls.
    """
    ended = threading.Event()

    def run() -> None:
        _local.is_ours = True
        try:
            target()
        except Exception as error:
            warn_of_fault(error)
        finally:
            forget_dummy_thread()
            ended.set()

    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        _thread.start_new_thread(run, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return ended


def is_our_thread() -> bool:
    return hasattr(_local, "is_ours")


def forget_dummy_thread() -> None:
    """Call it on our thread. `threading.current_thread()` lists the thread that calls it, for good.

    We never call that, but a finalizer of the script's may run on any thread, and `logging` calls it.
    """
    threading._active.pop(threading.get_ident(), None)  # type: ignore[attr-defined]
