"""`non-finite`: a loss is NaN or infinite."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from watchtrain.common import formatting, metric_names
from watchtrain.model.history import Curve, NonFinite
from watchtrain.model.rank import Rank
from watchtrain.records.findings import KINDS, Finding
from watchtrain.rules.learning.curves import Curves
from watchtrain.rules.rule import Context

# The limits are judgements, checked against the made-up curves in tests/rules/learning.
# One bad batch gives one bad value. So many in a row mean that the weights are ruined.
_LASTING_VALUES = 3
# A metric such as a precision is undefined now and then, so one that may not be the loss needs more.
_LASTING_METRIC_VALUES = 5
# After so many finite steps, a bad spell is over.
_RECOVERY_STEPS = 20
# Gradients overflow by design while a GradScaler looks for its scale.
_OVERFLOW_STEPS = KINDS["non-finite"].recovery_steps
_MAX_RANKS_READ = 16

# These only word the finding. A loss blew up if, within its latest values, it grew by this factor.
_BLOW_UP_VALUES = 100
_BLOW_UP_RATIO = 100
_BASELINE_VALUES = 10
_VALUES_SHOWN = 3


class _Case(NamedTuple):
    rank: Rank
    name: str
    curve: Curve
    onset: int  # the first bad step
    value: float
    streak: int  # how many of the latest values are bad
    over: bool


def non_finite(context: Context) -> Iterator[Finding]:
    suspects = sorted(
        (min(seen.first_step for seen in watched.values()), rank.number, rank, watched)
        for rank in context.ranks
        if rank.history.non_finite and (watched := _watched(rank))
    )
    cases = [
        case
        for *_, rank, watched in suspects[:_MAX_RANKS_READ]
        for name, seen in watched.items()
        if (case := _case(context, rank, name, seen))
    ]
    if cases:
        first = min(cases, key=lambda case: (case.over, not _is_training_loss(case.name), case.onset))
        yield _finding(context, first, [number for _, number, *_ in suspects])


def _watched(rank: Rank) -> dict[str, NonFinite]:
    """Other metrics are often undefined by design, and so is a part of a loss whose total is finite."""
    history = rank.history
    found = {
        name: seen
        for name, seen in history.non_finite.items()
        if metric_names.is_loss(name) or metric_names.is_gradient_norm(name)
    }
    if any(
        _is_training_loss(name) and not metric_names.is_whole_loss(name) for name in found
    ) and metric_names.main_loss(history.metrics):
        return {
            name: seen
            for name, seen in found.items()
            if metric_names.is_whole_loss(name) or not _is_training_loss(name)
        }
    return found


def _is_training_loss(name: str) -> bool:
    return metric_names.is_loss(name) and metric_names.meaning(name).split in (None, "train")


def _case(context: Context, rank: Rank, name: str, seen: NonFinite) -> _Case | None:
    curve = rank.history.lineage(name)
    finite = np.isfinite(curve.values)
    if not len(finite):
        return None
    streak = int(finite[::-1].argmax()) if finite.any() else len(finite)
    bad = np.flatnonzero(~finite)
    # The first bad step since values were last finite for a good while.
    pauses = np.flatnonzero((np.diff(curve.steps[bad]) > _RECOVERY_STEPS) & (np.diff(bad) > 1))
    if len(bad) and (len(pauses) or seen.count <= len(bad) or _was_resumed(rank, seen)):
        index = bad[pauses[-1] + 1 if len(pauses) else 0]
        onset = int(curve.steps[index])
        value = float(curve.values[index])
    else:
        onset = seen.first_step  # old rows are averaged, but this is exact
        value = seen.first_value
    case = _Case(rank, name, curve, onset, value, streak, over=False)
    if metric_names.is_gradient_norm(name):
        lasting = streak >= _LASTING_VALUES and curve.steps[-1] - curve.steps[-streak] >= _OVERFLOW_STEPS
        return case if lasting else None
    if not _is_training_loss(name):
        # Scripts that log at every step hold the place of the first validation with NaN or infinity.
        placeholder = streak == len(finite) and curve.steps[-1] - curve.steps[0] < streak
        awaited = placeholder and (streak > 1 or curve.steps[0] <= 1)
        return case if streak and not awaited else None
    if streak:
        return case
    if seen.last_step - curve.steps[0] < seen.count and not _was_resumed(rank, seen):
        return None  # undefined only until training began, as while a replay buffer fills
    if len(bad) and curve.steps[-1] - curve.steps[bad[-1]] < _RECOVERY_STEPS and not context.final:
        return case
    # It came and went between two looks, which is still worth an entry.
    told = context.host.findings.get(("non-finite", ""))
    untold = told is None or (len(bad) and not told.active and onset > (told.step or 0))
    return case._replace(over=True) if untold and not context.is_firing("non-finite") else None


def _was_resumed(rank: Rank, seen: NonFinite) -> bool:
    return any(time > seen.first_time for time, _ in rank.history.resumes[-1:])


def _finding(context: Context, case: _Case, ranks: list[int]) -> Finding:
    name = case.name
    spelling = "NaN" if math.isnan(case.value) else "infinite"
    on_rank = f" on rank {case.rank.number}" if len(context.ranks) > 1 else ""
    lasting = case.streak >= _LASTING_VALUES or (context.final and case.streak > 0)
    if case.streak:
        message = f"{name} became {spelling} at step {case.onset}{on_rank}"
    else:
        message = f"{name} was {spelling} at step {case.onset}{on_rank}, and is finite again"
    count = case.rank.history.non_finite[name].count
    evidence = [
        f"{formatting.counted(count, 'value')} of {name} {'was' if count == 1 else 'were'} not finite."
    ]
    before = case.curve.values[: case.curve.steps.searchsorted(case.onset)]
    before = before[np.isfinite(before)]
    if len(before):
        shown = ", ".join(map(formatting.number, before[-_VALUES_SHOWN:].tolist()))
        evidence.append(f"Its last values before: {shown}.")
    if len(ranks) > 1:
        evidence.append(f"Seen on {formatting.ranks(ranks)}.")
    return Finding(
        "non-finite",
        "critical" if lasting and _is_training_loss(name) else "warning",
        message,
        _advice(case, before[-_BLOW_UP_VALUES:].tolist()),
        evidence=tuple(evidence),
        rank=case.rank.number if on_rank else None,
        step=case.onset,
        cleared=context.now if case.over and context.final else None,
    )


def _advice(case: _Case, before: list[float]) -> str:
    if metric_names.is_gradient_norm(case.name):
        return (
            "The gradients have not been finite for many steps, so updates are skipped or ruin the weights. "
            "Try bfloat16 in place of float16, or a lower learning rate."
        )
    if not _is_training_loss(case.name):
        return "Look for an empty validation batch, a bad sample, or an overflow in half precision."
    if not before:
        return "It was never finite: look for NaN in the inputs and labels, a log of 0 or a division by 0."
    if abs(before[-1]) > _BLOW_UP_RATIO * np.median(np.abs(before[:_BASELINE_VALUES])):
        return "The loss blew up first: lower the learning rate or clip gradients, and resume from before."
    return (
        "It came without warning: look at that step's batch, and for a log of 0, a division by 0 or a "
        "float16 overflow. torch.autograd.set_detect_anomaly(True) names the operation."
    )


def non_finite_metric(context: Context) -> Iterator[Finding]:
    """Where no metric is named as a loss, any may be it: finds one that turned NaN or infinite for good."""
    history = context.ranks[0].history
    if not history.non_finite or Curves(context.ranks).loss_name:
        return
    for name in sorted(history.non_finite, key=lambda name: history.non_finite[name].first_step):
        curve = history.lineage(name)
        finite = np.isfinite(curve.values)
        good = int(finite.sum())
        if good and finite[:good].all() and len(finite) - good >= _LASTING_METRIC_VALUES:
            onset = int(curve.steps[good])
            yield Finding(
                "non-finite",
                "warning",
                f"{name} became {'NaN' if np.isnan(curve.values[good]) else 'infinite'} at step {onset}",
                "Look at that step's batch and learning rate. If this metric is the loss, "
                "put 'loss' in its name, so that the other checks on learning read it too.",
                evidence=(f"Its last value before: {formatting.number(curve.values[good - 1])}.",),
                subject="metric",
                step=onset,
            )
            return
