"""`host-oom-risk`: the job's memory, or /dev/shm, is filling up or nearly full."""

from collections.abc import Iterator

import numpy as np

from watchtrain.common import formatting
from watchtrain.model.table import Table
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.observations import Loader
from watchtrain.rules.hardware.growth import Growth
from watchtrain.rules.hardware.memory_forecast import (
    OUTSIZED_ADVICE,
    PEAK_SECONDS,
    Forecaster,
    Memory,
    outsized_batch,
)
from watchtrain.rules.rule import Context

_KIND = "host-oom-risk"
_SHM = "shm"

# The limits are judgements, unless a comment gives their source.
# Batches come and go in /dev/shm between two readings, so it needs more headroom.
_SHM_HEADROOM_FACTOR = 4.0
# A larger /dev/shm may hold a dataset on purpose, and the batches are small beside what is left of it.
_MAX_SMALL_SHM_BYTES = 2**32
# If the trainer and its workers account for less than this share of the growth, something else is named.
_MIN_OWN_SHARE = 0.25
# A process's growth is measured between the lowest readings in the first and the last of so many parts.
_PARTS = 10

_KEPT_ADVICE = (
    "Look for a list, dict or running sum that gains something every step: keep loss.item(), not tensors."
)
_WORKER_ADVICE = (
    "Workers copy the dataset's lists and dicts as they read them, and each keeps its own cache: "
    "hold the data in NumPy arrays or tensors, or use fewer workers."
)
_SHM_ADVICE = "Give the job more shared memory (docker --shm-size), or lower num_workers or prefetch_factor."
_KEPT_BATCH_ADVICE = (
    "A batch from a worker stays in /dev/shm for as long as any part of it is kept: clone() that part."
)


def check(context: Context) -> Iterator[Finding]:
    table = context.host.table(tables.HOST)
    if context.final or not len(table):
        return
    forecaster = Forecaster(context, _KIND)
    found = list(filter(None, (_memory(context, forecaster, table), _shm(context, forecaster, table))))
    # What lies in /dev/shm is part of the job's memory: one growth is one finding.
    full_times = [finding.forecast.full_time for finding in found if finding.forecast]
    if len(full_times) > 1:
        del found[0 if full_times[1] < full_times[0] else 1]
    yield from found


def _memory(context: Context, forecaster: Forecaster, table: Table) -> Finding | None:
    used = table.last("memory_bytes")
    limit = table.last("memory_limit_bytes")
    if used is None or limit is None:
        return None
    recent = table.between(context.now - PEAK_SECONDS)
    free = np.fmin(recent["memory_free_bytes"], limit - recent["memory_bytes"])
    if not len(free):
        return None
    reach = used + float(free[-1])  # the limit, less what others hold of it
    if growth := forecaster.growth("", table.time, table["memory_bytes"], reach):
        grower, advice, shares = _grower(context, growth)
        return forecaster.forecast(Memory("", "Host memory", reach, grower), growth, advice, shares)
    least = float(np.nanmin(free))
    peak = float(recent["memory_bytes"][np.nanargmin(free)])
    # On a large machine a few percent is ample for a small job.
    if least >= peak or not forecaster.is_thin("", least, limit):
        return None
    message = f"Host memory has only {formatting.size(least)} of {formatting.size(limit)} free at the peak"
    advice = "Ask for more memory, or hold less: fewer workers, a lower prefetch_factor, a smaller cache."
    if (others := limit - least - peak) > peak:
        message += f": others on this machine hold {formatting.size(others)}"
        advice = "Stop or move what else runs here: the kernel kills the largest process when none is left."
    elif batch := outsized_batch(context.ranks):
        message = f"{message}: {batch}"
        advice = OUTSIZED_ADVICE
    trainers, workers = (
        formatting.size(sum(rank.table(tables.PROCESSES).last(column) or 0.0 for rank in context.ranks))
        for column in ("memory_bytes", "worker_memory_bytes")
    )
    evidence = f"The trainer holds {trainers}, and its workers {workers}."
    return Finding(_KIND, "warning", message, advice, evidence=(evidence,))


def _grower(context: Context, growth: Growth) -> tuple[str, str, str]:
    """Who it is, what to try, and the evidence."""
    since = context.now - growth.window_seconds
    usages = [rank.table(tables.PROCESSES).between(since) for rank in context.ranks]
    trainers, workers = (
        sum(_rise(usage, column) for usage in usages) for column in ("memory_bytes", "worker_memory_bytes")
    )
    evidence = (
        f"In that time the trainer grew by {formatting.size(trainers)}, "
        f"its workers by {formatting.size(workers)}."
    )
    if trainers + workers < growth.bytes_per_second * growth.window_seconds * _MIN_OWN_SHARE:
        advice = (
            "Look for files that pile up in /dev/shm or another tmpfs, and for the job's other processes."
        )
        return "outside the trainer and its workers, it grows", advice, evidence
    if workers > trainers:
        return "the loader's workers grow", _WORKER_ADVICE, evidence
    return "the trainer grows", _KEPT_ADVICE, evidence


def _rise(usage: Table, column: str) -> float:
    values = usage[column]
    edge = max(len(values) // _PARTS, 1)
    return max(float(np.nan_to_num(values[-edge:].min() - values[:edge].min())), 0.0) if len(values) else 0.0


def _shm(context: Context, forecaster: Forecaster, table: Table) -> Finding | None:
    limit = table.last("shm_limit_bytes")
    if not limit or not any(rank.table(tables.PROCESSES).last("workers") for rank in context.ranks):
        return None
    if growth := forecaster.growth(_SHM, table.time, table["shm_bytes"], limit):
        return forecaster.forecast(Memory(_SHM, "/dev/shm", limit), growth, _KEPT_BATCH_ADVICE)
    peak = float(np.fmax.reduce(table.between(context.now - PEAK_SECONDS)["shm_bytes"], initial=0.0))
    factor = _SHM_HEADROOM_FACTOR if limit <= _MAX_SMALL_SHM_BYTES else 1.0
    if not forecaster.is_thin(_SHM, limit - peak, limit, factor):
        return None
    loaders = [loader for rank in context.ranks for loader in rank.facts(Loader) if loader.num_workers]
    return Finding(
        _KIND,
        "warning",
        "/dev/shm, through which workers pass batches, "
        f"reaches {formatting.size(peak)} of {formatting.size(limit)}",
        _SHM_ADVICE,
        loaders[0].where if loaders else None,
        tuple(
            f"The {loader.phase} loader has num_workers={loader.num_workers} "
            f"and prefetch_factor={loader.prefetch_factor}."
            for loader in loaders[:1]
        ),
        _SHM,
    )
