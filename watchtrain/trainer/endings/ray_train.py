"""Ends a run with Ray Train's training function.

Ray calls that function on a thread of a worker, and afterwards kills the worker whatever the outcome. By its
process's end, every such run would have failed.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any

from watchtrain.common import user_code
from watchtrain.trainer.inspection.frame_variables import variables_of

_RUNNER_FILE = "ray/train/v2/_internal/execution/worker_group/thread_runner.py"

_thread = threading.local()  # Python drops what it holds when the thread ends


class _EndOfThread:
    def __init__(self, runner: Any, end_run: Callable[[BaseException | None], None]) -> None:
        self._runner = runner
        self._end_run = end_run

    def __del__(self) -> None:
        error = self._runner.get_error()  # the script's exception, in one of Ray's
        self._end_run(getattr(error, "_base_exc", error))


def end_with_training_function(end_run: Callable[[BaseException | None], None]) -> None:
    """Does nothing unless the calling thread is in that function."""
    for frame in user_code.outward(sys._getframe()):
        if frame.f_code.co_filename.endswith(_RUNNER_FILE):
            _thread.end = _EndOfThread(dict(variables_of(frame))["self"], end_run)
            return
