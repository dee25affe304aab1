"""Finds where one trial of a sweep, or one fold of a cross-validation, ends and the next begins.

That is where the script builds an optimizer for new weights in place of the one that has trained so far.
One that takes over the old weights, as after unfreezing, or that joins the old one, begins nothing.
"""

import weakref
from collections.abc import Callable
from typing import Any

from watchtrain.records.stacks import Frame
from watchtrain.trainer.events import Batch, Events, Listener, ModelCall
from watchtrain.trainer.inspection import modules
from watchtrain.trainer.models import Models
from watchtrain.trainer.recorder import Recorder

# A few steps with an optimizer of their own are an inner loop, as in meta-learning.
_MIN_STEPS = 16
# Each run has a collector, so a script that trains thousands of clients for a moment each must not get one
# for each. Longer trials are never limited.
_SHORT_TRIAL_SECONDS = 5.0
_MAX_SHORT_TRIALS = 50

_short_trials = 0


class Trials(Listener):
    subject = "the trials of a sweep"

    def __init__(
        self, recorder: Recorder, events: Events, models: Models, begin_next: Callable[[Any], None]
    ) -> None:
        """`begin_next` ends this run, and tells the next one of its optimizer."""
        self._recorder = recorder
        self._events = events
        self._models = models
        self._begin_next = begin_next
        self._began = recorder.outbox.now()
        self._updates = 0
        self._first_lines: set[Frame | None] = set()  # where optimizers were built before the first update
        # Of the first optimizer that has stepped, or its successor.
        self._lead: Callable[[], Any] = lambda: None
        self._shapes: list[Any] = []
        self._model: Callable[[], Any] = lambda: None
        self._version = 0  # of its last weight, after its latest update

    def on_training_update(self, optimizer: Any, discarded_batches: int) -> None:
        self._updates += 1
        lead = self._lead()
        if lead is None:
            self._lead = weakref.ref(optimizer)
            self._shapes = _shapes_of(optimizer)
            self._model = self._models.latest
        if lead is None or lead is optimizer:
            self._version = _version_of(optimizer)

    def on_optimizer_built(self, optimizer: Any) -> None:
        line = self._models.built_at(optimizer)
        if not self._updates:
            self._first_lines.add(line)
        if self._updates < _MIN_STEPS or not modules.holds_weights(optimizer):
            return
        lead = self._lead()
        is_same_line = line is not None and line in self._first_lines
        if self._shares_weights(optimizer):
            # The same model once more is a new trial only if its weights were set anew.
            if (
                is_same_line
                and _shapes_of(optimizer) == self._shapes
                and _version_of(optimizer) != self._version
            ):
                self.begin(optimizer)
            else:
                self._lead = lambda: None  # the next to step is the lead, whichever it is
        elif is_same_line or lead is None or _shapes_of(optimizer) == self._shapes:
            self.begin(optimizer)
        else:
            self._events.subscribe(_Successor(self, self._events, self._lead, optimizer))

    def _shares_weights(self, optimizer: Any) -> bool:
        """With another optimizer, or with the trained model, whose frozen part it may take on."""
        others = [other for other in self._models.optimizers if other is not optimizer]
        known = {id(weight) for other in others for weight in modules.parameters_of(other)}
        if (model := self._model()) is not None:
            known |= {id(weight) for _, weight in modules.named_parameters(model)}
        return not known.isdisjoint(map(id, modules.parameters_of(optimizer)))

    def begin(self, optimizer: Any) -> None:
        global _short_trials
        if self._recorder.outbox.now() - self._began < _SHORT_TRIAL_SECONDS:
            _short_trials += 1
            if _short_trials > _MAX_SHORT_TRIALS:
                return
        self._begin_next(optimizer)


class _Successor(Listener):
    """In `optimizer = Adam(...)`, the variable lets go of the old one only once the new one is built."""

    subject = Trials.subject

    def __init__(self, trials: Trials, events: Events, lead: Callable[[], Any], optimizer: Any) -> None:
        self._trials = trials
        self._events = events
        self._lead = lead
        self._optimizer = weakref.ref(optimizer)

    def on_loader_opening(self, loader: Any) -> None:
        self._decide()

    def on_training_forward(self, call: ModelCall, batch: Batch | None) -> bool:
        self._decide()
        return False

    def _decide(self) -> None:
        self._events.unsubscribe(self)
        if self._lead() is None and (optimizer := self._optimizer()) is not None:
            self._trials.begin(optimizer)


def _shapes_of(optimizer: Any) -> list[Any]:
    return [weight.shape for weight in modules.parameters_of(optimizer)]


def _version_of(optimizer: Any) -> int:
    """torch counts each change of a tensor in place."""
    weights = modules.groups(optimizer)[-1]["params"]
    return int(weights[-1]._version) if weights else 0
