"""Phases, and what their names mean."""

import threading
from typing import Any

from watchtrain.records import tables
from watchtrain.trainer.faults import warn_once
from watchtrain.trainer.metrics import Average, Metrics

# In these, `step` counts no training step; its values are averaged under the prefix.
EVALUATION_PREFIXES = {tables.VALIDATION: "val_", tables.TEST: "test_"}
# These end by themselves when training goes on.
IMPLICIT = (tables.STARTUP, tables.BETWEEN_EPOCHS)
# These name a part of a step, and so stay in its time.
STEP_PARTS = ("forward", "backward", "optimizer", "data", tables.TRAINING)

_SPELLINGS = {
    **dict.fromkeys(
        ("val", "valid", "validate", "validation", "eval", "evaluate", "evaluation"), tables.VALIDATION
    ),
    **dict.fromkeys(("test", "testing"), tables.TEST),
    **dict.fromkeys(("checkpoint", "checkpointing", "ckpt", "save", "saving"), tables.CHECKPOINT),
    **dict.fromkeys(("rollout", "rollouts"), tables.ROLLOUT),
    **dict.fromkeys(("train", "training"), tables.TRAINING),
}
_MAX_NAMES = 64
_MAX_NAME_LENGTH = 40
_custom_names: set[str] = set()


class Phase:
    """A stretch of time outside the steps. Only the recorder changes it."""

    __slots__ = (
        "batch_unused",
        "by_hand",
        "entered",
        "name",
        "of_pass",
        "samples",
        "seconds",
        "thread",
        "wait_before",
    )

    def __init__(self, name: str, *, of_pass: bool = False) -> None:
        self.name = name
        self.of_pass = of_pass  # opened by iterating, so nothing may come to close it
        self.thread = 0  # the one that is in it
        self.by_hand = False  # its batches come from `next()`: it ends at the next `step` or `log`
        self.samples = 0  # in the batch that is being evaluated, if that is known
        self.batch_unused = False  # no `step` has followed its latest batch
        self.entered = 0.0
        self.seconds = 0.0
        self.wait_before = 0.0  # how long the interrupted step had waited for batches


class BackgroundPhases(dict[Phase, Average | None]):
    """Phases that other threads are in while training goes on, as for a checkpoint in the background.

    They take no time from the steps, and only their own thread's calls of `step` belong to them.
    """

    def take_step(self, metrics: Metrics, time: float, step: int, values: dict[str, Any]) -> bool:
        """Returns whether the calling thread evaluates here, so that this is no training step."""
        for phase, known in self.copy().items():
            if phase.thread == threading.get_ident() and phase.name in EVALUATION_PREFIXES:
                average = known or Average(metrics, EVALUATION_PREFIXES[phase.name], time, step)
                self[phase] = average
                average.add(values, phase.samples)
                return True
        return False

    def leave(self, phase: Phase) -> None:
        if average := self.pop(phase, None):
            average.close()


def phase_name(given: object) -> str:
    try:
        name = str(given)[:_MAX_NAME_LENGTH]
    except Exception:
        warn_once("phase name", "a phase is recorded as 'other': its name cannot be turned into text")
        return "other"
    if name.lower() in _SPELLINGS:
        return _SPELLINGS[name.lower()]
    if name not in _custom_names and len(_custom_names) >= _MAX_NAMES:
        warn_once("phases", f"the phase {name!r} is recorded as 'other': the limit is {_MAX_NAMES} names")
        return "other"
    _custom_names.add(name)
    return name or "other"
