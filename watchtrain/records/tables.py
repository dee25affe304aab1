"""Numbers travel as rows of floats under a layout that was declared earlier in the stream.

The first column of every table is `time`, in seconds since 1970 on the writing host's clock.
Outside users' metrics, NaN means unknown.
"""

from collections.abc import Iterator
from typing import NamedTuple

from watchtrain.records.framing import MAX_FRAME_BYTES, OVERHEAD_BYTES, frame
from watchtrain.records.registry import record

# These bound a reader's memory, also against a damaged stream or names that are made up at each step.
MAX_METRICS = 4096
MAX_NAME_LENGTH = 200
MAX_LAYOUTS = 65_536

# A rank's steps: these columns, then the metrics. `step_seconds` includes the wait.
STEPS = "steps"
STEP_COLUMNS = ("time", "step", "step_seconds", "wait_seconds")

# Metrics for a step that has ended, under that step's own time. The highest `order` stands.
VALUES = "values"
VALUE_COLUMNS = ("time", "step", "order")
# A metric that holds the step which the script gave its own logger with the other values of that row.
SCRIPT_STEP = "script_step"

# A stretch outside any step, when it ends. The label is the phase's name.
PHASES = "phases"
PHASE_COLUMNS = ("time", "step", "seconds")

# A finished pass over the training data. `first_wait_seconds` includes starting the workers.
EPOCHS = "epochs"
EPOCH_COLUMNS = ("time", "step", "seconds", "batches", "first_wait_seconds")

# An amount added up since the row before, about once a second. The label says what: `samples`,
# `forward_seconds`, `backward_seconds`, `optimizer_seconds`, `gc_seconds`, ...
COUNTERS = "tallies"
COUNTER_COLUMNS = ("time", "amount")

# What a rank is doing, once a second. The label is the phase's name; see `model.rank.Heartbeat`.
HEARTBEATS = "pulses"
HEARTBEAT_COLUMNS = (
    "time",
    "step",
    "phase_seconds",
    "idle_seconds",
    "fetching",
    "batches",
    "variety",
    "compiling",
)

# Sampled seconds spent at each `Site` since the rows before.
PROFILE = "profile"
PROFILE_COLUMNS = ("time", "site", "seconds")

# The hardware tables are read by column name; `records.hardware` lists their columns.
PROCESSES = "processes"
ALLOCATOR = "allocator"
HOST = "host"
GPU = "gpu"

TRAINING = "training"
STARTUP = "start-up"
VALIDATION = "validation"
TEST = "test"
CHECKPOINT = "checkpoint"
# In reinforcement learning, the policy acts to collect its next data.
ROLLOUT = "rollout"
BETWEEN_EPOCHS = "between epochs"
# An interactive session is at its prompt, or a debugger holds the loop.
PAUSED = "paused"


@record(1)
class Layout(NamedTuple):
    """Declares the rows on a channel. A row holds its float64 columns first, then its float32 ones."""

    channel: int
    table: str
    rank: int | None
    label: str
    columns: tuple[str, ...]
    narrow: tuple[int, ...] = ()  # the indices of the float32 columns

    @property
    def row_bytes(self) -> int:
        return 8 * len(self.columns) - 4 * len(self.narrow)


def row_frames(layout: Layout, rows: bytes | bytearray) -> Iterator[bytes]:
    # Well under the limit, so that a damaged frame costs little and readers work in small pieces.
    most = max((MAX_FRAME_BYTES // 64 - OVERHEAD_BYTES) // layout.row_bytes, 1) * layout.row_bytes
    view = memoryview(rows)
    for start in range(0, len(view), most):
        yield frame(layout.channel, view[start : start + most])
