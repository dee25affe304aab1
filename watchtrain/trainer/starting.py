"""Begins a run, for the script, for a framework's callback, or for `watchtrain run`.

Every Python below `watchtrain run` and every command imports this, so it imports the rest only when needed.
"""

import gc
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from watchtrain.common.run_environment import is_set
from watchtrain.trainer.faults import warn_once

if TYPE_CHECKING:
    from watchtrain.trainer.session import Session


class Launched(NamedTuple):
    """What `watchtrain run` has asked for."""

    name: str | None
    total_steps: int | None
    stand_down: Callable[[], None]  # called when a run begins


_launched: Launched | None = None
_lock = threading.RLock()  # the script and standby's timer may start the run at the same moment
_has_begun = False
_was_forked_mid_start = False


def note_launched(launched: Launched) -> None:
    global _launched
    _launched = launched


def begin(
    name: str | None = None,
    total_steps: int | None = None,
    options: tuple[Any, ...] = (),
    *,
    auto: bool,
    by_script: bool = False,
) -> "Session | None":
    """Ends the run before it. Returns None where training goes on unwatched."""
    # Our imports would bring on a full collection, which takes a tenth of a second once torch is loaded.
    # Only the main thread holds it off, since that thread is then in here and cannot notice.
    holds_off = gc.isenabled() and threading.get_ident() == threading.main_thread().ident
    if holds_off:
        gc.disable()
    try:
        with _lock:
            return _begin(name, total_steps, options, auto=auto, by_script=by_script)
    except Exception as error:
        warn_once("unwatched", f"cannot start ({error}); training goes on unwatched")
        return None
    finally:
        if holds_off:
            gc.enable()


def begin_first() -> "Session | None":
    """For `watchtrain run`: only if this process has had no run so far."""
    with _lock:
        return None if _has_begun else begin(auto=True)


def begin_unless(is_running: Callable[[], object], name: str | None) -> None:
    """For a framework. Standby's timer may be halfway through beginning the run that it is to join."""
    with _lock:
        if not is_running():
            begin(name, auto=True)


def _begin(
    name: str | None, total_steps: int | None, options: tuple[Any, ...], *, auto: bool, by_script: bool
) -> "Session | None":
    global _has_begun
    if is_set("WATCHTRAIN_DISABLE"):
        return None
    if sys.platform not in ("linux", "darwin"):
        raise OSError("watchtrain needs Linux or macOS")
    if _was_forked_mid_start:
        raise OSError("this process was forked while its parent began a run")
    from watchtrain.trainer import session
    from watchtrain.trainer.options import gather_options
    from watchtrain.trainer.sampling import workers

    if workers.is_helper_process():
        return None
    _has_begun = True
    if _launched:
        _launched.stand_down()
        name = _launched.name if name is None else name
        total_steps = _launched.total_steps if total_steps is None else total_steps
    running = session.current()
    if running and by_script and not running.observers.has_watch:
        # The hooks began it, and the script takes it over.
        running.plan(name, total_steps)
        running.configure(gather_options(*options))
        return running
    if running:
        running.end(wait=False)
    running = session.Session(
        name, total_steps, gather_options(*options), lambda name: begin(name, auto=True)
    )
    if auto or _launched:
        running.observers.install_hooks()
    return running


def _renew_lock() -> None:
    """A thread that was beginning a run is gone in the child, and its imports stay locked for ever."""
    global _lock, _was_forked_mid_start
    if not _lock.acquire(blocking=False):
        _was_forked_mid_start = True
        if _launched:
            _launched.stand_down()
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
