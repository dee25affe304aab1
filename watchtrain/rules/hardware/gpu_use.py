"""`low-gpu`: a GPU that is mostly idle while the run trains, and why."""

from collections.abc import Iterator

import numpy as np

from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.hot_lines import hot_lines
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.hardware import Gpu
from watchtrain.records.stacks import COMPILED, COMPILING, Frame, Site
from watchtrain.rules.hardware.gpus import GpuState, TrainingTime, gpu_state, gpus_in_use
from watchtrain.rules.rule import Context

_KIND = "low-gpu"
# The limits are judgements.
# A finding clears only above this multiple of the threshold, so that it does not flicker.
_CLEARS_AT = 1.15
# An unused GPU may still show this much use, and this share of its memory, for the driver or a display.
_IDLE_UTILIZATION = 0.05
_EMPTY_SHARE = 0.05
# The rest only choose which cause the finding names.
# Waiting for data is named if it explains this share of the GPU's idle time.
_WAIT_SHARE_OF_IDLE = 0.4
# The host waits in a sync while the GPU works, and the GPU then waits for the host. Without the
# sync the two overlap, which saves about the share of the time that is spent in it.
_SYNC_SHARE = 0.15
# One line that is not the model's work is named if it takes this share of the trainer's time.
_HOST_LINE_SHARE = 0.35
# In a step shorter than this, launching the kernels is likely to take longer than running them.
_SHORT_STEP_SECONDS = 0.1


def check(context: Context) -> Iterator[Finding]:
    known = context.host.facts(Gpu)
    if not known or context.final:
        return
    training = TrainingTime(context)
    used = gpus_in_use(context)
    # A stray context, such as every rank may leave on the first GPU, does not make it the run's.
    working = [one for one in used if one.ranks] or used
    yield from _underused(context, training, working)
    spare = (gpu_state(context, gpu.subject, []) for gpu in known if not gpu.in_use)
    if not used or "CUDA_VISIBLE_DEVICES" in context.ranks[0].settings:
        yield from _unused([one for one in spare if _is_free(one, training)], all_on_cpu=not used)


def _underused(context: Context, training: TrainingTime, gpus: list[GpuState]) -> Iterator[Finding]:
    limit = context.thresholds.low_gpu_utilization * (_CLEARS_AT if (_KIND, "") in context.firing else 1)
    measured = []
    for one in gpus:
        if (rows := training.latest(one.readings)) is not None:
            uses = one.readings["utilization"][rows]
            # Low in both halves, so that one pause is not enough.
            if all(half.mean() < limit for half in (uses[: len(uses) // 2], uses[len(uses) // 2 :])):
                measured.append((float(uses.mean()), float(one.readings.time[rows[0]]), one))
    # The GPUs of one process that splits a model take turns.
    in_turns = len(context.ranks) == 1 and len(gpus) > 1
    if not measured or (
        in_turns and (len(measured) < len(gpus) or sum(use for use, *_ in measured) >= limit)
    ):
        return
    use, since, idlest = min(measured, key=lambda found: found[0])
    rank = (idlest.ranks or context.ranks)[0]
    cause, advice, where = _cause(rank, since, use)
    evidence = [f"{one.name}: {formatting.percent(mean)} in use." for mean, _, one in measured]
    if len(measured) == 1:
        evidence = []  # the message says the same
    if pace := timing.pace_in_attempt(rank, since):
        evidence.append(f"A step takes {formatting.duration(pace.step_seconds)}.")
    yield Finding(
        _KIND,
        "warning",
        f"{idlest.name} is busy only {formatting.percent(use)} of the time: {cause}",
        advice,
        where,
        tuple(evidence),
        rank=rank.number if len(context.run.ranks) > 1 else None,
    )


def _cause(rank: Rank, since: float, use: float) -> tuple[str, str, Frame | None]:
    """What it is, what to try, and the line."""
    pace = timing.pace_in_attempt(rank, since)
    step_seconds = pace.step_seconds if pace else 0.0
    waiting = timing.gpu_wait_share(rank, since)
    if waiting is None:
        waiting = (pace.wait_seconds or 0.0) / step_seconds if pace and step_seconds else 0.0
    if waiting >= _WAIT_SHARE_OF_IDLE * (1 - use):
        advice = "Load batches ahead of the loop with more workers, or make loading cheaper."
        return f"it waits for data {formatting.percent(waiting)} of the time", advice, None
    lines = hot_lines(rank, since, only=lambda site: site.phase == tables.TRAINING and not site.fetching)
    lines = [line for line in lines if line.frame.own]
    syncs = [line for line in lines if line.waits_for_gpu]
    if syncs and min(sum(line.share for line in syncs), use) >= _SYNC_SHARE:
        advice = "Keep values on the GPU and read them every so many steps, so that the host can work ahead."
        return f"it runs dry after each wait for a value at {syncs[0].label}", advice, syncs[0].frame
    for line in hot_lines(rank, since, only=_is_host_work)[:1]:
        if line.share >= _HOST_LINE_SHARE:
            advice = "Move that work to the loader's workers or to the GPU, or do it less often."
            cause = f"the host spends {formatting.percent(line.share)} of it on {line.label}"
            return cause, advice, line.frame
    if step_seconds < _SHORT_STEP_SECONDS:
        advice = 'Use a larger batch, or torch.compile(mode="reduce-overhead") to launch fewer kernels.'
        return f"steps of {formatting.duration(step_seconds)} are too small to fill it", advice, None
    advice = "Replace Python loops over samples or time steps by batched operations, or try torch.compile."
    return "the host hands it work too slowly", advice, lines[0].frame if lines else None


def _is_host_work(site: Site) -> bool:
    """Time at one of the user's lines in a training step, which goes neither to batches nor to torch."""
    is_torch = site.inside or site.call.startswith(("torch.", "Tensor.", COMPILED, COMPILING))
    return site.frame.own and site.phase == tables.TRAINING and not (site.fetching or is_torch)


def _is_free(one: GpuState, training: TrainingTime) -> bool:
    """Nobody is on it, so neither is the run, even where process ids cannot be matched."""
    rows = training.latest(one.readings)
    if rows is None or one.readings.last("processes"):
        return False
    readings = one.readings
    use = readings["utilization"][rows]
    filled = readings["memory_bytes"][rows] / readings["memory_limit_bytes"][rows]
    if (use > _IDLE_UTILIZATION).any():
        return False
    return bool(np.isfinite(use).all() or (filled < _EMPTY_SHARE).all())


def _unused(gpus: list[GpuState], *, all_on_cpu: bool) -> Iterator[Finding]:
    if not gpus:
        return
    first = gpus[0]
    which = f"{first.name} ({first.info.model})" if first.info else first.name
    more = f" and {len(gpus) - 1} more stand" if len(gpus) > 1 else " stands"
    if all_on_cpu:
        advice = "Move the model and each batch with .to('cuda'), and check that torch.cuda.is_available()."
        message = f"The run trains on the CPU, while {which}{more} unused"
        yield Finding(_KIND, "warning", message, advice, subject="unused")
    else:
        advice = "Ask for fewer GPUs, or start a rank for each, as torchrun --nproc-per-node does."
        yield Finding(
            _KIND, "info", f"{which}{more} unused, though given to the run", advice, subject="unused"
        )
