"""Plain-text layout for the commands."""

import time
from collections.abc import Iterable, Iterator, Sequence

from watchtrain.model import words
from watchtrain.records.stacks import ACTIVITIES, Stack, grouped


def say(lines: Iterable[str]) -> None:
    for line in lines:
        print(words.printable(line))


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    rows = [[words.printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def progress(step: int, total_steps: int | None) -> str:
    return (
        f"{step:,}/{total_steps:,} ({min(100 * step // total_steps, 100)}%)" if total_steps else f"{step:,}"
    )


def clock(moment: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
    except (OverflowError, OSError, ValueError):
        return words.UNKNOWN


def stack_lines(stacks: Iterable[Stack], *, several_ranks: bool, whole: bool = False) -> Iterator[str]:
    """Processes at the same place are listed together. Unless `whole`, libraries' frames are left out
    but for the innermost."""
    for group in grouped(stacks):
        first = group[0]
        who = "loader worker" if first.worker else "trainer"
        title = f"{who} (pid {first.pid})" if len(group) == 1 else f"{len(group)} {who}s"
        title += f", {words.ranks({stack.rank for stack in group})}" if several_ranks else ""
        title += f": {ACTIVITIES[first.activity]}" if first.activity != "unknown" else ""
        age = max(stack.age_seconds for stack in group)
        yield title + (f" (last sample, {words.duration(age)} old)" if age else "")
        for number, frame in enumerate(first.frames, 1):
            if whole or frame.own or number > len(first.frames) - 2:
                yield f"  {'>' if frame is first.where else ' '} {frame.place} in {frame.function}"
                if frame.text:
                    yield f"        {frame.text}"
        if not first.frames:
            yield "    no stack could be had"
