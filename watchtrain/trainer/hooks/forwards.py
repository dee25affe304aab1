"""Sees the outermost calls of modules, and costs the modules inside them nothing.

A global forward pre-hook removes itself when it is called. torch's frame holds the last reference to it
until that call returns, and its death puts the next hook in place. Nothing is ever stored on a module,
so models pickle and copy as before.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.recorder import Recorder

_KEY = -0x77617463  # torch counts its own hooks from zero


class Forwards:
    def __init__(self, recorder: Recorder, notice: Callable[[Any, tuple[Any, ...]], bool]) -> None:
        """`notice` gets the module and its arguments, and returns whether it wants the next call too."""
        self._recorder, self._notice = recorder, notice
        self._hooks: dict[int, Any] | None = None
        self._relay: weakref.ref[Any] | None = None

    @property
    def works(self) -> bool:
        return self._hooks is not None

    def attach(self, torch: Any) -> None:
        self._hooks = torch.nn.modules.module._global_forward_pre_hooks
        self.listen()

    def detach(self) -> None:
        self.pause()
        self._hooks = None

    def listen(self) -> None:
        if self._hooks is not None and _KEY not in self._hooks:
            self._relay = None
            self._hooks[_KEY] = functools.partial(self._called)

    def pause(self) -> None:
        if self._hooks is not None:
            self._relay = None
            self._hooks.pop(_KEY, None)

    def _called(self, module: Any, args: tuple[Any, ...]) -> None:
        hooks = self._hooks
        if hooks is None or threading.get_ident() != self._recorder.thread:
            return
        try:
            hook = hooks.pop(_KEY, None)
            if hook is not None and self._notice(module, args):
                # All built-ins, because a Python callback would swallow a Ctrl-C that landed in it.
                put_next = map(hooks.__setitem__, (_KEY,), (functools.partial(self._called),))
                self._relay = weakref.ref(hook, functools.partial(next, put_next))
        except Exception as error:
            self.detach()
            warn_of_fault(error)
