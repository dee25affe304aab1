"""Coloured lines of text: wrapping and fitting them, icons, stacks and source code."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from watchtrain.records.findings import Finding, Severity
from watchtrain.records.lifecycle import State
from watchtrain.records.stacks import Excerpt, Frame, Stack, grouped
from watchtrain.report.stacks import stack_heading
from watchtrain.tui.canvas import SECOND_HALF, Span, cell_text, width_of
from watchtrain.tui.theme import Color, Palette, rich_style

Line = list[Span]

GAP: Span = ("  ", Color.TEXT)
_LIBRARY_FRAMES_KEPT = 4
_NUMBER_OR_PLACE = re.compile(r"\W*\d.*|.*:\d+\W*")

# States and severities have an icon and a word as well as a colour.
SEVERITY_ICONS: dict[Severity, Span] = {
    "info": ("○", Color.ACCENT),
    "warning": ("▲", Color.WARNING),
    "critical": ("✕", Color.CRITICAL),
}
_STATE_ICONS: dict[State, Span] = {
    "running": ("●", Color.GOOD),
    "finished": ("✓", Color.ACCENT),
    "ended": ("○", Color.MUTED),
    "failed": ("✕", Color.CRITICAL),
    "killed": ("✕", Color.CRITICAL),
    "lost": ("?", Color.WARNING),
}


def state_span(state: State, *, stalled: bool = False) -> Span:
    if stalled and state == "running":
        return "▲ stalled", Color.WARNING
    icon, color = _STATE_ICONS[state]
    return f"{icon} {state}", color


def kind_span(kind: str, severity: Severity) -> Span:
    icon, color = SEVERITY_ICONS[severity]
    return f"{icon} {kind}", color


def finding_span(finding: Finding) -> Span:
    if not finding.active:
        return f"✓ {finding.kind}", Color.MUTED
    return kind_span(finding.kind.upper(), finding.severity)


def rich_text(lines: Sequence[Line], palette: Palette) -> Text:
    """All text on its way to Textual's widgets passes through here, and so is shown and never obeyed."""
    result = Text(no_wrap=True, end="")
    for number, line in enumerate(lines):
        if number:
            result.append("\n")
        for text, color in line:
            result.append(cell_text(text).replace(SECOND_HALF, ""), rich_style(palette, color))
    return result


