"""Reads a running function's variables without changing anything.

Before Python 3.13, `frame.f_locals` rewrites the dict that `locals()` has given to the script, and leaves a
copy of each variable on the frame. So there the variables are read from the frame's memory. Its layout is
that of CPython's `frameobject.h` (3.10) and `pycore_frame.h` (3.11, 3.12), which no longer change.
"""

import contextlib
import ctypes
import sys
from types import CellType, FrameType
from typing import Any

_WORD = ctypes.sizeof(ctypes.c_void_p)
# In 3.11 and 3.12 a frame object's second field points to the interpreter's frame. That has eight
# pointers, one of them to the code, then eight bytes of counters and flags, and then the variables.
_POINTERS = 8
_COUNTER_BYTES = 8


def variables_of(frame: FrameType) -> list[tuple[str, Any]]:
    """The frame must be one of the calling thread's own, so that it cannot change meanwhile."""
    if sys.version_info >= (3, 13):
        return list(frame.f_locals.items())
    code = frame.f_code
    cells = code.co_cellvars
    if sys.version_info >= (3, 11):  # an argument that is a cell no longer has a second slot
        cells = tuple(name for name in cells if name not in code.co_varnames)
    address = _address_of_variables(frame)
    found = []
    for index, name in enumerate((*code.co_varnames, *cells, *code.co_freevars) if address else ()):
        with contextlib.suppress(ValueError):  # the variable, or its cell, is empty
            value: Any = ctypes.py_object.from_address(address + index * _WORD).value
            found.append((name, value.cell_contents if type(value) is CellType else value))
    return found


def _address_of_variables(frame: FrameType) -> int:
    """Zero unless the frame is laid out as expected."""
    if sys.implementation.name != "cpython":
        return 0
    if sys.version_info < (3, 11):
        start = id(frame)
        address = start + FrameType.__basicsize__ - _WORD
    else:
        start = ctypes.c_size_t.from_address(id(frame) + object.__basicsize__ + _WORD).value
        address = start + _POINTERS * _WORD + _COUNTER_BYTES
    return address if id(frame.f_code) in (ctypes.c_size_t * _POINTERS).from_address(start) else 0
