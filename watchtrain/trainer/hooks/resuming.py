"""Lets a script that has loaded a checkpoint count on from that checkpoint's step.

Adam and its kin keep the number of their updates. For the others, the checkpoint's own counter is used, once
the script has shown that it resumes: it restores the optimizer, or its loop goes on from that counter.
"""

import itertools
from typing import Any

from watchtrain.common import metric_names
from watchtrain.trainer.events import Listener
from watchtrain.trainer.hooks.loader_passes import LoaderPass
from watchtrain.trainer.inspection import modules, objects, splits, tensors
from watchtrain.trainer.recorder import Recorder

_MAX_ENTRIES = 512


class Resuming(Listener):
    subject = "the step of the checkpoint"

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._counters: dict[str, int] = {}  # the latest checkpoint's "step", "epoch" and "scheduler"
        self._is_restored = False
        self._has_optimizers_count = False
        self._batches = 0  # of the first step

    def on_load(self, loaded: Any) -> None:
        if objects.is_a(loaded, dict) and not self._recorder.fetching:
            self._counters = _counters_in(loaded) or self._counters

    def on_optimizer_restored(self, optimizer: Any) -> None:
        self._is_restored = True
        for state in itertools.islice(dict.values(modules.fields(optimizer).get("state", {})), 1):
            updates = state.get("step") if type(state) is dict else None
            if tensors.is_tensor(updates):
                updates = tensors.weighted_copy(updates)
            # Of several optimizers the first counts, as it usually does for the steps.
            if updates is not None and not self._has_optimizers_count:
                self._has_optimizers_count = True
                self._recorder.read(float(updates) if type(updates) is int else updates, self._resume_after)

    def on_training_backward(self, loss: Any) -> None:
        self._batches += 1

    def count_on(self, current: LoaderPass | None) -> None:
        """The first step is about to end. `current` is the pass that has fed it."""
        if self._has_optimizers_count or not self._counters:
            return
        counters = self._counters
        loop = _counters_in(dict(splits.variables_around()))
        goes_on = [
            unit
            for unit in ("step", "epoch")
            if counters.get(unit, 0) > 1 and loop.get(unit, -1) - counters[unit] in (0, 1)
        ]
        if not (self._is_restored or goes_on):
            return
        steps = counters.get("step", 0)
        batches = current and current.source.batches
        if "epoch" in counters and batches:
            # Scripts store the epoch that has ended or the next one. A scheduler has counted them itself.
            saved = counters["epoch"]
            known = (counters.get("scheduler"), loop.get("epoch"), saved + 1)
            epochs = next(count for count in known if count in (saved, saved + 1)) or 0
            by_epochs = epochs * (batches // max(self._batches, 1))
            # A step counter that is far smaller counts within the epoch.
            steps = steps if 2 * steps >= by_epochs else by_epochs
        self._resume_after(steps)

    def _resume_after(self, steps: float) -> None:
        if 0 < steps < 2**53:
            self._recorder.resume_after(int(steps))


def _counters_in(entries: dict[Any, Any]) -> dict[str, int]:
    found: dict[str, int] = {}
    for name, value in itertools.islice(dict.items(entries), _MAX_ENTRIES):
        if type(value) is dict and type(value.get("last_epoch")) is int:
            found["scheduler"] = value["last_epoch"]
        elif type(name) is str and type(value) is int and (unit := metric_names.counted_by(name)):
            found.setdefault(unit, value)
    return found
