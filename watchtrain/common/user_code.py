"""Tells the user's code from libraries', and turns live frames into records."""

import functools
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from watchtrain.records.stacks import Frame

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INSTALLED = ("/site-packages/", "/dist-packages/")
# Where compilers write their code, by default and as the environment tells them.
_COMPILER_FOLDERS = ("/torchinductor_", "/.triton/", "/torch_compile_cache/", "/torch_compile_debug/")
_COMPILER_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
# Inductor names a file by a "c" and 51 characters of a hash, and its folder by the first two of those.
_INDUCTOR_NAME_LENGTH = 52
# Code that a library wrote or downloaded, and would overwrite.
_CACHED = (
    "/__autograph_generated",
    "/_remote_module_",
    "/torch/hub/",
    "/transformers_modules/",
    "/datasets_modules/",
    "/diffusers_modules/",
    "/evaluate_modules/",
    "/unsloth_compiled_cache/",
)
_TYPED_IN = ("<string>", "<stdin", "<ipython-input", "<python-input")
# Enough for a model below a framework, while a runaway recursion stays small.
_MAX_FRAMES = 96


def is_watchtrain(file: str) -> bool:
    return file.startswith(_PACKAGE)


@functools.lru_cache(maxsize=8192)
def is_own(file: str) -> bool:
    if file.startswith("<"):
        return file.startswith(_TYPED_IN)
    if is_watchtrain(file) or is_compiled(file) or any(part in file for part in _CACHED):
        return False
    if any(part in file for part in _INSTALLED):
        return file.startswith(_main_package() or "\0")
    return not file.startswith((_STANDARD_LIBRARY, os.path.join(sys.prefix, "bin", "")))


def is_compiled(file: str) -> bool:
    """Whether a compiler such as torch.compile or torch.fx wrote it."""
    folder, name = os.path.split(file)
    stem = name.partition(".")[0]
    if len(stem) == _INDUCTOR_NAME_LENGTH and stem[0] == "c" and os.path.basename(folder) == stem[1:3]:
        return True
    if file.startswith(("<eval_with_key>", "fx_generated_")):
        return True
    return any(part in file for part in _COMPILER_FOLDERS) or file.startswith(_moved_compiler_folders())


def _moved_compiler_folders() -> tuple[str, ...]:
    """Without any that holds the script too, as "." or a scratch disk may."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    start = script if type(script) is str else ""
    given = filter(None, map(os.environ.get, _COMPILER_VARIABLES))
    try:
        folders = [os.path.join(os.path.abspath(folder), "") for folder in given]
        return tuple(one for one in folders if not os.path.join(os.path.abspath(start), "").startswith(one))
    except OSError:  # the working directory has been deleted
        return ()


def _main_package() -> str | None:
    """Under `python -m package`, that package is the user's code, even if it is installed."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    package = sys.modules.get(spec.name.partition(".")[0]) if spec else None
    if package is None or package.__name__ in ("ipykernel_launcher", "IPython", "pytest", "torch", "debugpy"):
        return None
    return next((folder + os.sep for folder in getattr(package, "__path__", ())), spec and spec.origin)


def frame_at(file: str, line: int, function: str, own: bool | None = None) -> Frame:
    """Without its text, which the collector fills in: the trainer reads no files."""
    return Frame(shown_name(file), line, function, is_own(file) if own is None else own)


def shown_name(file: str) -> str:
    """`In[2]` for a notebook's cell, whose code carries the name of a file that does not exist."""
    shell = ipython_shell()
    # IPython's own tracebacks name cells from this table, since version 8.0.
    number = shell and getattr(shell.compile, "_filename_map", {}).get(file)
    return f"In[{number}]" if number else file


def ipython_shell() -> Any:
    """That of a notebook or of terminal IPython, or None."""
    module = sys.modules.get("IPython.core.interactiveshell")
    return getattr(getattr(module, "InteractiveShell", None), "_instance", None)


def record_of(frame: FrameType) -> Frame:
    return frame_at(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)


def is_worker_entry(file: str, function: str) -> bool:
    """Beyond this frame, a forked worker's stack is its parent's as it was at the fork."""
    return function == "_bootstrap" and file.endswith("multiprocessing/process.py")


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    """From a frame to its callers."""
    while frame is not None and not is_worker_entry(frame.f_code.co_filename, frame.f_code.co_name):
        yield frame
        frame = frame.f_back


def shortened(frames: list[Frame]) -> tuple[Frame, ...]:
    """A stack, outermost first, without watchtrain's frames or the middle of a deep one."""
    frames = [frame for frame in frames if not is_watchtrain(frame.file)]
    if len(frames) > _MAX_FRAMES:
        own = [frame for frame in frames[: -_MAX_FRAMES // 2] if frame.own]
        frames = own[-_MAX_FRAMES // 2 :] + frames[-_MAX_FRAMES // 2 :]
    return tuple(frames)


def users_line() -> Frame | None:
    """The innermost line of the user's code that led to this call."""
    return next((record_of(f) for f in outward(sys._getframe(1)) if is_own(f.f_code.co_filename)), None)
