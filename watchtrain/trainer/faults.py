"""How watchtrain speaks from inside training: once, and never by raising."""

import contextlib
import sys
import traceback
from collections.abc import Callable

from watchtrain.common.run_environment import is_set

_MAX_WARNINGS = 50
_said: set[str] = set()

# Each is told what can no longer be checked, and the error's type, so that the verdict can say so.
listeners: list[Callable[[str, str], None]] = []


def warn_once(topic: str, message: str) -> None:
    """Not `warnings.warn`, which the script's filters can turn into an exception."""
    if topic not in _said and len(_said) < _MAX_WARNINGS:
        _said.add(topic)
        with contextlib.suppress(Exception):
            sys.stderr.write(f"watchtrain: {message}\n")


def warn_of_fault(error: Exception, subject: str = "some readings") -> None:
    """For the broad handlers at the boundary with training. `subject` is what the fault has cost."""
    with contextlib.suppress(Exception):
        kind = type(error).__name__
        for listener in listeners:
            listener(subject, kind)
        message = f"a fault of ours ({kind}) has cost {subject}; training goes on"
        if is_set("WATCHTRAIN_DEBUG"):
            lines = "".join(traceback.format_exception(error)).rstrip()
            warn_once(lines, f"{message}\n{lines}")
        else:
            warn_once(subject, f"{message}. WATCHTRAIN_DEBUG=1 shows the traceback")
