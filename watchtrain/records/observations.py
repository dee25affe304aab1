"""What the training side sees of the script itself. Channels 40 to 79."""

from typing import NamedTuple

from watchtrain.records.registry import fact
from watchtrain.records.stacks import Frame


@fact(40)
class Loader(NamedTuple):
    """A DataLoader's settings."""

    rank: int
    subject: str  # tells a run's loaders apart
    phase: str
    batches: int | None
    batch_size: int | None
    num_workers: int
    pin_memory: bool
    persistent_workers: bool
    prefetch_factor: int | None
    dataset: str  # its class name
    where: Frame | None = None  # the loop that reads it
