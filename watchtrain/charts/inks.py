"""What a cell's colours stand for. A palette turns them into a terminal's colours."""

from enum import IntEnum

SERIES_COUNT = 8


class Ink(IntEnum):
    TEXT = 0
    STRONG = 1
    MUTED = 2
    FAINT = 3
    ACCENT = 4
    GOOD = 5
    WARNING = 6
    CRITICAL = 7


class Paper(IntEnum):
    PLAIN = 0
    BAR = 1
    CHOSEN = 2


def series_ink(number: int) -> int:
    return len(Ink) + number % SERIES_COUNT


def pale(ink: int) -> int:
    """A series' ink for what lies behind its line."""
    return ink + SERIES_COUNT if len(Ink) <= ink < len(Ink) + SERIES_COUNT else ink