def wrapped(spans: Iterable[Span], width: int, indent: int = 0) -> list[Line]:
    """Broken at spaces, and within words that are longer than a line. `indent` is for later lines."""
    pieces = [(cell_text(text), color) for text, color in spans]
    indent = min(indent, width // 2)
    ranges = _line_ranges("".join(text for text, _ in pieces), width, indent)
    first, *later = (_slice(pieces, start, end) for start, end in ranges)
    return [first, *([(" " * indent, Color.TEXT), *line] for line in later)]


def wrapped_text(text: str, width: int) -> list[str]:
    cells = cell_text(text)
    return [cells[start:end].replace(SECOND_HALF, "") for start, end in _line_ranges(cells, width, 0)]


def at_most(lines: list[Line], count: int, width: int) -> list[Line]:
    """Ends with an ellipsis where lines are left out."""
    if len(lines) <= count:
        return lines
    return [*lines[: count - 1], _cut(lines[count - 1], width)]


def shortened(line: Line, width: int) -> Line:
    return line if width_of(line) <= width else _cut(line, width)


def _cut(line: Line, width: int) -> Line:
    """Never within a number or a place in the code, since half of one misleads."""
    pieces = [(cell_text(text), color) for text, color in line]
    cells = "".join(text for text, _ in pieces)
    end = max(width - 1, 0)
    word_start = cells.rfind(" ", 0, end + 1) + 1
    word = cells[word_start:].partition(" ")[0]
    if 0 < word_start < end < len(cells) and _NUMBER_OR_PLACE.fullmatch(word):
        end = word_start
    if cells.startswith(SECOND_HALF, end):
        end -= 1
    return [*_slice(pieces, 0, len(cells[:end].rstrip(" "))), ("…", Color.MUTED)]


def _line_ranges(cells: str, width: int, indent: int) -> Iterator[tuple[int, int]]:
    start = 0
    room = max(width, 2)  # a wide character must fit
    while len(cells) - start > room:
        end = start + len(cells[start : start + room + 1].rpartition(" ")[0].rstrip(" "))
        if end == start:
            end = start + room - 1 if cells[start + room] == SECOND_HALF else start + room
        yield start, end
        start = end
        while cells.startswith(" ", start):
            start += 1
        room = max(width - indent, 2)
    if start < len(cells) or not cells:
        yield start, len(cells)


def _slice(pieces: Line, start: int, end: int) -> Line:
    """The pieces have one character for each cell."""
    line = []
    offset = 0
    for text, color in pieces:
        if part := text[max(start - offset, 0) : max(end - offset, 0)]:
            line.append((part.replace(SECOND_HALF, ""), color))
        offset += len(text)
    return line


def flowed(items: Sequence[Line], width: int, max_lines: int) -> list[Line]:
    """Whole items side by side, on `max_lines` lines. The first is always there."""
    lines: list[Line] = [list(items[0])]
    for item in items[1:]:
        if width_of([*lines[-1], GAP, *item]) <= width:
            lines[-1] += [GAP, *item]
        elif len(lines) < max_lines:
            lines.append(list(item))
        else:
            if width_of(lines[-1]) + 2 <= width:
                lines[-1].append((" …", Color.MUTED))
            break
    return lines


def fitted(items: Sequence[tuple[int, Line]], width: int) -> Line:
    """Side by side and in order, without those of the highest numbers until the rest fits."""
    kept = [(rank, item, width_of(item) + 2) for rank, item in items if item]
    while len(kept) > 1 and sum(size for _, _, size in kept) - 2 > width:
        kept.remove(max(reversed(kept), key=lambda entry: entry[0]))
    return [span for _, item, _ in kept for span in (GAP, *item)][1:]


def labelled(label: str, figure: str, color: int = Color.TEXT) -> Line:
    return [(f"{label} ", Color.MUTED), (figure, color)]


def bar(share: float, width: int, color: int) -> Line:
    done = round(min(max(share, 0.0), 1.0) * width)
    return [("━" * done, color), ("─" * (width - done), Color.FAINT)]


def stack_lines(stacks: Sequence[Stack]) -> list[Line]:
    """Processes that are at the same place are listed together."""
    lines: list[Line] = []
    for group in grouped(stacks):
        heading, *details = stack_heading(group, several_ranks=True)
        lines += [[(heading, Color.STRONG), *((f" · {detail}", Color.MUTED) for detail in details)]]
        lines += [*frame_lines(group[0].frames), []]
    return lines[:-1]


def frame_lines(frames: Sequence[Frame]) -> list[Line]:
    """Innermost first, with the user's own lines standing out."""
    lines: list[Line] = []
    for own, stretch in itertools.groupby(reversed(frames), lambda frame: frame.own):
        listed = list(stretch)
        kept = listed if own or len(listed) <= _LIBRARY_FRAMES_KEPT + 1 else listed[:_LIBRARY_FRAMES_KEPT]
        for frame in kept:
            place = (f"  {frame.short_place}", Color.ACCENT if own else Color.MUTED)
            lines.append(
                [place, (f" in {frame.function}", Color.MUTED), (f"  {frame.text.strip()}", Color.TEXT)]
            )
        if len(kept) < len(listed):
            lines.append([(f"  … {len(listed) - len(kept)} more in libraries", Color.MUTED)])
    return lines


def source_lines(where: Frame, source: Excerpt | None) -> list[Line]:
    source = source or Excerpt(where.line, (where.text,) if where.text else ())
    digits = len(str(source.first_line + len(source.lines)))
    return [
        [
            (
                f"{'▸' if number == where.line else ' '} {number:>{digits}}",
                Color.ACCENT if number == where.line else Color.MUTED,
            ),
            (" │ ", Color.FAINT),
            (text.rstrip().expandtabs(4), Color.STRONG if number == where.line else Color.TEXT),
        ]
        for number, text in enumerate(source.lines, source.first_line)
    ]
