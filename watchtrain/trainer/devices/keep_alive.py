"""CUDA events and pinned memory are reused, and never freed.

Freeing one calls CUDA from whichever thread collects it. In a forked loader worker, or at exit after
a device-side assert, that call fails inside a destructor, which aborts the process.
"""

import ctypes
from typing import TypeVar

_Resource = TypeVar("_Resource")


def never_freed(resource: _Resource) -> _Resource:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))
    return resource
