"""One run's life inside the training process: its start, its end, and the process's forks and exit."""

import atexit
import operator
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from watchtrain.common import paths
from watchtrain.common.launch_info import detect_launch, script_name
from watchtrain.common.status_page import StatusPage
from watchtrain.common.user_code import ipython_shell
from watchtrain.records import tables
from watchtrain.records.lifecycle import Plan
from watchtrain.records.wire import Leaving, Options
from watchtrain.trainer.endings import exit_status
from watchtrain.trainer.endings.exceptions import ending_for
from watchtrain.trainer.endings.typed_code import TypedCode
from watchtrain.trainer.events import Events
from watchtrain.trainer.faults import warn_of_fault, warn_once
from watchtrain.trainer.observers import Observers
from watchtrain.trainer.process_info import introduce
from watchtrain.trainer.recorder import Recorder
from watchtrain.trainer.sampling.lineage import Address
from watchtrain.trainer.sender import Sender
from watchtrain.trainer.threads import start_thread
from watchtrain.trainer.transport import client
from watchtrain.trainer.transport.outbox import Outbox

if TYPE_CHECKING:
    from watchtrain.trainer.endings.notebook import Cells

# Together well under the two seconds that an exit may take.
_DEVICE_WAIT_SECONDS = 0.4
_COLLECTOR_WAIT_SECONDS = 1.2
_MIN_STATUS_WAIT_SECONDS = 0.1
_HANDLING_POLL_SECONDS = 0.25

_sessions: list["Session"] = []  # the current one last; those before it may still be sending


def current() -> "Session | None":
    return _sessions[-1] if _sessions and _sessions[-1].recorder.active else None


