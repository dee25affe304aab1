"""Samples one thread's stack from another, and adds the time up by the user's line and the calls below it.

The sampler needs the GIL. It gets it when a call releases it, or after Python's switch interval of 5 ms. So
a stretch of Python code shorter than that is counted against the call that follows it.
"""

import os
import sys
import threading
import time
from collections import deque
from types import CodeType

from watchtrain.common import procfs, user_code
from watchtrain.records.stacks import Frame, Site, TorchPart
from watchtrain.records.wire import Samples
from watchtrain.trainer.sampling.call_paths import call_name, call_path, transform_name
from watchtrain.trainer.sampling.fetch_frames import FetchFrames
from watchtrain.trainer.sampling.functions import Function, Functions
from watchtrain.trainer.sampling.thread_stacks import Entry, stack_of

# Each waking finds the caches cold and costs far more than the sample itself, so there are few.
_SAMPLE_SECONDS = 0.1
_GOLDEN_RATIO = 0.6180339887
_VARIETY_SAMPLES = 50
# Going from layer to layer of a model is work, though it takes few lines.
_LAYERS = "/torch/nn/"
_LAYER_VARIETY = 3
_COMPILING_SAMPLES = 20
# After so many samples at one line, the kernel is asked whether the thread waits for an answer.
_STILL_SAMPLES = 5
# Linux's numbers for `read`, and for the `select` calls in which readline waits.
_SYSTEM_CALLS = {"x86_64": (0, (23, 270)), "aarch64": (63, (72,)), "ppc64le": (3, (142, 280))}


def seconds_to_next_sample(count: int) -> float:
    """Uneven intervals cannot fall into step with the loop. `random` would move the script's seed."""
    return _SAMPLE_SECONDS * (0.8 + 0.4 * (count * _GOLDEN_RATIO % 1))


class Sampler:
    def __init__(self, *, worker: bool) -> None:
        self._worker = worker
        self._fetch_frames = FetchFrames()
        self._functions = Functions()
        self._seconds: dict[Site, float] = {}
        self._recent: deque[tuple[Frame, CodeType]] = deque(maxlen=_VARIETY_SAMPLES)
        self._sampled = time.monotonic()
        self._since_compiling = _COMPILING_SAMPLES
        self._still_samples = 0
        self._paused = False

    def sample(self, thread: int, phase: str, fetching: bool | None) -> float:
        """Returns for how long the thread has waited for a person since the last sample.

        Where `fetching` is not known, the stack tells.
        """
        now = time.monotonic()
        seconds = now - self._sampled
        self._sampled = now
        stack = _stack_or_main(thread)
        functions = [self._functions.of(code, variables) for code, _, variables in stack]
        roles = [function.role for function in functions]
        own = roles.index("own") if "own" in roles else None
        leaf = next((depth for depth, role in enumerate(roles) if role != "ours"), None)
        self._since_compiling = 0 if "compiler" in roles[:own] else self._since_compiling + 1
        self._paused = "debugger" in roles[:own] or (own is None and _is_interactive())
        if leaf is None or self._paused:
            return seconds if self._paused else 0.0
        place = _frame_of(stack[leaf if own is None else own]), stack[leaf][0]
        self._still_samples = self._still_samples + 1 if self._recent and self._recent[-1] == place else 0
        self._recent.append(place)
        if self._worker and own is None and not _is_loading(stack):
            return 0.0
        if fetching is None:
            fetching = self._fetch_frames.is_fetching(code for code, _, _ in stack)
        if self._still_samples >= _STILL_SAMPLES and not (fetching or self._worker):
            self._paused = _waits_for_answer(_native_id(thread))
        if not self._paused:
            path = call_path(functions[:own][::-1])
            name = functions[leaf].call.name if own is None else call_name(path)
            transform = transform_name(functions[::-1]) if fetching or self._worker else ""
            inside = _torch_part(functions, own)
            site = Site(place[0], name, phase, fetching, self._worker, inside, path, transform)
            self._seconds[site] = self._seconds.get(site, 0.0) + seconds
        return seconds if self._paused else 0.0

    def report(self, thread: int) -> Samples:
        """What was seen since the last report, and the stack as it is now."""
        seconds = self._seconds
        self._seconds = {}
        return Samples(
            tuple(seconds.items()),
            user_code.shortened([_frame_of(entry) for entry in reversed(_stack_or_main(thread))]),
            sum(_LAYER_VARIETY if _LAYERS in code.co_filename else 1 for _, code in set(self._recent)),
            self._since_compiling < _COMPILING_SAMPLES,
            self._paused,
            _native_id(thread),
        )


def _stack_or_main(thread: int) -> list[Entry]:
    """The thread that made the steps may have ended."""
    return stack_of(thread) or stack_of(threading.main_thread().ident or 0)


def _frame_of(entry: Entry) -> Frame:
    code, line, _ = entry
    return user_code.frame_at(code.co_filename, line or 0, code.co_name)


def _native_id(thread: int) -> int:
    return next((known.native_id or 0 for known in threading.enumerate() if known.ident == thread), 0)


def _waits_for_answer(native_id: int) -> bool:
    """As in `input()`: it is blocked reading standard input or a terminal."""
    read, selects = _SYSTEM_CALLS.get(os.uname().machine, (-1, ()))
    number, _, arguments = procfs.read(f"/proc/self/task/{native_id}/syscall").partition(b" ")
    if not number.isdigit():
        return False
    first = int(arguments.split()[0], 16)
    # The first argument of `select` is the highest descriptor plus one.
    return first == 1 if int(number) in selects else int(number) == read and (not first or os.isatty(first))


def _is_interactive() -> bool:
    return hasattr(sys, "ps1") or "ipykernel" in sys.modules


def _is_loading(stack: list[Entry]) -> bool:
    """A loader worker whose dataset is a library's has none of the user's lines to show."""
    return any(code.co_filename.endswith("data/_utils/fetch.py") for code, _, _ in stack)


def _torch_part(functions: list[Function], own: int | None) -> TorchPart:
    """The innermost one. Above the user's line only a module counts, as that line is then its forward pass.

    An optimizer above it is running a closure, which may do anything, as Lightning's `training_step` does.
    """
    for depth, function in enumerate(functions):
        part = function.torch_part
        if part == "module" or (part and (own is None or depth < own)):
            return part
    return ""
