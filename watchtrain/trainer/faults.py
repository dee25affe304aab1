"""How watchtrain speaks from inside training: once, and never by raising."""

import contextlib
import sys
from collections.abc import Callable

from watchtrain.common.run_environment import is_set
from watchtrain.common.user_code import is_watchtrain

_MAX_WARNINGS = 50
_said: set[str] = set()

# Each is told what can no longer be checked, and the error's type, so that the verdict can say so.
listeners: list[Callable[[str, str], None]] = []


def warn_once(topic: str, message: str) -> bool:
    """Returns whether it was said now. `warnings.warn` could be turned into an exception by the script."""
    if topic in _said or len(_said) >= _MAX_WARNINGS:
        return False
    _said.add(topic)
    with contextlib.suppress(Exception):
        sys.stderr.write(f"watchtrain: {message}\n")
    return True


def raise_if_from_signal_handler(error: Exception) -> None:
    """A handler runs wherever the main thread happens to be, and what it raises is meant for the script.

    It is known by its arguments: it is the only function that is given its caller's frame.
    """
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        called = entry.tb_next.tb_frame
        if not is_watchtrain(called.f_code.co_filename):
            for value in called.f_locals.values():
                if any(one is entry.tb_frame for one in (value if type(value) is tuple else (value,))):
                    raise error
        entry = entry.tb_next


def warn_of_fault(error: Exception, subject: str = "some readings") -> None:
    """For the broad handlers at the boundary with training. `subject` is what the fault has cost."""
    raise_if_from_signal_handler(error)
    with contextlib.suppress(Exception):
        kind = type(error).__name__
        for listener in listeners:
            listener(subject, kind)
        message = f"a fault of ours ({kind}) has cost {subject}; training goes on"
        if not is_set("WATCHTRAIN_DEBUG"):
            warn_once(subject, f"{message}. WATCHTRAIN_DEBUG=1 shows the traceback")
        elif warn_once(f"{subject} {error!r}", message):
            sys.__excepthook__(type(error), error, error.__traceback__)
