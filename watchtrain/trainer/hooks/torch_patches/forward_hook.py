"""A global forward pre-hook that sees the script's own calls of modules.

While it is there, torch takes a slower path for every module. So it removes itself at the first call, and
the next fetch, backward pass or update puts it back. It stays longer where a listener asks for the next
call too, within a budget. Nothing is stored on a module.
"""

import functools
import sys
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

from watchtrain.trainer.events import Events, ModelCall
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.inspection import modules, tensors
from watchtrain.trainer.recorder import Recorder

HOOK_KEY = -0x77617463  # torch counts its own hooks from zero
# A call that the forward hook sees costs about 2.5 µs, so these are half a percent of a core.
_EXTRA_CALLS_PER_SECOND = 2000
_MAX_EXTRA_CALLS = 20_000


class ForwardHook:
    def __init__(self, events: Events, recorder: Recorder) -> None:
        self._events = events
        self._recorder = recorder
        self._hooks: dict[int, Any] | None = None
        self._call_code: Any = None  # of the function through which torch calls every module
        self._extra_calls = float(_MAX_EXTRA_CALLS)
        self._refilled = monotonic()
        # They are called six times a step, so once torch is there they are the dict's own methods.
        self.arm: Callable[[], object] = _do_nothing
        self.disarm: Callable[[], object] = _do_nothing

    def attach(self, torch: Any) -> None:
        hooks = torch.nn.modules.module._global_forward_pre_hooks
        self._hooks = hooks
        self._call_code = torch.nn.Module._call_impl.__code__
        self.arm = functools.partial(hooks.__setitem__, HOOK_KEY, self._called)
        self.disarm = functools.partial(hooks.pop, HOOK_KEY, None)
        self.arm()

    def detach(self) -> None:
        self._hooks = None
        self.arm = _do_nothing
        self.disarm()
        self.disarm = _do_nothing

    def arm_if_alone(self) -> None:
        """The training thread may be going through the script's own global hooks, if it has any."""
        if self._hooks is not None and not self._hooks:
            self.arm()

    def _called(self, module: Any, args: tuple[Any, ...]) -> None:
        try:
            is_ours = threading.get_ident() == self._recorder.thread and not self._recorder.fetching
            own = modules.fields(module)
            is_model = own.get("_modules") or own.get("_parameters")  # not a loss function or a transform
            wants_more = True
            if is_ours and is_model and not self._is_nested():
                wants_more = emit_forward(self._events, module, args)
            if not (wants_more and self._spend_one_call()):
                self.disarm()
        except Exception as error:
            self.detach()
            warn_of_fault(error, "the forward passes")

    def _is_nested(self) -> bool:
        calls = 0
        frame: Any = sys._getframe(2)
        while frame is not None and calls < 2:
            calls += frame.f_code is self._call_code
            frame = frame.f_back
        return calls == 2

    def _spend_one_call(self) -> bool:
        if self._extra_calls < 1:
            now = monotonic()
            self._extra_calls = min((now - self._refilled) * _EXTRA_CALLS_PER_SECOND, _MAX_EXTRA_CALLS)
            self._refilled = now
        self._extra_calls -= 1
        return self._extra_calls >= 1


def _do_nothing() -> None:
    pass


def emit_forward(events: Events, module: Any, args: tuple[Any, ...]) -> bool:
    native = sys.modules["torch"]._C
    if native._get_tracing_state() or tensors.is_tracing():
        return False
    with native.DisableTorchFunction():
        return events.on_forward(
            ModelCall(module, args, native.is_grad_enabled(), modules.is_training(module))
        )
