"""One line for an error that ends a command."""

import contextlib
import errno
import os
import resource

from watchtrain.runs.feed import RunError

FAILURE_STATUS = 2  # not 1, which `report --fail-on` gives for a finding

# The commands write to no file but standard output.
_OUTPUT_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF)
# How the dynamic loader and CPython say that the address space has run out.
_MEMORY_MESSAGES = ("failed to map segment", "cannot map zero-fill", "cannot allocate memory")


def describe(error: BaseException) -> str:
    """With WATCHTRAIN_DEBUG=1, also prints the traceback of anything but a message for the user."""
    if isinstance(error, RunError):
        return str(error)
    is_debugging = os.environ.get("WATCHTRAIN_DEBUG") == "1"
    if is_debugging:
        import traceback

        with contextlib.suppress(OSError):
            traceback.print_exception(error)
    if _is_lack_of_memory(error):
        return f"there is not enough memory{_memory_limit()}"
    if isinstance(error, OSError) and error.filename is not None:
        return f"cannot use {error.filename}: {error.strerror}"
    if isinstance(error, OSError) and error.errno in _OUTPUT_ERRORS:
        return f"the output is incomplete, as it cannot be written: {error.strerror}"
    hint = "" if is_debugging else "; WATCHTRAIN_DEBUG=1 shows where"
    return f"unexpected {type(error).__name__}: {error}{_memory_limit()}{hint}"


def _is_lack_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(part in str(error).lower() for part in _MEMORY_MESSAGES)


def _memory_limit() -> str:
    """Under a limit, a lack of memory can also show as a thread that does not start, or any other error."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return "" if limit == resource.RLIM_INFINITY else f" (ulimit -v allows {limit // 2**20:,} MiB)"
