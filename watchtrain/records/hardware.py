"""Facts about the machine, and the columns of the hardware tables. Channels 20 to 39."""

from typing import NamedTuple

from watchtrain.records.registry import fact

# The job's use against the job's own limits. Memory leaves out what the kernel can reclaim.
HOST_COLUMNS = (
    "time",
    "memory_bytes",
    "memory_limit_bytes",
    "cpu_cores",
    "cpu_limit_cores",
    "shm_bytes",
    "shm_limit_bytes",
    "memory_free_bytes",  # what the job can still get: less than the rest of its limit, if others hold it
)

# One rank: the trainer, and the processes below it.
PROCESS_COLUMNS = (
    "time",
    "cpu_cores",
    "memory_bytes",
    "workers",
    "worker_cpu_cores",
    "worker_memory_bytes",
    "threads",
    "queued_cores",  # threads that were ready to run and had no core, on average
    "storage_cores",  # processes that were waiting for storage
    "read_bytes_per_second",
    "written_bytes_per_second",
)

# One GPU, as NVML sees it. The label is its UUID.
GPU_COLUMNS = (
    "time",
    "utilization",  # 0 to 1
    "memory_bytes",
    "memory_limit_bytes",
    "others_memory_bytes",  # held by processes outside the run
    "power_watts",
    "power_limit_watts",
    "temperature_celsius",
    "throttle_reasons",  # NVML's bit mask
    "clock_megahertz",
    "clock_limit_megahertz",
    "processes",  # with a CUDA context on it, the run's own included
)

# One rank's caching allocator on one GPU. The label is the GPU's UUID, as in the GPU table.
ALLOCATOR_COLUMNS = ("time", "allocated_bytes", "reserved_bytes", "peak_bytes", "retries", "ooms")

# Counters from CUDA events: how long the GPU waited for batches, and the span of the steps so measured.
GPU_WAIT = "gpu_wait_seconds"
GPU_TIMED = "gpu_timed_seconds"


class GpuUser(NamedTuple):
    pid: int
    name: str
    memory_bytes: int | None


@fact(20)
class Gpu(NamedTuple):
    subject: str  # the UUID
    number: int
    model: str
    in_use: bool  # by this run
    others: tuple[GpuUser, ...] = ()


@fact(21)
class GpuError(NamedTuple):
    """Why there are no GPU readings, in one line; "" once there are."""

    reason: str


@fact(22)
class CudaDevice(NamedTuple):
    """A GPU on which a rank holds memory."""

    rank: int
    subject: str  # the UUID
    total_bytes: int
    memory_fraction: float = 1.0


@fact(23)
class Suspended(NamedTuple):
    """When a trainer was last seen stopped by a signal, such as Ctrl-Z's."""

    rank: int
    time: float
