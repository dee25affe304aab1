"""Reads another thread's stack without ever holding one of its frames.

A frame that we held would keep its variables alive after its function had returned: a file would stay open,
or a tensor be freed on our thread. So the stack is read by a chain of built-in iterators. They run no
bytecode, so Python cannot switch to the other thread before they have let go of every frame.
"""

import gc
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any

from watchtrain.common.user_code import is_worker_entry

# A frame's code, its line, and its module's variables.
Entry = tuple[CodeType, int | None, dict[str, Any]]

_entry_of = operator.attrgetter("f_code", "f_lineno", "f_globals")


def stack_of(thread: int) -> list[Entry]:
    """The innermost first; empty if there is no such thread."""
    top = map(dict.get, _calls(sys._current_frames), (thread,))
    top_then_callers: Iterator[Any] = itertools.chain(top, itertools.repeat("f_back"))
    frames = itertools.accumulate(top_then_callers, getattr)
    entries: list[Entry] = []
    # A collection would run bytecode, and before Python 3.12 could deadlock (CPython issue 106883).
    # It is switched off and on within the same chain, so the script can never see that.
    was_collecting: list[bool] = []
    try:
        list(
            itertools.chain(
                map(was_collecting.append, _calls(gc.isenabled)),
                _calls(gc.disable),
                map(entries.append, map(_entry_of, itertools.takewhile(bool, frames))),
                _calls(gc.enable, was_collecting),
            )
        )
    except BaseException:
        if any(was_collecting):
            gc.enable()
        raise
    return list(
        itertools.takewhile(lambda one: not is_worker_entry(one[0].co_filename, one[0].co_name), entries)
    )


def _calls(function: Callable[[], Any], conditions: Iterable[bool] = (True,)) -> Iterator[Any]:
    """Calls the function for each true condition, when the iterator gets that far."""
    return itertools.starmap(function, itertools.compress(itertools.repeat(()), conditions))
