"""Stacks and source code as lines of text."""

import itertools
from collections.abc import Sequence

from watchtrain.charts.inks import Ink
from watchtrain.records.stacks import Excerpt, Frame, Stack, grouped
from watchtrain.report.stacks import stack_heading
from watchtrain.tui.prose import Line

_LIBRARY_FRAMES_KEPT = 4


def stack_lines(stacks: Sequence[Stack]) -> list[Line]:
    """Processes that are at the same place are listed together."""
    lines: list[Line] = []
    for group in grouped(stacks):
        heading, *details = stack_heading(group, several_ranks=True)
        lines += [[(heading, Ink.STRONG), *((f" · {detail}", Ink.MUTED) for detail in details)]]
        lines += [*frame_lines(group[0].frames), []]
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
