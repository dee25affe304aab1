"""What a trainer's environment says about the job that it belongs to."""

from typing import NamedTuple


class Launch(NamedTuple):
    """A trainer hands this to the collector that it starts, which works out the run's id."""

    seat: str  # equal for the ranks that share one collector, and for nothing else, ever
    rank: int = 0
    world_size: int = 1
    node: int = 0
    attempt: int = 0
    job: str | None = None
