"""`input-bound` and `oversubscribed`: too little CPU work is done in parallel, or too much."""

import math
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.hot_lines import hot_lines
from watchtrain.model.loading import LoadingStage, loading_stages
from watchtrain.model.rank import Rank
from watchtrain.model.table import Table
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.hardware import CudaDevice
from watchtrain.records.lifecycle import Threads, WorkersUseGpu
from watchtrain.records.observations import Loader
from watchtrain.records.rows import Floats
from watchtrain.records.stacks import Frame
from watchtrain.rules.pauses import MIN_EPOCH_BATCHES
from watchtrain.rules.rule import Context, Rule
from watchtrain.rules.stats import used_cores

# The limits are judgements, unless a comment gives their source.
# A row is a second, or a step where steps are slower than that.
_WINDOW_ROWS = 30
_MIN_ROWS = 6
_MIN_SECONDS = 3.0
# The share over the window counts only up to this multiple of the share in its latest third.
_MAX_RATIO_TO_LATEST = 1.25
# A finding clears only below this multiple of its threshold, so that it does not flicker.
_CLEARS_AT = 0.75
# Handing a batch over from a worker costs about this much, so below it workers cannot help.
_MIN_WAIT_SECONDS = 0.001
# A process that uses or waits for this share of a core is bound by the CPU.
_BUSY_SHARE = 0.6

# These only word the cause and the advice.
# The evidence lists so many stages of loading, each with at least this share of it.
_MAX_STAGES = 4
_MIN_STAGE_SHARE = 0.05
# Loading waits for storage if its processes are blocked on it for this share of a core, or read this much.
_MIN_STORAGE_CORES = 0.2
_MIN_READ_BYTES_PER_SECOND = 1e6
# Starting workers is worth avoiding if it takes this share of an epoch.
_MIN_RESTART_SHARE = 0.1
# Workers that wait need no core, but each costs memory: the advice goes up to this, or to twice as many.
_MAX_WAITING_WORKERS = 8
# With fewer cores than this, a rank has none to give to a worker.
_MIN_CORES_FOR_A_WORKER = 1.5
# Pinning to so few cores, on a machine that has more, is more likely a mistake than a choice.
_MAX_CORES_PINNED_BY_MISTAKE = 2

# A job is oversubscribed with this many threads or workers for each core, over so many seconds.
_CROWDED_RATIO = 2.0
_CROWDED_SECONDS = 6.0
_MIN_CROWDED_READINGS = 4


class _Starvation(NamedTuple):
    rank: Rank
    share: float
    since: float
    step: int
    wait_seconds: float  # a step
    step_seconds: float
    on_gpu: bool  # the share is the GPU's own idle time


def check_input_bound(context: Context) -> Iterator[Finding]:
    measured = [found for rank in context.ranks if (found := _starvation(rank))]
    worst = max(measured, key=lambda found: found.share, default=None)
    limit = context.thresholds.input_bound_share * (_CLEARS_AT if context.is_firing("input-bound") else 1)
    if worst is None or worst.share < limit:
        return
    rank = worst.rank
    loader = _training_loader(rank)
    stages = loading_stages(rank, worst.since)
    cause = _bottleneck(worst, loader)
    whose = "of the GPU's time" if worst.on_gpu else "of the time"
    message = f"{formatting.percent(worst.share)} {whose} goes to waiting for batches"
    if stages:
        message += f", {formatting.percent(stages[0].share)} of it {_stage_words(stages[0])}"
    evidence = [
        f"A step takes {formatting.duration(worst.step_seconds)}, "
        f"and waits {formatting.duration(worst.wait_seconds)}."
    ]
    if others := [stage for stage in stages[1:_MAX_STAGES] if stage.share >= _MIN_STAGE_SHARE]:
        shares = (
            f"{formatting.percent(stage.share)} {_stage_words(stage, stages[0].line)}" for stage in others
        )
        evidence.append(f"Loading also spends {', '.join(shares)}.")
    if cause:
        evidence.append(_BOTTLENECKS[cause])
    yield Finding(
        "input-bound",
        "warning" if worst.wait_seconds >= _MIN_WAIT_SECONDS else "info",
        message,
        " ".join(_advice(context, worst, loader, cause)),
        _where(worst, stages, loader),
        tuple(evidence),
        rank=rank.number if len(context.run.ranks) > 1 else None,
        step=None if context.is_firing("input-bound") else worst.step,
    )


_BOTTLENECKS = {
    "cpu": "Loading is bound by the CPU.",
    "storage": "Loading waits for storage, not for the CPU.",
    "waiting": "Loading hardly uses the CPU: it waits, as for storage or the network.",
}


