"""Follows the cells of a notebook or of terminal IPython, where an exception does not end the process.

A cell that trained and then raised makes the run failed. The run stays open all the same, and is running
again with its next step, so that the user can mend the cell and run it once more with the same `watch`.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from watchtrain.common import user_code
from watchtrain.records.lifecycle import AtPrompt
from watchtrain.trainer.endings.exceptions import ending_for
from watchtrain.trainer.endings.typed_code import TypedCode
from watchtrain.trainer.events import Events, Listener
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.recorder import Recorder
from watchtrain.trainer.transport.client import CollectorClient

# Enough for a collector that is still starting. One that is up answers in a fifth of a second.
_COLLECTOR_WAIT_SECONDS = 2.0
_POLL_SECONDS = 0.02


class Cells(Listener):
    subject = "the notebook's cells"

    def __init__(
        self,
        recorder: Recorder,
        client: CollectorClient,
        code: TypedCode,
        events: Events,
        end_run: Callable[[BaseException], None],
    ) -> None:
        self._recorder = recorder
        self._client = client
        self._code = code
        self._events = events
        self._end_run = end_run
        self._step_time: float | None = None  # of the latest step when the last cell ended
        self._is_at_prompt = False
        user_code.ipython_shell().events.register("post_run_cell", self._after_cell)

    def unmute(self) -> None:
        if self._is_at_prompt:
            self._is_at_prompt = False
            self._recorder.outbox.post(self._client.options)

    def on_tick(self, now: float) -> None:
        if self._is_at_prompt and self._recorder.step_time != self._step_time:
            self.unmute()
            self._recorder.outbox.post(AtPrompt(self._recorder.outbox.rank, None))

    def _after_cell(self, result: Any) -> None:
        try:
            error = getattr(result, "error_in_exec", None)
            if not self._recorder.active:
                user_code.ipython_shell().events.unregister("post_run_cell", self._after_cell)
                if error is not None:
                    self._end_run(error)  # after `finish` in a `finally` block, which awaits the outcome
            elif self._has_trained(error):
                self._conclude(error)
        except Exception as fault:
            warn_of_fault(fault)

    def _has_trained(self, error: BaseException | None) -> bool:
        """The cell started the run, made a step, or failed on the way to the run's first step."""
        recorder = self._recorder
        if recorder.thread != threading.get_ident():
            return False  # training goes on in the background, whatever the cells do
        if recorder.step_time != self._step_time:
            return True
        return error is not None and not recorder.number and _passed_through_loop(error)

    def _conclude(self, error: BaseException | None) -> None:
        self._events.on_cell_ended()
        outbox = self._recorder.outbox
        self._step_time = self._recorder.step_time
        ending = ending_for(outbox.rank, outbox.now(), error)
        self.unmute()
        self._code.send()
        outbox.post(AtPrompt(outbox.rank, outbox.now(), ending if ending.state == "failed" else None))
        # The collector's lines appear under whichever cell is running. So this cell waits for them,
        # and the collector then keeps quiet until there are steps again.
        deadline = time.monotonic() + _COLLECTOR_WAIT_SECONDS
        position = outbox.ring.position
        has_news = outbox.ring.is_open and (self._recorder.number or error is not None)
        try:
            while has_news and outbox.ring.released < position and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        finally:
            self._is_at_prompt = True
            outbox.post(self._client.options._replace(quiet=True))


def _passed_through_loop(error: BaseException) -> bool:
    """Whether code that uses a global `Watch` was under way. The class is not imported, to avoid a cycle."""
    entry = error.__traceback__
    while entry is not None:
        frame = entry.tb_frame
        used = (type(frame.f_globals.get(name)) for name in frame.f_code.co_names)
        if any(kind.__module__ == "watchtrain.trainer.watch" for kind in used):
            return True
        entry = entry.tb_next
    return False
