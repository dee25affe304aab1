"""Stacks and source code as lines of text."""

import itertools
from collections.abc import Sequence

from watchtrain.charts.inks import Ink
from watchtrain.model import words
from watchtrain.records.stacks import ACTIVITIES, Excerpt, Frame, Stack, grouped
from watchtrain.tui.prose import Line

_LIBRARY_FRAMES_KEPT = 4


def stack_lines(stacks: Sequence[Stack]) -> list[Line]:
    """Processes that are at the same place are listed together."""
    lines: list[Line] = []
    for group in grouped(stacks):
        first = group[0]
        who = words.counted(len(group), "worker") + " of " if first.worker else ""
        details = [
            f"pid {first.pid}" if len(group) == 1 else "",
            ACTIVITIES[first.activity] * (first.activity != "unknown"),
            f"{words.duration(first.age_seconds)} old" if first.age_seconds else "",
        ]
        heading = who + words.ranks({stack.rank for stack in group})
        lines += [[(heading, Ink.STRONG), *((f" · {detail}", Ink.MUTED) for detail in details if detail)]]
        lines += [*frame_lines(first.frames), []]
    return lines[:-1]


def frame_lines(frames: Sequence[Frame]) -> list[Line]:
    """Innermost first, with the user's own lines standing out."""
    lines: list[Line] = []
    for own, stretch in itertools.groupby(reversed(frames), lambda frame: frame.own):
        listed = list(stretch)
        shown = listed if own or len(listed) <= _LIBRARY_FRAMES_KEPT + 1 else listed[:_LIBRARY_FRAMES_KEPT]
        for frame in shown:
            place = (f"  {frame.short_place}", Ink.ACCENT if own else Ink.MUTED)
            lines.append([place, (f" in {frame.function}", Ink.MUTED), (f"  {frame.text.strip()}", Ink.TEXT)])
        if len(shown) < len(listed):
            lines.append([(f"  … {len(listed) - len(shown)} more in libraries", Ink.MUTED)])
    return lines


def source_lines(where: Frame, source: Excerpt | None) -> list[Line]:
    source = source or Excerpt(where.line, (where.text,) * bool(where.text))
    digits = len(str(source.first_line + len(source.lines)))
    return [
        [
            (
                f"{'▸' if number == where.line else ' '} {number:>{digits}}",
                Ink.ACCENT if number == where.line else Ink.MUTED,
            ),
            (" │ ", Ink.FAINT),
            (text.rstrip().expandtabs(4), Ink.STRONG if number == where.line else Ink.TEXT),
        ]
        for number, text in enumerate(source.lines, source.first_line)
    ]
