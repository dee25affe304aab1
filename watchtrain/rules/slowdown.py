"""`slowdown`: steps take longer than they used to, suddenly or by degrees."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.hot_lines import HotLine, hot_lines
from watchtrain.model.rank import Rank
from watchtrain.model.table import Indices, Table
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.rows import Floats
from watchtrain.rules.rule import Context, Rule
from watchtrain.rules.stats import block_medians, median, used_cores

# The limits are judgements, unless a comment gives their source.
# A row is a second, or a step where steps are slower than that. The run is cut into about this many
# blocks of rows, and each block's median is a level.
_BLOCKS_WANTED = 20
_MIN_BLOCK_ROWS = 4
_MAX_BLOCK_ROWS = 60
_MIN_RECENT_ROWS = 6
# The usual level is that of the best block after this share of them, since the very best may be luck.
_LUCKY_SHARE = 0.1
# A few seconds give a poor measure of the usual pace, so a young run must slow down by more.
_YOUNG_ROWS = 40
_TIMES_IF_YOUNG = 1.2
# A finding clears only below this multiple of its threshold, so that it does not flicker.
_CLEARS_AT = 0.85
# Whatever the threshold, a step must take longer than it did, and by more than timers jitter.
_MIN_RATIO = 1.01
_MIN_RISE_SECONDS = 2e-4
# Slow steps are no slowdown while they still get through this share of the samples a second.
_MIN_THROUGHPUT_SHARE = 0.8
# A row counts as usual up to this multiple of the usual level, plus this share of the rise.
_ONSET_RATIO = 1.15
_ONSET_SHARE_OF_RISE = 0.1
# A run that swings, as when batches are sorted by length, must stay slow this much longer than ever before.
_TIMES_EARLIER_SPELL = 2

# These only word the finding.
# A rise is sudden if this share of it is there within so many rows.
_SUDDEN_SHARE = 0.6
_SUDDEN_ROWS = 3
# A line is named if it accounts for this share of the rise.
_MIN_SHARE_OF_RISE = 0.3
# Other people's jobs come and go, so cores lost to them are only information for this long.
_CONTENDED_SECONDS = 120.0
# The trainer sends its samples about this long after it took them.
_SAMPLE_DELAY_SECONDS = 1.0

_Span = tuple[float, float]


class _Slowing(NamedTuple):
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
    rise = _rise(rank.attempt_pace, max(ratio, _MIN_RATIO))
    if rise is None:
        return
    added = rise.now_seconds - rise.before_seconds
    before = timing.pace_in_attempt(rank, *rise.before)
    now = timing.pace_in_attempt(rank, *rise.now)
    if before is None or now is None:
        return
    throughput = _throughput(rank, rise.before, before)
    if throughput and _throughput(rank, rise.now, now) > _MIN_THROUGHPUT_SHARE * throughput:
        return  # the batches have grown as much as the steps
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
        if waits:
            message += ": the wait for batches grew"
        if line:
            message += f"{', most' if waits else ': the time grew most'} at {line.frame.short_place}"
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


def _rise(pace: Table, ratio: float) -> _Slowing | None:
    # The first row holds the warm-up.
    levels = (pace["step_seconds"] / pace["steps"])[1:]
    times = pace.time
    size = int(np.clip(len(levels) // _BLOCKS_WANTED, _MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS))
    recent = max(size, _MIN_RECENT_ROWS)
    count = (len(levels) - recent) // size
    if count < 1:
        return None
    blocks = block_medians(levels[: count * size], size)
    best = int(np.argsort(blocks)[int(count * _LUCKY_SHARE)])
    before = float(blocks[best])
    ratio *= _TIMES_IF_YOUNG if len(levels) < _YOUNG_ROWS else 1.0
    # Three quarters of the recent rows are at least this slow.
    sustained = float(np.sort(levels[-recent:])[recent // 4])
    if sustained < before * ratio or sustained - before < _MIN_RISE_SECONDS:
        return None
    now = median(levels[-recent:])
    usual = np.flatnonzero(levels <= before * _ONSET_RATIO + (now - before) * _ONSET_SHARE_OF_RISE)
    onset = min(int(usual[-1]) + 1, len(levels) - 1)
    if len(levels) - onset <= _TIMES_EARLIER_SPELL * _longest_slow_spell(levels, usual, before * ratio):
        return None
    return _Slowing(
        before,
        now,
        (float(times[best * size]), float(times[(best + 1) * size])),
        (float(times[-recent - 1]), float(times[-1])),
        int(pace["step"][onset]) + 1,
        float(times[onset]),
        sudden=median(levels[onset : onset + _SUDDEN_ROWS]) > before + _SUDDEN_SHARE * (now - before),
    )


def _longest_slow_spell(levels: Floats, usual: Indices, slow_seconds: float) -> int:
    """In rows, among the spells that reached `slow_seconds` and then came back to the usual level."""
    has_gap = np.diff(usual) > 1
    spells = (
        levels[start + 1 : stop] for start, stop in zip(usual[:-1][has_gap], usual[1:][has_gap], strict=True)
    )
    return max((len(spell) for spell in spells if spell.max() >= slow_seconds), default=0)


def _throughput(rank: Rank, span: _Span, pace: timing.Pace) -> float:
    """Samples a second, or 0 if they are not counted."""
    seconds = pace.step_seconds * pace.steps
    return (rank.counter_total("samples", *span) or 0.0) / seconds if seconds else 0.0


def _grown_line(rank: Rank, rise: _Slowing, *, worker: bool) -> HotLine | None:
    def seconds_a_step(span: _Span, step_seconds: float) -> dict[HotLine, float]:
        start, end = (time + _SAMPLE_DELAY_SECONDS for time in span)
        lines = hot_lines(
            rank, start, end, worker=worker, only=lambda site: site.phase in (tables.TRAINING, "")
        )
        total = sum(line.seconds for line in lines)
        return {line: line.seconds / total * step_seconds for line in lines}

    before = {
        line.frame: seconds for line, seconds in seconds_a_step(rise.before, rise.before_seconds).items()
    }
    now = seconds_a_step(rise.now, rise.now_seconds)
    growths = {line: seconds - before.get(line.frame, 0.0) for line, seconds in now.items()}
    line = max(growths, key=growths.__getitem__, default=None)
    is_enough = line and growths[line] >= _MIN_SHARE_OF_RISE * (rise.now_seconds - rise.before_seconds)
    return line if is_enough else None


def _lost_to_other_jobs(rank: Rank, rise: _Slowing) -> float:
    """The seconds a step that it waits for a core more than it did, while using no more of them itself."""
    before, now = (rank.table(tables.PROCESSES).between(*span) for span in (rise.before, rise.now))
    if used_cores(now) >= used_cores(before):
        return 0.0
    queued_before, queued_now = (min(rows.mean("queued_cores") or 0.0, 1.0) for rows in (before, now))
    return queued_now * rise.now_seconds - queued_before * rise.before_seconds


RULES = (Rule("slowdown", check, scope="run", clear_after_seconds=10.0),)