class Session:
    def __init__(
        self, name: str | None, total_steps: Any, options: Options, begin: Callable[[str], "Session | None"]
    ) -> None:
        """`begin` ends this run, and begins another of that name."""
        self._begin = begin
        self.name = script_name() if name is None else str(name)[:200]
        self.total_steps: int | None = None
        launch = detect_launch(self.name)
        self.outbox = Outbox(launch.rank)
        self.outbox.post(introduce(launch, self.outbox.now()))
        self.plan(total_steps=total_steps)
        self._status_page = StatusPage()
        self._client = client.CollectorClient(
            self.outbox, launch, paths.runs_folder(), self._status_page.descriptor
        )
        events = Events()
        self.recorder = Recorder(self.outbox, self._status_page, events)
        self.configure(options)
        self._client.connect()
        self.sender = Sender(self.recorder, self._client)

        self._ending = threading.RLock()
        self._ended = False
        self._earlier_error = _last_uncaught()
        self.observers = Observers(
            self.recorder, events, Address(launch.rank, self._client.path), self._begin_next
        )
        code = TypedCode(self.outbox.post)
        self.sender.tasks += [self.observers.each_second, code.send]
        self._cells: Cells | None = None
        _register(self)
        # These two are imported only where they are needed, to keep `start` quick.
        if ipython_shell():
            from watchtrain.trainer.endings import notebook

            self._cells = notebook.Cells(self.recorder, self._client, code, events, self.end)
            events.subscribe(self._cells)
        if "ray.train" in sys.modules:
            from watchtrain.trainer.endings import ray_train

            ray_train.end_with_training_function(self.end)

    def plan(self, name: str | None = None, total_steps: Any = None) -> None:
        """Change the run's name or length."""
        if name is not None:
            self.name = str(name)[:200]
        if total_steps is not None:
            try:
                steps = int(total_steps) if isinstance(total_steps, float) else operator.index(total_steps)
                self.total_steps = steps if 0 < steps < 2**53 else None
            except (TypeError, ValueError, OverflowError):
                warn_once("total_steps", f"total_steps is ignored: {total_steps!r} is not a whole number")
        self.outbox.post(Plan(self.outbox.rank, self.name, self.total_steps))

    def configure(self, options: Options) -> None:
        self._client.options = options
        self.outbox.post(options)

    def finish(self) -> None:
        """In an `except` or `finally` block, whether the exception ends the script is known only later."""
        error = sys.exc_info()[1]
        thread = threading.get_ident()
        if error is None or not self.recorder.active:
            if error is None:
                self.end()
            return

        def end_once_handled() -> None:
            while not self._ended and _exception_in_hand(thread) is not None:
                time.sleep(_HANDLING_POLL_SECONDS)
            time.sleep(_HANDLING_POLL_SECONDS)
            self.end(self._uncaught())

        try:
            self.observers.close(was_cut_short=True)
            self.recorder.close(_DEVICE_WAIT_SECONDS)
            self._status_page.set_phase(tables.PAUSED, self.outbox.now())
            start_thread(end_once_handled)
        except Exception as fault:
            warn_of_fault(fault)

    def end(self, error: BaseException | None = None, *, exiting: bool = False, wait: bool = True) -> None:
        with self._ending:
            ends_now = not self._ended
            if ends_now:
                self._ended = True
                self._say_last_words(error, exiting=exiting, wait=wait)
        if wait:
            self.sender.join(_COLLECTOR_WAIT_SECONDS)
        if exiting and ends_now:
            try:
                seconds = max(self.sender.seconds_left, _MIN_STATUS_WAIT_SECONDS)
                exit_status.report_at_exit(self._status_page, self._client.hand_over(), seconds)
            except Exception as fault:
                warn_of_fault(fault)

    def _begin_next(self) -> Observers | None:
        following = self._begin(self.name)
        return following.observers if following else None

    def _say_last_words(self, error: BaseException | None, *, exiting: bool, wait: bool) -> None:
        try:
            self.observers.close(was_cut_short=error is not None)
            self.recorder.close(_DEVICE_WAIT_SECONDS if wait else 0.0)
            # Without `wait` a new run has begun, and its cell is no place for this one's verdict.
            if wait and self._cells:
                self._cells.unmute()
            self.outbox.post(ending_for(self.outbox.rank, self.outbox.now(), error))
        except Exception as fault:
            warn_of_fault(fault)
        finally:
            self.sender.stop(Leaving(exiting), _COLLECTOR_WAIT_SECONDS if wait else 10.0)

    def _end_with_process(self) -> None:
        # In a multiprocessing child the exception is still on its way; elsewhere it has been printed.
        self.end(sys.exc_info()[1] or self._uncaught(), exiting=True)

    def _uncaught(self) -> BaseException | None:
        survived = _last_uncaught() is self._earlier_error or hasattr(sys, "ps1")
        return None if survived else _last_uncaught()

    def _leave_to_parent(self) -> None:
        """In a forked child, which must not speak for the run or keep its socket open."""
        self._ending = threading.RLock()
        self._ended = True
        self.recorder.abandon()
        self._client.close()
        self.outbox.ring.close()
        self.observers.leave_to_parent()


def _last_uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)


def _exception_in_hand(thread: int) -> object:
    found: Any = sys._current_exceptions().get(thread)
    return found[1] if isinstance(found, tuple) else found  # a triple before Python 3.12


def _register(session: Session) -> None:
    for earlier in _sessions[:]:
        if not earlier.sender.is_running:
            earlier._status_page.close()
            earlier.outbox.ring.close()
            _sessions.remove(earlier)
    _sessions.append(session)
    # Registered last, so as to run before torch's own handlers.
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    exit_status.call_before_os_exit(_before_os_exit)
    process = sys.modules.get("multiprocessing.process")
    if process and process.parent_process():
        sys.modules["multiprocessing.util"].Finalize(None, _at_exit, exitpriority=100)


def _at_exit() -> None:
    for session in _sessions[::-1]:
        session._end_with_process()


def _before_os_exit(status: int) -> None:
    for session in _sessions[-1:]:
        session._status_page.set_exit_status(status)
        session._client.await_release(_COLLECTOR_WAIT_SECONDS)


def _after_fork_in_child() -> None:
    client.connecting.release()
    for session in _sessions:
        session._leave_to_parent()
    _sessions.clear()


os.register_at_fork(
    before=client.connecting.acquire,
    after_in_parent=client.connecting.release,
    after_in_child=_after_fork_in_child,
)
