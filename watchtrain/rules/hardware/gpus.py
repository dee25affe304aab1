"""A host's GPUs, and their readings from the time in which the run was training."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from watchtrain.model.rank import Rank
from watchtrain.model.table import Table
from watchtrain.records import tables
from watchtrain.records.hardware import CudaDevice, Gpu
from watchtrain.records.rows import Floats
from watchtrain.rules.rule import Context

# The limits are judgements, unless a comment gives their source.
# A GPU is judged on its latest readings from training, which must cover at least the second time.
_WINDOW_SECONDS = 30.0
_MIN_SECONDS = 20.0
_MIN_ROWS = 4
# They may lie this far back, behind a long validation.
_MAX_AGE_SECONDS = 1800.0
# A GPU without a reading for this long has stopped answering.
_FRESH_SECONDS = 15.0
# NVML's utilization is a mean over up to a second before the reading.
_READING_SECONDS = 1.0
# A shorter phase hardly changes that mean.
_MIN_PHASE_SECONDS = 0.1


class GpuState(NamedTuple):
    uuid: str
    info: Gpu | None  # None where NVML does not know it
    readings: Table
    ranks: list[Rank]  # that hold torch's memory on it

    @property
    def name(self) -> str:
        return f"GPU {self.info.number}" if self.info else "The GPU"


def gpus_in_use(context: Context) -> list[GpuState]:
    holders: dict[str, list[Rank]] = {gpu.subject: [] for gpu in context.host.facts(Gpu) if gpu.in_use}
    for rank in context.ranks:
        for device in rank.facts(CudaDevice):
            holders.setdefault(device.subject, []).append(rank)
    return [gpu_state(context, uuid, ranks) for uuid, ranks in holders.items()]


def gpu_state(context: Context, uuid: str, ranks: list[Rank]) -> GpuState:
    """A GPU that has stopped answering has no readings."""
    readings = context.host.table(tables.GPU, uuid)
    fresh = len(readings) and readings.time[-1] > context.now - _FRESH_SECONDS
    return GpuState(uuid, context.host.fact(Gpu, uuid), readings if fresh else Table(), ranks)


class TrainingTime:
    """Leaves out start-up, compilation, every other phase, and the time since the last step."""

    def __init__(self, context: Context) -> None:
        rank = context.ranks[0]
        steps = rank.attempt_pace.time
        heartbeats = rank.table(tables.HEARTBEATS, tables.TRAINING).between(context.now - _MAX_AGE_SECONDS)
        compiled = heartbeats.time[heartbeats["compiling"] > 0][-1:]
        self._end = float(steps[-1]) if len(steps) else -np.inf
        self._start = max([context.now - _MAX_AGE_SECONDS, *steps[:1], *compiled]) + _READING_SECONDS
        recent = [
            table.between(self._start - _READING_SECONDS) for table in rank.tables(tables.PHASES).values()
        ]
        spans = np.concatenate([np.empty((2, 0)), *([one.time, one["seconds"]] for one in recent)], axis=1)
        spans = spans[:, spans[1] >= _MIN_PHASE_SECONDS]
        ends, seconds = spans[:, spans[0].argsort()]
        self._phase_ends = ends + _READING_SECONDS
        self._phase_starts = np.append(ends - seconds, np.inf)

    def latest(self, readings: Table) -> NDArray[np.intp] | None:
        """The indices of the latest rows, if there are enough to judge by."""
        first, stop = readings.time.searchsorted((self._start, self._end), "right")
        times: Floats = readings.time[first:stop]
        kept = np.flatnonzero(times < self._phase_starts[self._phase_ends.searchsorted(times)])
        if len(kept) < _MIN_ROWS:
            return None
        spacing = float(times[-1] - times[0]) / (len(times) - 1)
        kept = kept[-max(round(_WINDOW_SECONDS / spacing), _MIN_ROWS) :]
        return kept + first if len(kept) * spacing >= _MIN_SECONDS else None
