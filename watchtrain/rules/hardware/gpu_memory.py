"""`gpu-oom-risk`: what the run needs at its peak, against what the GPU can give it.

What torch merely caches is not needed: it is handed back before an allocation fails.
"""

import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from watchtrain.common import formatting
from watchtrain.model.table import Table
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.hardware import CudaDevice
from watchtrain.records.rows import Floats
from watchtrain.rules.crash import GPU_MEMORY_ADVICE
from watchtrain.rules.hardware.gpus import GpuState, gpus_in_use
from watchtrain.rules.hardware.memory_forecast import (
    OUTSIZED_ADVICE,
    PEAK_SECONDS,
    Forecaster,
    Memory,
    outsized_batch,
)
from watchtrain.rules.rule import Context

_KIND = "gpu-oom-risk"

# The limits are judgements, unless a comment gives their source.
# NVML and the allocator are read at different moments, so their difference is a median of a few.
_SETTLING_ROWS = 5
# The allocator is read between steps, and the highest of a few readings stands for what a step leaves.
_TOP_ROWS = 3
# An allocator may empty its cache once or twice as shapes change. More often, it is short of room.
_MIN_RETRIES = 3
# Another process is news if it took this share of the GPU within so many seconds.
_NEWCOMER_SHARE = 0.05
_NEWCOMER_SECONDS = 600.0

_KEPT_ADVICE = "Look for tensors that are kept every step: store loss.item(), or detach().cpu() of outputs."
_SHARED_ADVICE = "Move one of them to another GPU, or ask the scheduler for a GPU of your own."
_FRAGMENTS_ADVICE = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or pad batches to fewer sizes."


class _Budget(NamedTuple):
    """A GPU's memory, for the rank that holds the most of it."""

    gpu: GpuState
    allocator: Table  # empty if the run does not use torch's
    needed_bytes: float
    room_bytes: float  # what the allocator can reach
    outside: Floats  # what is in use outside the allocator, at each of the GPU's readings

    @property
    def free_bytes(self) -> float:
        return max(self.room_bytes - self.needed_bytes, 0.0)


def check(context: Context) -> Iterator[Finding]:
    gpus = [] if context.final else gpus_in_use(context)
    forecaster = Forecaster(context, _KIND) if gpus else None
    for gpu in gpus:
        if forecaster and (budget := _budget(gpu, forecaster.warm)):
            found = _filling(context, forecaster, budget) or _taken_by_another(context, forecaster, budget)
            if found := found or _nearly_full(context, forecaster, budget):
                several = len(context.run.ranks) > 1 and len(gpu.ranks) == 1
                yield found._replace(rank=gpu.ranks[0].number if several else None)


def _budget(gpu: GpuState, warm: float) -> _Budget | None:
    held = [(rank.table(tables.ALLOCATOR, gpu.uuid), rank.fact(CudaDevice, gpu.uuid)) for rank in gpu.ranks]
    allocator, device = max(held, key=lambda one: one[0].last("reserved_bytes") or 0, default=(Table(), None))
    readings = gpu.readings
    needed = 0.0
    rooms = []
    outside = readings["memory_bytes"]
    if len(allocator) and device:
        needed = _needed_bytes(allocator, warm)
        outside = outside - np.interp(readings.time, allocator.time, allocator["reserved_bytes"])
        rooms.append(device.total_bytes * (device.memory_fraction or 1.0))
    if (limit := readings.last("memory_limit_bytes")) is not None:
        # The allocator is not read within a step, so the GPU's later readings have no counterpart.
        stop = readings.time.searchsorted(allocator.time[-1] + 1) if len(allocator) else len(readings)
        latest = [size for size in outside[:stop][-_SETTLING_ROWS:].tolist() if math.isfinite(size)]
        if latest:
            rooms.append(limit - max(statistics.median(latest) if len(allocator) else latest[-1], 0.0))
    return _Budget(gpu, allocator, needed, min(rooms), outside) if rooms and math.isfinite(needed) else None


def _needed_bytes(allocator: Table, warm: float) -> float:
    """torch's peak, unless the run has since made its steps with less, as after cuDNN's first trials."""
    recent = allocator.between(allocator.time[-1] - PEAK_SECONDS)
    steady = allocator.between(warm)
    peak = float(np.minimum(recent["peak_bytes"], recent["reserved_bytes"]).max())
    outdated = np.flatnonzero(steady["reserved_bytes"] < steady["peak_bytes"])
    outdated = outdated[steady["peak_bytes"][outdated] == recent["peak_bytes"][-1]]
    if not len(outdated):
        return peak
    within_step = steady["reserved_bytes"][outdated[0]] - steady["allocated_bytes"][outdated[0]]
    return min(peak, _recent_top(allocator) + float(within_step))


