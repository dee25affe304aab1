"""Which run a collector belongs to."""

import hashlib

from watchtrain.records.launch import Launch


def run_id_of(key: str) -> str:
    """Starts with a letter, so that it is never mistaken for a job id."""
    digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()
    return "abcdef"[int(digest[:4], 16) % 6] + digest[4:13]


def claim_run(runs: str, launch: Launch) -> str:
    """The run's id; the same for each collector of one job, and for one that is started again."""
    return run_id_of(launch.seat)
