"""Stacks as text and as JSON. Processes that are at the same place are listed together."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from watchtrain.common import formatting
from watchtrain.records.stacks import ACTIVITIES, Stack, grouped

_INNERMOST_FRAMES = 2


def stack_heading(group: Sequence[Stack], *, several_ranks: bool) -> list[str]:
    """Whose stack it is, and then the details."""
    first = group[0]
    who = "loader worker" if first.worker else "trainer"
    title = f"{who} (pid {first.pid})" if len(group) == 1 else f"{len(group)} {who}s"
    if several_ranks:
        title += f", {formatting.ranks({stack.rank for stack in group})}"
    details = [] if first.activity == "unknown" else [ACTIVITIES[first.activity]]
    if age := max(stack.age_seconds for stack in group):
        details.append(f"last sample, {formatting.duration(age)} old")
    return [title, *details]


def stack_lines(stacks: Iterable[Stack], *, several_ranks: bool, whole: bool = False) -> Iterator[str]:
    """Unless `whole`, libraries' frames are left out but for the innermost."""
    for group in grouped(stacks):
        first = group[0]
        title, *details = stack_heading(group, several_ranks=several_ranks)
        yield f"{title}: {'; '.join(details)}" if details else title
        for number, frame in enumerate(first.frames, 1):
            if whole or frame.own or number > len(first.frames) - _INNERMOST_FRAMES:
                yield f"  {'>' if frame is first.where else ' '} {frame.place} in {frame.function}"
                if frame.text:
                    yield f"        {frame.text}"
        if not first.frames:
            yield "    no stack could be had"


def stack_json(stack: Stack) -> dict[str, Any]:
    return {**stack._asdict(), "frames": [frame._asdict() for frame in stack.frames]}
