"""How watchtrain speaks from inside training: once, and never by raising."""

import contextlib
import sys

_MAX_WARNINGS = 50
_said: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    """Not `warnings.warn`, which the script's filters can turn into an exception."""
    if topic not in _said and len(_said) < _MAX_WARNINGS:
        _said.add(topic)
        with contextlib.suppress(Exception):
            sys.stderr.write(f"watchtrain: {message}\n")


def warn_of_fault(error: Exception) -> None:
    """For the broad handlers at the boundary with training."""
    warn_once("fault", f"a reading was lost to {error!r}; training goes on")
