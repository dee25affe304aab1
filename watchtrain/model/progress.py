"""A run's length where the script has not given it, and its place in the epoch."""

from typing import NamedTuple

from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.lifecycle import PassLength
from watchtrain.records.observations import Loader
from watchtrain.records.progress import InferredLength

# A judgement: a run that has finished below this share of its inferred total had another plan.
_MIN_FINISHED_SHARE = 0.95


class EpochPlace(NamedTuple):
    number: int  # from 1
    share: float  # of it that is done
    steps_left: float


def inferred_total(rank: Rank) -> int | None:
    """None once the run has shown it to be wrong."""
    length = rank.fact(InferredLength)
    total = length.total_steps if length else None
    if not total or rank.step > total:
        return None
    return None if rank.state == "finished" and rank.step < total * _MIN_FINISHED_SHARE else total


def epoch_place(rank: Rank) -> EpochPlace | None:
    """By the loops around the step, or else by the passes over the training data."""
    length = rank.fact(InferredLength)
    if length and length.epoch_steps and rank.step > length.first_epoch_step:
        earlier, before = divmod(rank.step - length.first_epoch_step - 1, length.epoch_steps)
        return EpochPlace(earlier + 1, (before + 1) / length.epoch_steps, length.epoch_steps - before - 1)
    return _place_in_pass(rank)


def _place_in_pass(rank: Rank) -> EpochPlace | None:
    heartbeat = rank.heartbeat
    epochs = rank.table(tables.EPOCHS)
    source = rank.fact(Loader, tables.TRAINING) or rank.fact(PassLength, tables.TRAINING)
    batches = source.batches if source else None
    if not (
        heartbeat and batches and heartbeat.phase == tables.TRAINING and 0 < heartbeat.batches <= batches
    ):
        return None
    ended = epochs.between(end=heartbeat.time)
    first_step = (rank.attempt_steps["step"][0] - 1) if len(rank.attempt_steps) else 0
    steps = heartbeat.step - max(ended.last("step") or 0, first_step)
    if steps <= 0:
        return None
    share = heartbeat.batches / batches
    return EpochPlace(len(ended) + 1, share, float(steps / share - steps))
