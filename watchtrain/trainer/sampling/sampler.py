"""Samples one thread's stack from another, and adds the time up by the user's line.

The sampler needs the GIL. It gets it when a call releases it, or after Python's switch interval of 5 ms. So
a stretch of Python code shorter than that is counted against the call that follows it.
"""

import enum
import functools
import os
import sys
import threading
import time
from collections import deque
from types import CodeType

from watchtrain.common import procfs, user_code
from watchtrain.records.stacks import Frame, Site, TorchPart
from watchtrain.records.wire import Samples
from watchtrain.trainer.sampling.fetch_frames import FetchFrames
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
_MAX_CODES = 20_000
_COMPILERS = (
    "torch/_dynamo/convert_frame.py",
    "torch/_inductor/compile_fx.py",
    "torch/utils/cpp_extension.py",
    "triton/compiler/compiler.py",
    "jax/_src/compiler.py",
    "numba/core/compiler.py",
    "tensorflow/python/framework/func_graph.py",
)
# The first match counts, so a file stands before its folder.
_TORCH_PARTS: dict[str, TorchPart] = {
    "/torch/distributed/distributed_c10d.py": "collective",
    "/torch/distributed/_functional_collectives.py": "collective",
    "/torch/distributed/": "parallel",
    "/torch/nn/parallel/": "parallel",
    "/torch/autograd/__init__.py": "backward",
    "/torch/optim/": "optimizer",
    "/torch/nn/": "module",
}
_DEBUGGERS = ("/bdb.py", "/pydevd.py")
_DECORATORS = frozenset(("wrapper", "wrapped", "inner", "decorate_context", "fn", "compile_wrapper"))
# Linux's numbers for `read`, and for the `select` calls in which readline waits.
_SYSTEM_CALLS = {"x86_64": (0, (23, 270)), "aarch64": (63, (72,)), "ppc64le": (3, (142, 280))}


class _Role(enum.Enum):
    OWN = enum.auto()
    CALL = enum.auto()  # a library's public function, by which time below the user's line is named
    LIBRARY = enum.auto()
    COMPILER = enum.auto()
    DEBUGGER = enum.auto()
    OURS = enum.auto()


def seconds_to_next_sample(count: int) -> float:
    """Uneven intervals cannot fall into step with the loop. `random` would move the script's seed."""
    return _SAMPLE_SECONDS * (0.8 + 0.4 * (count * _GOLDEN_RATIO % 1))


class Sampler:
    def __init__(self, *, worker: bool) -> None:
        self._worker = worker
        self._fetch_frames = FetchFrames()
        self._roles: dict[CodeType, _Role] = {}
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
        leaf, own, call, is_debugged = self._read(stack)
        self._paused = is_debugged or (own is None and _is_interactive())
        if leaf is None or self._paused:
            return seconds if self._paused else 0.0
        place = _frame_of(own or leaf), leaf[0]
        self._still_samples = self._still_samples + 1 if self._recent and self._recent[-1] == place else 0
        self._recent.append(place)
        if self._worker and not (own or _is_loading(stack)):
            return 0.0
        if fetching is None:
            fetching = self._fetch_frames.is_fetching(code for code, _, _ in stack)
        if self._still_samples >= _STILL_SAMPLES and not (fetching or self._worker):
            self._paused = _waits_for_answer(_native_id(thread))
        if not self._paused:
            name = _call_name(call if own else leaf)
            site = Site(place[0], name, phase, fetching, self._worker, _torch_part(stack, own))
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

    def _read(self, stack: list[Entry]) -> tuple[Entry | None, Entry | None, Entry | None, bool]:
        """The innermost frame, the user's innermost, the call below that, and whether a debugger holds it."""
        self._since_compiling += 1
        leaf = None
        call = None
        is_debugged = False
        for entry in stack:
            role = self._roles.get(entry[0]) or self._learn(entry)
            if leaf is None and role is not _Role.OURS:
                leaf = entry
            if role is _Role.OWN:
                return leaf, entry, call, is_debugged
            if role is _Role.CALL:
                call = entry
            elif role is _Role.COMPILER:
                self._since_compiling = 0
            elif role is _Role.DEBUGGER:
                is_debugged = True
        return leaf, None, call, is_debugged

    def _learn(self, entry: Entry) -> _Role:
        code, _, module = entry
        file = code.co_filename
        name = code.co_name
        if user_code.is_watchtrain(file):
            role = _Role.OURS
        elif user_code.is_own(file) and (file != "<string>" or module.get("__name__") == "__main__"):
            role = _Role.OWN
        elif file.endswith(_COMPILERS) and name != "<module>":
            role = _Role.COMPILER
        elif file.endswith(_DEBUGGERS):
            role = _Role.DEBUGGER
        else:
            is_private = name.startswith(("_", "<")) and name not in ("__call__", "__getitem__", "__init__")
            role = _Role.LIBRARY if is_private or name in _DECORATORS else _Role.CALL
        if len(self._roles) >= _MAX_CODES:
            self._roles.clear()
        self._roles[code] = role
        return role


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


def _torch_part(stack: list[Entry], own: Entry | None) -> TorchPart:
    """The innermost one. Above the user's line only a module counts, as that line is then its forward pass.

    An optimizer above it is running a closure, which may do anything, as Lightning's `training_step` does.
    """
    is_above = False
    for entry in stack:
        is_above = is_above or entry is own
        part = _torch_part_of(entry[0].co_filename)
        if part == "module" or (part and not is_above):
            return part
    return ""


@functools.lru_cache(maxsize=_MAX_CODES)
def _torch_part_of(file: str) -> TorchPart:
    return next((part for path, part in _TORCH_PARTS.items() if path in file), "")


def _call_name(entry: Entry | None) -> str:
    if entry is None:
        return ""
    code, _, module = entry
    name: str = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    return name if "." in name else f"{str(module.get('__name__', '')).partition('.')[0]}.{name}"
