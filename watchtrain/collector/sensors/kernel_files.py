"""The small text files of /proc and /sys, any of which may be missing or vanish."""

import os

_PIECE_BYTES = 2**16


def read(path: str) -> bytes:
    """Empty if it cannot be read. Far cheaper than `open`, which counts with hundreds of workers."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            pieces = [os.read(descriptor, _PIECE_BYTES)]
            while pieces[-1]:
                pieces.append(os.read(descriptor, _PIECE_BYTES))
            return b"".join(pieces)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def figure(text: bytes, name: bytes) -> int | None:
    """The number on the line that starts with `name`, which includes its separator."""
    rest = (b"\n" + text).partition(b"\n" + name)[2].split(None, 1)
    return int(rest[0]) if rest else None
