"""Keeps the collector out of sight of a script that waits for all its children.

The collector is normally orphaned at once, so it is no child of the script's. But process 1 of a container
and a child subreaper adopt orphans. There it stays a child, and the `os.wait` functions pass over it.
"""

import contextlib
import ctypes
import errno
import functools
import glob
import os
import sys
from collections.abc import Callable
from typing import Any

_PR_GET_CHILD_SUBREAPER = 37
# Each function, and the first argument by which it waits for any child; None if it always does.
_WAITS = {"wait": None, "wait3": None, "waitpid": -1, "wait4": -1, "waitid": os.P_ALL}

_hidden: set[int] = set()
_originals: dict[str, Callable[..., Any]] = {}


def adopts_orphans() -> bool:
    if sys.platform != "linux":
        return False
    is_subreaper = ctypes.c_int()
    ctypes.CDLL(None).prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(is_subreaper))
    return os.getpid() == 1 or bool(is_subreaper.value)


def hide_child(pid: int) -> None:
    _hidden.add(pid)
    if not _originals:
        os.register_at_fork(after_in_child=_hidden.clear)
        for name, any_child in _WAITS.items():
            _originals[name] = getattr(os, name)
            setattr(os, name, _passing_over_hidden(_originals[name], any_child))


def _passing_over_hidden(wait: Callable[..., Any], any_child: int | None) -> Callable[..., Any]:
    @functools.wraps(wait)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        while _hidden and (any_child is None or args[:1] == (any_child,)):
            if _count_children() == len(_hidden):
                raise ChildProcessError(errno.ECHILD, os.strerror(errno.ECHILD))
            result = wait(*args, **kwargs)
            if result is None or result[0] not in _hidden:
                return result
            _hidden.discard(result[0])
            with contextlib.suppress(ChildProcessError):
                os.waitpid(result[0], os.WNOHANG)  # `waitid` may have left it waitable
        return wait(*args, **kwargs)

    wrapper.__module__ = "os"  # where pickle looks for it
    return wrapper


def _count_children() -> int:
    """Only the count is of use, as /proc may show the ids of another namespace."""
    count = 0
    for path in glob.glob("/proc/self/task/*/children"):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            count += len(file.read().split())
    return count