def _filling(context: Context, forecaster: Forecaster, budget: _Budget) -> Finding | None:
    gpu = budget.gpu
    allocator = budget.allocator
    name = f"{gpu.name}'s memory"
    if (allocated := allocator.last("allocated_bytes")) is not None:
        # Readings fall between steps, below the peak within one.
        full = max(allocated, _recent_top(allocator)) + budget.free_bytes
        if growth := forecaster.growth(gpu.uuid, allocator.time, allocator["allocated_bytes"], full):
            return forecaster.forecast(
                Memory(gpu.uuid, name, budget.room_bytes, "tensors pile up"), growth, _KEPT_ADVICE
            )
    limit = gpu.readings.last("memory_limit_bytes")
    if limit is None:
        return None
    growth = forecaster.growth(gpu.uuid, gpu.readings.time, budget.outside, limit - budget.needed_bytes)
    if growth is None:
        return None
    grower = "it grows"
    advice = "Look for arrays on the GPU that are kept every step."
    others = gpu.readings.between(context.now - growth.window_seconds)["others_memory_bytes"]
    if others[-1] - others[0] > growth.bytes_per_second * growth.window_seconds / 2:
        grower = f"{_other_process(gpu)} grows"
        advice = _SHARED_ADVICE
    elif len(allocator):
        grower = "outside torch's allocator, it grows"
        advice = "See in nvidia-smi whether it is another process, or another library in this one."
    return forecaster.forecast(Memory(gpu.uuid, name, limit, grower), growth, advice)


def _recent_top(allocator: Table) -> float:
    return float(allocator["allocated_bytes"][-_TOP_ROWS:].max())


def _taken_by_another(context: Context, forecaster: Forecaster, budget: _Budget) -> Finding | None:
    """Another process came, and there is no room for as much again."""
    gpu = budget.gpu
    first = gpu.readings.time.searchsorted(max(context.now - _NEWCOMER_SECONDS, forecaster.warm))
    others = gpu.readings["others_memory_bytes"][first:]
    limit = gpu.readings.last("memory_limit_bytes")
    if limit is None or len(others) < 2 * _SETTLING_ROWS:
        return None
    if math.isnan(others[-1]):
        if len(gpu.ranks) != 1 or (gpu.readings.last("processes") or 0) < 2:
            return None
        # In a container, NVML's process ids match none of ours. But it lists a second process.
        others = budget.outside[first:]
    taken = float(others[-_SETTLING_ROWS:].min()) - max(float(np.fmin.reduce(others)), 0.0)
    if not taken > max(_NEWCOMER_SHARE * limit, budget.free_bytes):
        return None
    message = (
        f"{gpu.name} has {formatting.size(budget.free_bytes)} to spare, since {_other_process(gpu)} took "
    )
    return Finding(_KIND, "warning", message + formatting.size(taken), _SHARED_ADVICE, subject=gpu.uuid)


def _nearly_full(context: Context, forecaster: Forecaster, budget: _Budget) -> Finding | None:
    """Thin headroom, or an allocator that already fails. A full GPU alone says nothing: libraries cache."""
    gpu = budget.gpu
    allocator = budget.allocator
    if not len(allocator) or context.now < forecaster.warm + _SETTLING_ROWS:
        return None
    recent = allocator.between(max(context.now - PEAK_SECONDS, forecaster.settled + 1))
    retries, ooms = (recent[name][-1] - recent[name][0] if len(recent) else 0 for name in ("retries", "ooms"))
    peak = f"{formatting.size(budget.needed_bytes)} of {formatting.size(budget.room_bytes)}"
    advice = GPU_MEMORY_ADVICE
    evidence = [f"The run needs {peak} at its peak."]
    if ooms > 0:
        message = f"{gpu.name} ran out of memory {formatting.counted(ooms, 'time')} in the last minute"
        evidence.append("The error was caught, and the run went on.")
    elif retries >= _MIN_RETRIES:
        message = f"{gpu.name}'s allocator had to empty its cache {retries:,.0f} times in the last minute"
        evidence.append("Each time an allocation failed at first, and training waited for the GPU.")
        advice = f"{_FRAGMENTS_ADVICE} Failing that, use a smaller batch."
    elif forecaster.is_thin(gpu.uuid, budget.free_bytes, budget.room_bytes):
        message = f"{gpu.name} has only {formatting.size(budget.free_bytes)} to spare at the run's peak"
    else:
        return None
    others = gpu.readings.last("others_memory_bytes") or 0.0
    if others > _NEWCOMER_SHARE * (budget.room_bytes + others):
        message = f"{message}: {_other_process(gpu)} holds {formatting.size(others)}"
        advice = _SHARED_ADVICE
    elif batch := outsized_batch(gpu.ranks):
        message = f"{message}: {batch}"
        advice = OUTSIZED_ADVICE
    return Finding(_KIND, "warning", message, advice, evidence=tuple(evidence), subject=gpu.uuid)


def _other_process(gpu: GpuState) -> str:
    others = gpu.info.others if gpu.info else ()
    return f"another process ({others[0].name}, pid {others[0].pid})" if others else "another process"
