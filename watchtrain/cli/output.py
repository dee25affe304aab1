"""Standard output and standard error, which may be closed, full or no longer read."""

import contextlib
import os
import sys
from collections.abc import Iterable
from typing import TextIO

from watchtrain.common.formatting import printable


def open_streams() -> None:
    """Python sets a stream that was closed at its start to None."""
    if sys.stdin is None:
        sys.stdin = open(os.devnull)  # noqa: SIM115
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is not None:
        # Under PYTHONUNBUFFERED, a write that only partly fits on the disk would pass for a whole one.
        descriptor = sys.stdout.fileno()
        sys.stdout = open(descriptor, "w", encoding=sys.stdout.encoding, errors="replace", closefd=False)  # noqa: SIM115


def say(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def complain(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"watchtrain: {printable(message)}", file=sys.stderr)
    flush_errors()


def flush() -> None:
    """Raises OSError if standard output cannot take what is left."""
    flush_errors()
    if sys.stdout is not None:
        _flush_or_discard(sys.stdout)


def flush_errors() -> None:
    with contextlib.suppress(OSError):
        _flush_or_discard(sys.stderr)


def _flush_or_discard(stream: TextIO) -> None:
    try:
        stream.flush()
    except OSError:
        # Python flushes once more as it exits. That would print the error again, and change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise
