"""Samples one thread's stack from another, and adds the time up by the user's line."""

import gc
import operator
import os
import sys
import threading
import time
from collections import deque
from types import CodeType, FrameType

from watchtrain.common import user_code
from watchtrain.records.stacks import Frame, Site
from watchtrain.records.wire import Samples
from watchtrain.trainer.fetch_frames import is_fetching

_VARIETY_SAMPLES = 50
# Going from layer to layer of a model is work, though it takes few lines.
_LAYERS, _LAYER_VARIETY = "/torch/nn/", 3
_COMPILING_SAMPLES = 20
_MAX_CODES = 20_000
_PROMPT_SWITCH_SECONDS = 1e-4
_FAIR_WINDOW_SECONDS = 0.01
_SQUARE_ROOT_OF_TWO = 2**0.5
_COMPILERS = (
    "torch/_dynamo/convert_frame.py",
    "torch/_inductor/compile_fx.py",
    "torch/utils/cpp_extension.py",
    "triton/compiler/compiler.py",
    "jax/_src/compiler.py",
    "numba/core/compiler.py",
    "tensorflow/python/framework/func_graph.py",
)
_DEBUGGERS = ("/bdb.py", "/pydevd.py")
_DECORATORS = frozenset(("wrapper", "wrapped", "inner", "decorate_context", "fn", "compile_wrapper"))

_OWN, _LIBRARY, _CALL, _COMPILER, _DEBUGGER, _OURS = range(6)


class Sampler:
    def __init__(self, *, worker: bool) -> None:
        self._worker = worker
        self._roles: dict[CodeType, int] = {}
        self._seconds: dict[Site, float] = {}
        self._recent: deque[tuple[Frame, CodeType]] = deque(maxlen=_VARIETY_SAMPLES)
        self._sampled = time.monotonic()
        self._since_compiling = _COMPILING_SAMPLES
        self._paused = False

    def sample(self, thread: int, phase: str, fetching: bool | None) -> float:
        """Returns for how long the thread has been at a prompt or in a debugger since the last sample.

        Where `fetching` is not known, the stack tells.
        """
        now = time.monotonic()
        seconds, self._sampled = now - self._sampled, now
        self._since_compiling += 1
        leaf = own = call = None
        debugged = False
        for frame in user_code.outward(top_frame(thread)):
            role = self._roles.get(frame.f_code)
            if role is None:
                role = self._learn(frame)
            if leaf is None and role != _OURS:
                leaf = frame
            if role == _OWN:
                own = frame
                break
            if role == _CALL:
                call = frame
            elif role == _COMPILER:
                self._since_compiling = 0
            elif role == _DEBUGGER:
                debugged = True
        self._paused = debugged or (own is None and _is_interactive())
        if leaf is None or self._paused:
            return seconds if self._paused else 0.0
        where = user_code.record_of(own or leaf)
        self._recent.append((where, leaf.f_code))
        if not self._worker or own or _is_loading(leaf):
            fetching = is_fetching(leaf) if fetching is None else fetching
            site = Site(where, _call_name(call if own else leaf), phase, fetching, self._worker)
            self._seconds[site] = self._seconds.get(site, 0.0) + seconds
        return 0.0

    def report(self, thread: int) -> Samples:
        """What was seen since the last report, and the stack as it is now."""
        seconds, self._seconds = self._seconds, {}
        stack: list[Frame] = [user_code.record_of(frame) for frame in user_code.outward(top_frame(thread))]
        native = next((known.native_id for known in threading.enumerate() if known.ident == thread), None)
        return Samples(
            tuple(seconds.items()),
            user_code.shortened(stack[::-1]),
            sum(_LAYER_VARIETY if _LAYERS in code.co_filename else 1 for _, code in set(self._recent)),
            self._since_compiling < _COMPILING_SAMPLES,
            self._paused,
            native or 0,
        )

    def _learn(self, frame: FrameType) -> int:
        code = frame.f_code
        file, name = code.co_filename, code.co_name
        if user_code.is_watchtrain(file):
            role = _OURS
        elif user_code.is_own(file) and (file != "<string>" or frame.f_globals.get("__name__") == "__main__"):
            role = _OWN
        elif file.endswith(_COMPILERS) and name != "<module>":
            role = _COMPILER
        elif file.endswith(_DEBUGGERS):
            role = _DEBUGGER
        else:
            private = name.startswith(("_", "<")) and name not in ("__call__", "__getitem__", "__init__")
            role = _LIBRARY if private or name in _DECORATORS else _CALL
        if len(self._roles) >= _MAX_CODES:
            self._roles.clear()
        self._roles[code] = role
        return role


def wait_for_a_fair_moment(count: int) -> None:
    """Sleep for a few milliseconds, a different time for each count, and get the GIL back at once.

    A thread usually waits 5 ms for the GIL, or until a call releases it. A sample taken then would blame
    that call for the Python code before it. So the switch interval is short for this one brief sleep.
    """
    usual = sys.getswitchinterval()
    if usual > _PROMPT_SWITCH_SECONDS * 1.5:
        _switch_intervals.append(usual)
        sys.setswitchinterval(_PROMPT_SWITCH_SECONDS)
    try:
        time.sleep(_FAIR_WINDOW_SECONDS * (count * _SQUARE_ROOT_OF_TWO % 1))
    finally:
        _restore_switch_interval()


def _restore_switch_interval() -> None:
    while _switch_intervals:
        usual = _switch_intervals.pop()
        if sys.getswitchinterval() < _PROMPT_SWITCH_SECONDS * 1.5:  # else the script has set its own
            sys.setswitchinterval(usual + 1e-7)  # it is cut to whole microseconds


_switch_intervals: list[float] = []
os.register_at_fork(after_in_child=_restore_switch_interval)


def top_frame(thread: int) -> FrameType | None:
    # Before 3.12 a collection can start inside this call, with the interpreter's list of threads
    # locked, and deadlock the process (CPython issue 106883).
    if sys.version_info < (3, 12) and gc.isenabled():
        # In one instruction, so that the script can neither see the collector off nor fork with it off.
        calls = map(operator.methodcaller("__call__"), (gc.disable, sys._current_frames, gc.enable))
        try:
            _, tops, _ = calls
        except BaseException:
            gc.enable()
            raise
    else:
        tops = sys._current_frames()
    # This function's own frame is in there: left in a cycle, it would keep the others' variables alive.
    top: FrameType | None = tops.get(thread) or tops.get(threading.main_thread().ident or 0)
    tops.clear()
    return top


def _is_interactive() -> bool:
    return hasattr(sys, "ps1") or "ipykernel" in sys.modules


def _is_loading(leaf: FrameType) -> bool:
    """A loader worker whose dataset is a library's has none of the user's lines to show."""
    return any(frame.f_code.co_filename.endswith("data/_utils/fetch.py") for frame in user_code.outward(leaf))


def _call_name(frame: FrameType | None) -> str:
    if frame is None:
        return ""
    name: str = getattr(frame.f_code, "co_qualname", frame.f_code.co_name).rpartition("<locals>.")[2]
    return name if "." in name else f"{str(frame.f_globals.get('__name__', '')).partition('.')[0]}.{name}"
