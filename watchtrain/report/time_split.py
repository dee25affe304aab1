"""Where the time went: the names of the parts, and the hottest lines."""

from collections.abc import Iterator

from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.hot_lines import hot_lines
from watchtrain.model.rank import Rank
from watchtrain.report import layout

# For the keys of `timing.measured_seconds`, in the order shown.
LABELS = {
    "data_wait": "data wait",
    "compute": "compute",
    "steps": "steps",
    "rollout": "rollouts",
    "validation": "validation",
    "checkpoint": "checkpoint",
    "other": "other",
}
# The parts that hold forward, backward and optimizer.
STEP_PARTS = ("compute", "steps")
# Judgements of what fits a terminal, and is worth a row.
MAX_HOT_LINES = 8
_MIN_LINE_SHARE = 0.01
_MAX_CODE_LENGTH = 60


def split_lines(rank: Rank) -> Iterator[str]:
    if timing.pace(rank) is None:
        return
    measured = timing.measured_seconds(rank)
    if not measured:
        yield "Time: unknown, since only whole steps were timed"
        return
    total = sum(measured.values())
    within = ", ".join(
        f"{name} {formatting.percent(seconds / total)}"
        for name, seconds in timing.compute_parts(rank).items()
    )
    parts = []
    for name, seconds in measured.items():
        detail = f" ({within})" if within and name in STEP_PARTS else ""
        parts.append(f"{LABELS[name]} {formatting.percent(seconds / total)}{detail}")
    parts += [
        f"{LABELS[name]} unknown"
        for name in ("data_wait", "validation", "checkpoint")
        if name not in measured
    ]
    yield f"{'Time of a step' if rank.host.is_log else 'Time'}: {' · '.join(parts)}"


def hot_line_tables(rank: Rank) -> Iterator[str]:
    if timing.pace(rank) is None:
        return
    for worker, title in ((False, "Lines, by share of the trainer's time:"), (True, "In loader workers:")):
        rows = [
            (
                f"{formatting.percent(line.share):>6}",
                line.frame.short_place,
                line.frame.text[:_MAX_CODE_LENGTH],
                line.note,
            )
            for line in hot_lines(rank, worker=worker)[:MAX_HOT_LINES]
            if line.share >= _MIN_LINE_SHARE
        ]
        if rows:
            yield from ("", title, *layout.columns(rows))
