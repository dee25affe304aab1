"""When the scheduler will end the job."""

from watchtrain.records.launch import Launch
from watchtrain.records.lifecycle import Deadline


def find_deadline(launch: Launch) -> Deadline | None:
    """Called once, on a thread of its own."""
    return None