def _starvation(rank: Rank) -> _Starvation | None:
    pace = rank.attempt_pace
    if len(pace) <= _MIN_ROWS:
        return None
    since = float(pace.time[max(len(pace) - _WINDOW_ROWS - 1, 0)])
    rows = pace.between(since)
    waits = _waits(rank, rows, since)
    seconds = rows["step_seconds"]
    steps = rows["steps"]
    if not np.isfinite(waits).all() or seconds.sum() < _MIN_SECONDS:
        return None
    # The longest wait is left out, since one long wait is a stall or a hiccup.
    usual = np.arange(len(rows)) != waits.argmax()
    latest = slice(-max(len(rows) // 3, _MIN_ROWS), None)
    host_share = min(
        waits[usual].sum() / seconds[usual].sum(),
        _MAX_RATIO_TO_LATEST * waits[latest].sum() / seconds[latest].sum(),
    )
    gpu_share = timing.gpu_wait_share(rank, since)
    share = float(host_share) if gpu_share is None else gpu_share
    step_seconds = float(seconds[usual].sum() / steps[usual].sum())
    first_step = int(rows["step"][0] - steps[0] + 1)
    on_gpu = gpu_share is not None
    return _Starvation(rank, share, since, first_step, share * step_seconds, step_seconds, on_gpu)


def _waits(rank: Rank, rows: Table, since: float) -> Floats:
    """The seconds of waiting in each row. The wait for an epoch's first batch is left to `pauses`."""
    waits = rows["wait_seconds"].copy()
    if np.isnan(waits).all():
        waits = rows["step_seconds"] * _sampled_wait_share(rank, since)
    epochs = rank.table(tables.EPOCHS).between(since)
    first_waits = epochs["first_wait_seconds"] * (epochs["batches"] >= MIN_EPOCH_BATCHES)
    first_batch_times = epochs.time - epochs["seconds"] + first_waits
    holding_rows = rows.time.searchsorted(first_batch_times)
    inside = (holding_rows < len(rows)) & (first_batch_times > since)
    np.subtract.at(waits, holding_rows[inside], first_waits[inside])
    return waits


def _sampled_wait_share(rank: Rank, since: float) -> float:
    """For loops whose fetches nothing times; NaN until there are samples enough."""
    sampled = rank.profile.seconds(since)
    training = {site: time for site, time in sampled.items() if site.phase == tables.TRAINING}
    total = sum(training.values())
    return (
        sum(time for site, time in training.items() if site.fetching) / total
        if total >= _MIN_SECONDS
        else math.nan
    )


def _training_loader(rank: Rank) -> Loader | None:
    loaders = [
        loader for loader in rank.facts(Loader) if loader.phase not in (tables.VALIDATION, tables.TEST)
    ]
    return max(
        loaders, key=lambda loader: (loader.phase == tables.TRAINING, loader.batches or 0), default=None
    )


def _stage_words(stage: LoadingStage, named_line: Frame | None = None) -> str:
    repeats_line = stage.name and stage.line == named_line
    place = f"at {stage.line.short_place}" if stage.line and not repeats_line else ""
    if not stage.name:
        return place or "in a library"
    doing = "decoding images in" if stage.is_decoding else "in"
    return f"{doing} {stage.name} {place}".rstrip()


def _where(starved: _Starvation, stages: list[LoadingStage], loader: Loader | None) -> Frame | None:
    """A library's dataset in a worker has no line of the user's, so the loop over it stands in."""
    if stages and stages[0].line:
        return stages[0].line
    if loader and loader.where:
        return loader.where
    waiting = hot_lines(starved.rank, starved.since, only=lambda site: site.fetching and site.frame.own)
    return waiting[0].frame if waiting else None


def _bottleneck(starved: _Starvation, loader: Loader | None) -> str | None:
    usage = starved.rank.table(tables.PROCESSES).between(starved.since)
    workers = loader.num_workers if loader else 0
    cores = usage.mean("worker_cpu_cores" if workers else "cpu_cores")
    if cores is None:
        return None
    wanting = cores + (usage.mean("queued_cores") or 0.0)
    # Without workers, the trainer is taken to use one whole core while it is not loading.
    busy = wanting / workers if workers else (wanting - (1 - starved.share)) / starved.share
    if busy >= _BUSY_SHARE:
        return "cpu"
    is_blocked = (usage.mean("storage_cores") or 0.0) > _MIN_STORAGE_CORES
    is_reading = (usage.mean("read_bytes_per_second") or 0.0) > _MIN_READ_BYTES_PER_SECOND
    return "storage" if is_blocked or is_reading else "waiting"


def _cores(context: Context) -> float | None:
    return context.host.table(tables.HOST).last("cpu_limit_cores")


def _advice(
    context: Context, starved: _Starvation, loader: Loader | None, cause: str | None
) -> Iterator[str]:
    rank = starved.rank
    if starved.wait_seconds < _MIN_WAIT_SECONDS:
        yield "Batches are too cheap for workers to help: use larger ones, or slice them from one tensor."
        return
    if loader is None:
        yield "Prepare batches ahead of the loop, as a DataLoader does with more num_workers."
    else:
        yield _worker_advice(context, starved, loader, cause)
    if cause == "storage":
        yield "Copy the data to the node's own disk, or pack small files into shards."
    if rank.fact(WorkersUseGpu):
        yield "The workers use the GPU themselves: return CPU tensors, and move them in the loop."
    elif loader and not loader.pin_memory and rank.facts(CudaDevice):
        yield "Set pin_memory=True, and copy with non_blocking=True."
    epochs = rank.table(tables.EPOCHS).between(starved.since)
    restarts = epochs.total("first_wait_seconds") > _MIN_RESTART_SHARE * epochs.total("seconds")
    if loader and loader.num_workers and not loader.persistent_workers and restarts:
        yield "Set persistent_workers=True: each epoch waits for new workers."


def _worker_advice(context: Context, starved: _Starvation, loader: Loader, cause: str | None) -> str:
    now = loader.num_workers
    has = f"The loader has num_workers={now}"
    loading = now * starved.step_seconds if now else starved.wait_seconds
    computing = max(starved.step_seconds - starved.wait_seconds, sys.float_info.epsilon)
    enough = max(math.ceil(loading / computing), now + 1)
    cores = _cores(context)
    if cores is None or cause in ("storage", "waiting"):
        wanted = min(enough, max(2 * now, _MAX_WAITING_WORKERS))
        return f"{has}: try num_workers={wanted}, so that more loads overlap."
    own_cores = cores / len(context.ranks)
    # Where loading dwarfs the step, the trainer hardly needs its core.
    room = math.floor(own_cores - (1 - starved.share) + 0.5) if own_cores >= _MIN_CORES_FOR_A_WORKER else 0
    if room > now:
        return (
            f"{has}, and {formatting.counted(own_cores, 'core')} to use: try num_workers={min(enough, room)}."
        )
    allowed, _, present = starved.rank.settings.get("cpu_affinity", "").partition(" of ")
    more = "ask for more cores"
    if allowed != present and round(cores) <= _MAX_CORES_PINNED_BY_MISTAKE:
        more = f"widen the CPU affinity, now {allowed} of {present} cores (--cpus-per-task, taskset)"
    return (
        f"{has} on {formatting.counted(own_cores, 'core')}, so more workers cannot help: "
        f"make that work cheaper, do it once and cache it, or {more}."
    )


def check_oversubscribed(context: Context) -> Iterator[Finding]:
    cores = _cores(context)
    since = context.now - _CROWDED_SECONDS
    usages = [rank.table(tables.PROCESSES).between(since) for rank in context.ranks]
    training = all(rank.attempt_pace.between(since - _CROWDED_SECONDS) for rank in context.ranks)
    if not cores or not training or min(map(len, usages)) < _MIN_CROWDED_READINGS:
        return
    queued = sum(float(np.median(np.nan_to_num(usage["queued_cores"]))) for usage in usages)
    used = sum(map(used_cores, usages))
    loaders = [loader for rank in context.ranks if (loader := _training_loader(rank))]
    workers = sum(loader.num_workers for loader in loaders)
    threads = sum(fact.torch_threads for rank in context.ranks for fact in rank.facts(Threads))
    # Threads that sleep do no harm, and a queue behind other people's jobs is not this one's doing.
    crowded = queued >= cores * (_CLEARS_AT if context.is_firing("oversubscribed") else 1)
    if not crowded or used < _BUSY_SHARE * cores or max(workers, threads) < _CROWDED_RATIO * cores:
        return
    fair = max(math.floor(cores / len(context.ranks)), 1)
    by_workers = workers >= threads
    crowd = (
        formatting.counted(workers, "loader worker")
        if by_workers
        else formatting.counted(threads, "torch thread")
    )
    yield Finding(
        "oversubscribed",
        "warning",
        f"{crowd} compete for {formatting.counted(cores, 'core')}",
        f"Try num_workers={fair}, or ask for more cores."
        if by_workers
        else f"Call torch.set_num_threads({fair}), or set OMP_NUM_THREADS={fair}.",
        loaders[0].where if by_workers else None,
        (f"On average {queued:.1f} threads are ready to run and wait for a core.",),
    )


RULES = (
    Rule("input-bound", check_input_bound, every_seconds=1.0),
    Rule("oversubscribed", check_oversubscribed, fire_after_seconds=1.5, clear_after_seconds=15.0),
)
