"""The collector's own faults. It needs only the standard library, since it also reports failed imports."""

import contextlib
import traceback
from collections import deque

from watchtrain.common.run_environment import is_set

# The loop reports them each second, so more than this are one fault repeating itself.
_MAX_WAITING = 16

# Of background threads, for the loop to report.
unreported: deque[Exception] = deque(maxlen=_MAX_WAITING)
_printed: set[tuple[type, str, int | None]] = set()


def report(error: Exception) -> None:
    unreported.append(error)
    print_if_debugging(error)


def print_if_debugging(error: Exception) -> None:
    """Once for each line that raises."""
    if is_set("WATCHTRAIN_DEBUG"):
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = (type(error), frame.filename, frame.lineno)
        if place not in _printed:
            _printed.add(place)
            with contextlib.suppress(OSError):
                traceback.print_exception(error)
