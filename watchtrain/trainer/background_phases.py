"""Phases that other threads are in while training goes on, such as a checkpoint written in the background.

They take no time from the steps, and only their own thread's calls of `step` belong to them.
"""

import threading
from typing import Any

from watchtrain.trainer.metrics import Average, Metrics
from watchtrain.trainer.phases import EVALUATION_PREFIXES, Phase


class BackgroundPhases(dict[Phase, Average | None]):
    def take_step(self, metrics: Metrics, time: float, step: int, values: dict[str, Any]) -> bool:
        """Returns whether the calling thread evaluates here, so that this is no training step."""
        for phase, known in self.copy().items():
            if phase.thread == threading.get_ident() and phase.name in EVALUATION_PREFIXES:
                average = known or Average(metrics, EVALUATION_PREFIXES[phase.name], time, step)
                self[phase] = average
                average.add(values)
                return True
        return False

    def leave(self, phase: Phase) -> None:
        if average := self.pop(phase, None):
            average.close()
