"""The small text files of /proc and /sys, any of which may be missing or vanish."""

from watchtrain.common.procfs import read

__all__ = ["figure", "read"]


def figure(text: bytes, name: bytes) -> int | None:
    """The number on the line that starts with `name`, which includes its separator."""
    rest = (b"\n" + text).partition(b"\n" + name)[2].split(None, 1)
    return int(rest[0]) if rest else None
