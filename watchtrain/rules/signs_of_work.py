"""Tells a rank that works between two steps from one that hangs.

Work changes something: the place in the code, the memory in use, the bytes on disk, or the CPU time of
a child process. A hang changes nothing. A busy CPU alone is no sign, since a loop that never ends, a
regular expression that backtracks and a wait for another GPU all keep one core busy.
"""

import bisect

import numpy as np

from watchtrain.model.rank import Heartbeat, Rank
from watchtrain.model.table import Table
from watchtrain.records import tables
from watchtrain.records.observations import Loader
from watchtrain.records.rows import Floats

# The limits are judgements, unless a comment gives their source.
# Far above an idle process, and still reached by one that shares its core with nine others.
BUSY_CORES = 0.08
# A helper that wakes now and then, as a logger's does, is not busy for this many readings in a row.
_BUSY_READINGS = 3
# A loop that polls and sleeps shows fewer different stacks than this.
_MIN_VARIETY = 6
# More than a log file or the interpreter's own allocations account for.
_MIN_BYTES_PER_SECOND = 100_000
_MIN_MEMORY_CHANGE_BYTES = 2**22

# For this long after the last step, each source still reports on the training before it.
_SENSOR_LAG_SECONDS = 2.5
_PROFILE_LAG_SECONDS = 3.5
_VARIETY_LAG_SECONDS = 6.5


def last_sign_of_work(rank: Rank, heartbeat: Heartbeat, *, paced: bool) -> float:
    """Its time, or that of the last progress if there has been none since."""
    began = heartbeat.progress_time
    heartbeats = rank.table(tables.HEARTBEATS, heartbeat.phase).between(began + _SENSOR_LAG_SECONDS)
    usage = rank.table(tables.PROCESSES).between(began + _SENSOR_LAG_SECONDS)
    signs = [heartbeats.time[heartbeats["compiling"] > 0], _moving_data(usage, heartbeat, paced=paced)]
    # A dataset that rejects sample after sample looks like work, in the trainer or in a loader worker.
    # But batches have a known pace, so one that is long overdue is a stall whatever its code does.
    batch_overdue = paced and is_amid_batches(heartbeat)
    if not (batch_overdue and any(loader.num_workers for loader in rank.facts(Loader))):
        signs.append(_busy(usage, "worker_cpu_cores"))
    if not batch_overdue:
        varied = heartbeats.between(began + _VARIETY_LAG_SECONDS)
        signs.append(varied.time[varied["variety"] >= _MIN_VARIETY])
        signs.append(_changing_memory(usage, paced=paced))
        signs.append(_busy_in_several_places(rank, usage, began))
    return float(np.concatenate(signs).max(initial=began))


def is_amid_batches(heartbeat: Heartbeat) -> bool:
    """Whether it waits for a batch of a pass that has given some."""
    return heartbeat.fetching and heartbeat.batches > 0


def _busy(usage: Table, column: str) -> Floats:
    if len(usage) < _BUSY_READINGS:
        return np.empty(0)
    windows = np.lib.stride_tricks.sliding_window_view(usage[column] > BUSY_CORES, _BUSY_READINGS)
    return np.asarray(usage.time[_BUSY_READINGS - 1 :][windows.all(axis=1)])


def _moving_data(usage: Table, heartbeat: Heartbeat, *, paced: bool) -> Floats:
    reading = usage["read_bytes_per_second"] > _MIN_BYTES_PER_SECOND
    if paced and heartbeat.phase == tables.TRAINING and not heartbeat.fetching:
        reading &= ~(usage["workers"] > 0)  # they go on reading ahead after the trainer has stopped
    return usage.time[reading | (usage["written_bytes_per_second"] > _MIN_BYTES_PER_SECOND)]


def _changing_memory(usage: Table, *, paced: bool) -> Floats:
    memory = np.nansum([usage["memory_bytes"], usage["worker_memory_bytes"]], axis=0)
    changed = np.abs(np.diff(memory)) > _MIN_MEMORY_CHANGE_BYTES
    if paced:
        changed &= usage["cpu_cores"][1:] > BUSY_CORES  # else it is only the workers, filling their queues
    return np.asarray(usage.time[1:][changed])


def _busy_in_several_places(rank: Rank, usage: Table, began: float) -> Floats:
    """The times at which it was busy, and after which it went on to another line or library call."""

    def is_in_one_place_since(time: float) -> bool:
        return sum(not site.worker for site in rank.profile.seconds(time)) <= 1

    busy = _busy(usage, "cpu_cores")
    busy = busy[busy > began + _PROFILE_LAG_SECONDS]
    return busy[: bisect.bisect_left(busy.tolist(), True, key=is_in_one_place_since)]
