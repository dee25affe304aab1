"""`pauses`: something other than training keeps taking a large share of the time.

What the time goes to is known from the checkpoint phase, the garbage collector's timer, or the library
function that the samples were in. A name that the user chose, or the text of a line, decides nothing.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from watchtrain.common import formatting
from watchtrain.model.hot_lines import hot_lines
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.observations import Loader
from watchtrain.records.stacks import Frame, Site
from watchtrain.rules.rule import Context, Rule

# The limits are judgements, unless a comment gives their source.
_MIN_SECONDS = 6.0
_WINDOW_SECONDS = 120.0
# A pause must come this often to be a habit. The window grows to hold the second number of rare ones.
_MIN_TIMES = 3
_WINDOW_TIMES = 6
# A collector averages a table's older rows, so only this many of the latest are single pauses.
_MAX_TIMES = 2000
# No pause counts for more than this multiple of the second longest, since one freak is no pattern.
_MAX_RATIO_TO_SECOND_LONGEST = 2
# A finding clears only below this multiple of its threshold, so that it does not flicker.
_CLEARS_AT = 0.8
# An epoch's start is a pause if its first batch takes this long, and this many times as long as the others.
_MIN_EPOCH_START_SECONDS = 0.02
_MIN_EPOCH_START_RATIO = 3
# In a shorter epoch there are too few others to compare with, and the wait counts for `input-bound`.
MIN_EPOCH_BATCHES = 3
# While a GPU is this busy, a call that logs the loss is only waiting for the GPU's work.
_BUSY_GPU = 0.7

_CHECKPOINTS = "checkpoints"
_LOGGING = "logging"
_GARBAGE = "garbage collection"
_EPOCH_STARTS = "epoch starts"
_ADVICE = {
    _CHECKPOINTS: "Save less often, or copy the state and write it in the background.",
    _LOGGING: "Log every so many steps, and keep images, histograms and plots for the end of an epoch.",
    _GARBAGE: "Take gc.collect() and empty_cache() out of the loop, and call gc.freeze() after loading.",
}
# Libraries' functions, as the sampler names them: Class.method, or package.function. Before Python 3.11
# it has only the second form.
_CALLS = {
    _CHECKPOINTS: re.compile(
        r"torch\.save|numpy\.savez?(_compressed)?|joblib\.dump|safetensors\.save_\w+"
        r"|\w+\.(save_pretrained|save_state|save_checkpoint|save_model)"
    ),
    _LOGGING: re.compile(
        r"(logging|Logger|LoggerAdapter|loguru|wandb|mlflow|SummaryWriter|tensorboardX|matplotlib|Figure|Axes)\.\w+"
        r"|Run\.log|Accelerator\.log|torch\.add_(scalars?|images?|histogram|figure)|torchvision\.save_image"
        r"|tqdm\.(set_\w+|refresh|update|write)|(NDFrame|pandas)\.to_csv|json\.dump"
    ),
    _GARBAGE: re.compile(r"torch\.empty_cache"),
}
# Checkpoints are measured by their phase, and a run may well spend its time in the other three.
_PHASES_LEFT_OUT = (tables.CHECKPOINT, tables.VALIDATION, tables.TEST, tables.STARTUP)


class _Pause(NamedTuple):
    what: str
    share: float
    where: Frame | None = None
    evidence: tuple[str, ...] = ()


class _Recurring(NamedTuple):
    share: float  # of the time
    mean_seconds: float
    since: float


def check(context: Context) -> Iterator[Finding]:
    rank = context.ranks[0]
    steps = rank.attempt_pace
    if not len(steps) or rank.now - steps.time[0] < _MIN_SECONDS:
        return
    since = max(float(steps.time[0]), rank.now - _WINDOW_SECONDS)
    limit = context.thresholds.pauses_share * (_CLEARS_AT if context.is_firing("pauses") else 1)
    pauses = [
        *_checkpoints(rank),
        *_epoch_starts(rank),
        *_collections(rank, since, limit),
        *_calls(rank, since, limit),
    ]
    worst = max(pauses, key=lambda pause: pause.share, default=None)
    if worst is None or worst.share < limit:
        return
    place = (
        f", most of it at {worst.where.short_place}" if worst.where and worst.what != _EPOCH_STARTS else ""
    )
    message = f"{formatting.percent(min(worst.share, 1))} of the time goes to {worst.what}{place}"
    advice = _epoch_start_advice(rank) if worst.what == _EPOCH_STARTS else _ADVICE[worst.what]
    yield Finding("pauses", "warning", message, advice, worst.where, worst.evidence)


def _recurring(rank: Rank, table_name: str, label: str, column: str) -> _Recurring | None:
    """The first of them is left out, as it is often the slowest."""
    table = rank.table(table_name, label).between(rank.started)
    if len(table) < _MIN_TIMES:
        return None
    first = min(int(table.time.searchsorted(rank.now - _WINDOW_SECONDS)), max(len(table) - _WINDOW_TIMES, 0))
    first = max(first, len(table) - _MAX_TIMES)
    since = float(table.time[first])
    lengths = table[column][first + 1 :]
    seconds = float(lengths.clip(max=sorted(lengths)[-2] * _MAX_RATIO_TO_SECOND_LONGEST).sum())
    return _Recurring(seconds / max(rank.now - since, _MIN_SECONDS / 2), seconds / len(lengths), since)


def _checkpoints(rank: Rank) -> Iterator[_Pause]:
    if found := _recurring(rank, tables.PHASES, tables.CHECKPOINT, "seconds"):
        share, mean, since = found
        where = _hottest_own_line(rank, since, lambda site: site.phase == tables.CHECKPOINT)
        yield _Pause(_CHECKPOINTS, share, where, (f"Each takes {formatting.duration(mean)}.",))


def _hottest_own_line(rank: Rank, since: float, only: Callable[[Site], bool]) -> Frame | None:
    return next((line.frame for line in hot_lines(rank, since, only=only) if line.frame.own), None)


def _epoch_starts(rank: Rank) -> Iterator[_Pause]:
    found = _recurring(rank, tables.EPOCHS, "", "first_wait_seconds")
    if found is None or found.mean_seconds <= _MIN_EPOCH_START_SECONDS:
        return
    epochs = rank.table(tables.EPOCHS).between(found.since)
    if (epochs.last("batches") or 0) < MIN_EPOCH_BATCHES:
        return
    batch_seconds = (epochs.total("seconds") - epochs.total("first_wait_seconds")) / epochs.total("batches")
    if found.mean_seconds > _MIN_EPOCH_START_RATIO * batch_seconds:
        where = next((loader.where for loader in rank.facts(Loader) if loader.phase == tables.TRAINING), None)
        evidence = f"Each epoch waits {formatting.duration(found.mean_seconds)} for its first batch."
        yield _Pause(_EPOCH_STARTS, found.share, where, (evidence,))


def _epoch_start_advice(rank: Rank) -> str:
    if any(loader.num_workers and not loader.persistent_workers for loader in rank.facts(Loader)):
        return "The loader starts new workers for each epoch: set persistent_workers=True."
    return "Move set-up out of the dataset's __iter__ and the sampler, or make epochs longer."


def _parts(rank: Rank, since: float) -> list[tuple[float, float]]:
    """The time since then, cut where steps were made, so that one long pause falls into one part."""
    times = rank.attempt_pace.between(since).time
    if len(times) < _MIN_TIMES:
        return []
    cuts = [float(times[len(times) * part // _MIN_TIMES - 1]) for part in range(1, _MIN_TIMES)]
    return list(itertools.pairwise([since, *cuts, rank.now]))


def _collections(rank: Rank, since: float, limit: float) -> Iterator[_Pause]:
    """Like `_calls`, it wants half of the limit in every part of the time, which one long pause lacks."""

    def share(start: float, end: float) -> float:
        return (rank.counter_total("gc_seconds", start, end) or 0.0) / (end - start)

    shares = [share(start, end) for start, end in _parts(rank, since)]
    if min(shares, default=0.0) > limit / 2:
        # The timer has decided; the text only tells which line to show.
        where = _hottest_own_line(rank, since, lambda site: "gc.collect" in site.frame.text)
        yield _Pause(_GARBAGE, share(since, rank.now), where)


def _calls(rank: Rank, since: float, limit: float) -> Iterator[_Pause]:
    uses = [
        table.between(since).mean("utilization") or 0.0 for table in rank.host.tables(tables.GPU).values()
    ]
    if max(uses, default=0.0) > _BUSY_GPU:
        return
    sites_by_kind: dict[str, set[Site]] = {}
    for site in rank.profile.seconds(since):
        if what := _kind_of(site):
            sites_by_kind.setdefault(what, set()).add(site)
    for what, sites in sites_by_kind.items():
        share = _share_of(sites, rank, since, rank.now)
        shares = (_share_of(sites, rank, start, end) for start, end in _parts(rank, since))
        if share >= limit and min(shares, default=0.0) > limit / 2:
            yield _Pause(what, share, _hottest_own_line(rank, since, sites.__contains__))


def _share_of(sites: set[Site], rank: Rank, start: float, end: float) -> float:
    return sum(line.share for line in hot_lines(rank, start, end, only=sites.__contains__))


def _kind_of(site: Site) -> str | None:
    if site.worker or site.fetching or site.phase in _PHASES_LEFT_OUT:
        return None
    return next((what for what, pattern in _CALLS.items() if pattern.fullmatch(site.call)), None)


RULES = (Rule("pauses", check, scope="run", fire_after_seconds=1.5, clear_after_seconds=30.0),)
