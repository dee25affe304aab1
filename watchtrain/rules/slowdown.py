"""`slowdown`: steps take longer than they used to, suddenly or by degrees."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.hot_lines import HotLine, hot_lines
from watchtrain.model.rank import Rank
from watchtrain.model.table import Table
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.rules.rule import Context, Rule

# Rows are seconds, or steps where those are slower. A level is the median of a block of rows.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 4, 60
_MIN_RECENT_ROWS = 6
_BLOCKS_WANTED = 20
# A few seconds give a poor measure of the usual pace, so a young run must slow down by more.
_YOUNG_ROWS, _TIMES_IF_YOUNG = 40, 1.2
_CLEARS_AT = 0.85  # of the threshold
_MIN_RISE_SECONDS = 2e-4
_ONSET_RATIO = 1.15
_MIN_SHARE_OF_RISE = 0.3
_CONTENDED_SECONDS = 120.0

_Span = tuple[float, float]


class _Rise(NamedTuple):
    before_seconds: float
    now_seconds: float
    before: _Span
    now: _Span
    onset_step: int
    onset_time: float
    sudden: bool


def check(context: Context) -> Iterator[Finding]:
    rank = context.ranks[0]
    ratio = context.thresholds.slowdown_ratio * (_CLEARS_AT if context.is_firing("slowdown") else 1)
    rise = _rise(rank.history.pace.between(rank.started + rank.clock_shift), max(ratio, 1.01))
    if rise is None or _batches_grew_as_much(rank, rise):
        return
    added = rise.now_seconds - rise.before_seconds
    before, now = timing.pace(rank, *rise.before), timing.pace(rank, *rise.now)
    if before is None or now is None:
        return
    waits = (now.wait_seconds or 0.0) - (before.wait_seconds or 0.0) > added / 2
    line = _grown_line(rank, rise, worker=True) if waits else None
    line = line or _grown_line(rank, rise, worker=False)
    contended = _lost_to_other_jobs(rank, rise) > added / 2
    message = (
        f"Steps take {formatting.duration(rise.now_seconds)}, "
        f"{rise.now_seconds / rise.before_seconds:.1f} times "
        f"as long as before step {rise.onset_step:,}"
    )
    if contended:
        message += ": other processes are taking its cores"
        advice = "See what else runs on this machine, or ask for cores of the job's own."
    else:
        message += ": the wait for batches grew" if waits else ""
        message += (
            f"{', most' if waits else ': the time grew most'} at {line.frame.short_place}" if line else ""
        )
        advice = (
            f"See what changed at step {rise.onset_step:,}: a schedule, a branch, the data or the storage."
            if rise.sudden
            else "Look for a list, tensor or graph that grows with each step and is worked through again."
        )
    manner = "at once" if rise.sudden else "by degrees"
    brief = contended and rise.now[1] - rise.onset_time < _CONTENDED_SECONDS
    yield Finding(
        "slowdown",
        "info" if brief else "warning",
        message,
        advice,
        line.frame if line and line.frame.own and not contended else None,
        (f"They took {formatting.duration(rise.before_seconds)}, and rose {manner}.",),
        step=rise.onset_step,
        time=rise.onset_time,
    )


def _rise(pace: Table, ratio: float) -> _Rise | None:
    # The first row holds the warm-up.
    levels, times = (pace["step_seconds"] / pace["steps"])[1:], pace.time
    size = int(np.clip(len(levels) // _BLOCKS_WANTED, _MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS))
    recent = max(size, _MIN_RECENT_ROWS)
    count = (len(levels) - recent) // size
    if count < 1:
        return None
    blocks = np.median(levels[: count * size].reshape(count, size), axis=1)
    # Not the very best block, where there are enough of them for that to be luck.
    best = int(np.argsort(blocks)[count // 10])
    before = float(blocks[best])
    ratio *= _TIMES_IF_YOUNG if len(levels) < _YOUNG_ROWS else 1.0
    sustained = float(np.sort(levels[-recent:])[recent // 4])
    if sustained < before * ratio or sustained - before < _MIN_RISE_SECONDS:
        return None
    now = float(np.median(levels[-recent:]))
    usual = np.flatnonzero(levels <= before * _ONSET_RATIO + (now - before) * 0.1)
    onset = min(int(usual[-1]) + 1, len(levels) - 1)
    # A run that swings, as when batches are sorted by length, has been this slow before and recovered.
    spells = np.diff(usual) - 1
    slow_spells = [
        n
        for start, n in zip(usual[:-1][spells > 0], spells[spells > 0], strict=True)
        if levels[start + 1 : start + 1 + n].max() >= before * ratio
    ]
    if len(levels) - onset <= 2 * max(slow_spells, default=0):
        return None
    return _Rise(
        before,
        now,
        (float(times[best * size]), float(times[(best + 1) * size])),
        (float(times[-recent - 1]), float(times[-1])),
        int(pace["step"][onset]) + 1,
        float(times[onset]),
        sudden=float(np.median(levels[onset : onset + 3])) > before + 0.6 * (now - before),
    )


def _batches_grew_as_much(rank: Rank, rise: _Rise) -> bool:
    before, now = timing.samples_per_second(rank, *rise.before), timing.samples_per_second(rank, *rise.now)
    return bool(before and now and now > 0.8 * before)


def _grown_line(rank: Rank, rise: _Rise, *, worker: bool) -> HotLine | None:
    def in_steps(span: _Span) -> list[HotLine]:
        # Samples are stored a second or two after they are taken.
        return hot_lines(
            rank,
            span[0] + 1,
            span[1] + 1,
            worker=worker,
            only=lambda site: site.phase in (tables.TRAINING, ""),
        )

    def seconds_a_step(lines: list[HotLine], step_seconds: float) -> list[float]:
        total = sum(line.seconds for line in lines)
        return [line.seconds / total * step_seconds for line in lines]

    earlier, later = in_steps(rise.before), in_steps(rise.now)
    before = dict(
        zip((line.frame for line in earlier), seconds_a_step(earlier, rise.before_seconds), strict=True)
    )
    growths = [
        now - before.get(line.frame, 0.0)
        for line, now in zip(later, seconds_a_step(later, rise.now_seconds), strict=True)
    ]
    if not growths or max(growths) < _MIN_SHARE_OF_RISE * (rise.now_seconds - rise.before_seconds):
        return None
    return later[growths.index(max(growths))]


def _lost_to_other_jobs(rank: Rank, rise: _Rise) -> float:
    """The seconds a step that it waits for a core more than it did, while using no more of them itself."""
    before, now = (rank.table(tables.PROCESSES).between(*span) for span in (rise.before, rise.now))

    def used(rows: Table) -> float:
        return (rows.mean("cpu_cores") or 0.0) + (rows.mean("worker_cpu_cores") or 0.0)

    if used(now) >= used(before):
        return 0.0
    queued_before, queued_now = (min(rows.mean("queued_cores") or 0.0, 1.0) for rows in (before, now))
    return queued_now * rise.now_seconds - queued_before * rise.before_seconds


RULES = (Rule("slowdown", check, scope="run", clear_after_seconds=10.0),)
