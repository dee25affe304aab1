"""Laying out text: wrapping, and fitting the most important parts into a line."""

import re
from collections.abc import Iterable, Sequence

from watchtrain.charts.grid import SECOND_HALF, Span, laid_out, width_of
from watchtrain.charts.inks import Ink

Line = list[Span]

GAP: Span = ("  ", Ink.TEXT)
_WORD = re.compile(r" *[^ ]+| +")


def wrapped(spans: Iterable[Span], width: int, indent: int = 0) -> list[Line]:
    """Broken at spaces, and within words that are longer than a line. `indent` is for later lines."""
    width = max(width, 2)
    indent = min(indent, width // 2)
    lines: list[Line] = [[]]
    used = 0
    for text, ink in spans:
        for word in _WORD.findall(laid_out(text)):
            while used + len(word) > width:
                if len(word) > width - indent and used < width - 1:
                    fits = width - used - (word[width - used] == SECOND_HALF)
                    lines[-1].append((word[:fits].replace(SECOND_HALF, ""), ink))
                    word = word[fits:]
                lines.append([(" " * indent, ink)])
                used, word = indent, word.lstrip(" ")
                if indent >= width - 1:
                    break
            lines[-1].append((word.replace(SECOND_HALF, ""), ink))
            used += len(word)
    return lines


def at_most(lines: list[Line], count: int) -> list[Line]:
    """What does not fit goes on the last line, to be cut there with an ellipsis."""
    if len(lines) <= count:
        return lines
    return [*lines[: count - 1], [*lines[count - 1], (" ", Ink.TEXT), *lines[count][1:], (" …", Ink.MUTED)]]


def shortened(line: Line, width: int) -> Line:
    """The whole words that fit."""
    return wrapped(line, width)[0]


def flowed(items: Sequence[Line], width: int, most: int) -> list[Line]:
    """Whole items side by side, on `most` lines. The first is always there."""
    lines: list[Line] = [list(items[0])]
    for item in items[1:]:
        if width_of([*lines[-1], GAP, *item]) <= width:
            lines[-1] += [GAP, *item]
        elif len(lines) < most:
            lines.append(list(item))
        else:
            lines[-1].append((" …" * (width_of(lines[-1]) + 2 <= width), Ink.MUTED))
            break
    return lines


def fitted(items: Sequence[tuple[int, Line]], width: int) -> Line:
    """Side by side and in order, without those of the highest numbers until the rest fits."""
    kept = [(rank, item, width_of(item) + 2) for rank, item in items if item]
    while len(kept) > 1 and sum(size for _, _, size in kept) - 2 > width:
        kept.remove(max(reversed(kept), key=lambda entry: entry[0]))
    return [span for _, item, _ in kept for span in (GAP, *item)][1:]


def labelled(label: str, figure: str, ink: int = Ink.TEXT) -> Line:
    return [(f"{label} ", Ink.MUTED), (figure, ink)]


def bar(share: float, width: int, ink: int) -> Line:
    done = round(min(max(share, 0.0), 1.0) * width)
    return [("━" * done, ink), ("─" * (width - done), Ink.FAINT)]
