"""An evaluation while it lasts, and the evidence that tells one where there is no loader."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from watchtrain.common.user_code import users_line
from watchtrain.records import tables
from watchtrain.records.stacks import Frame
from watchtrain.trainer.events import Evaluation, ModelCall
from watchtrain.trainer.hooks.loader_passes import LoaderPass
from watchtrain.trainer.inspection import modules, tensors
from watchtrain.trainer.phases import Phase
from watchtrain.trainer.recorder import Recorder

# An agent acts between any two updates; validation comes less often.
_MIN_STEPS_BETWEEN_VALIDATIONS = 5
# Two fresh batches never have one checksum, and the first few calls after an update hold any validation.
_MATCHING_VISITS = 2
_MAX_CALLS_EXAMINED = 8
_MAX_LINES = 64


class OpenEvaluation(Evaluation):
    """Adds the phase and the passes, which only the loop needs."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        # None if the script or a framework has entered the phase itself.
        self.guessed_phase = None if recorder.evaluating else Phase(tables.VALIDATION, of_pass=True)
        self.passes: list[LoaderPass] = []
        self.had_backward = False
        self._model: Callable[[], Any] = lambda: None

    @property
    def cannot_be_training(self) -> bool:
        """Whatever backward pass comes next, it is not for these batches."""
        if self.passes:  # one batch may be labelled under no_grad and then trained on
            return self.ran_model and not self.had_grad and any(each.unused > 1 for each in self.passes)
        return not self.had_grad or self.is_back_in_train_mode

    @property
    def is_back_in_train_mode(self) -> bool:
        model = self._model()
        return self.in_eval_mode and model is not None and modules.is_training(model)

    def add_pass(self, current: LoaderPass, training_datasets: set[int]) -> None:
        current.evaluate_in(self.guessed_phase)
        self.passes.append(current)
        self.datasets.add(current.source.dataset)
        self.is_held_out = self.datasets.isdisjoint(training_datasets)
        self.where = self.where or current.source.where

    def begin_without_loader(self, *, is_held_out: bool) -> None:
        self.is_held_out = is_held_out
        if self.guessed_phase:
            self._recorder.enter(self.guessed_phase)

    def note_batch(self, *, unseen_model_has_grad: bool) -> None:
        self.batches += 1
        self.had_grad |= unseen_model_has_grad and not self.ran_model

    def note_call(self, call: ModelCall) -> None:
        if not self.ran_model:
            self.ran_model = True
            self.where = users_line() or self.where
            self._model = weakref.ref(call.module)
        self.had_grad |= call.grad_enabled
        self.in_eval_mode |= not call.train_mode

    def note_gradients(self, *, by_backward: bool = False) -> None:
        self.took_gradients = True
        self.had_backward |= by_backward

    def become(self, declared: Phase) -> None:
        """The script or a framework enters the phase that was guessed."""
        if self.guessed_phase:
            self._recorder.carry_over(self.guessed_phase, declared)
            self.guessed_phase = None
            for current in self.passes:
                current.evaluate_in(None)

    def end(self) -> None:
        if self.guessed_phase:
            self._recorder.leave(self.guessed_phase)
        for current in self.passes:
            current.leave_evaluation(was_training=False)
            current.forget_unused()
            if self.ran_model or current.batches > 1:
                current.source.assign(tables.VALIDATION)

    def cancel(self) -> None:
        if self.guessed_phase:
            self._recorder.cancel(self.guessed_phase)
        for current in self.passes:
            current.leave_evaluation(was_training=True)


class _Line:
    """What the model has been given at one line of the script, once after each update."""

    def __init__(self) -> None:
        self.step = -1
        self.visits = 0
        self.checksums: list[float] = []


class Inference(NamedTuple):
    is_evaluation: bool
    is_held_out: bool  # its data are known not to be the training data


class Inferences:
    """Calls of the trained model between two steps, on data that no loader has given.

    An agent that acts and a model that samples look much like validation. But validation is rare, or it
    gets the same data each time.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._lines: dict[Frame | None, _Line] = {}
        self._step = 0  # after which the latest call came
        self._calls = 0  # since that step
        self._training_input: object = None

    def note_training_input(self, found: list[Any]) -> None:
        self._training_input = _identity(found[0])

    def classify(self, call: ModelCall) -> Inference:
        step = self._recorder.number
        is_rare = step - self._step >= _MIN_STEPS_BETWEEN_VALIDATIONS
        self._calls = self._calls + 1 if step == self._step else 1
        self._step = step
        found = tensors.tensors_in(call.inputs) if self._calls <= _MAX_CALLS_EXAMINED else []
        if found and _is_batch(found[0]) and self._is_same_each_time(found[0]):
            return Inference(is_evaluation=True, is_held_out=_identity(found[0]) != self._training_input)
        return Inference(is_rare and not call.train_mode and not call.grad_enabled, is_held_out=False)

    def _is_same_each_time(self, tensor: Any) -> bool:
        where = users_line()
        if where not in self._lines and len(self._lines) >= _MAX_LINES:
            return False
        line = self._lines.setdefault(where, _Line())
        if line.step != self._step and line.visits < _MATCHING_VISITS:
            line.step = self._step
            line.visits += 1
            if (checksum := tensors.checksum(tensor)) is not None:
                self._recorder.read(checksum, line.checksums.append)
        # Zeros are a network's first state, not data.
        return (
            len(line.checksums) == _MATCHING_VISITS and len(set(line.checksums)) == 1 and any(line.checksums)
        )


def _is_batch(tensor: Any) -> bool:
    """One observation may well repeat itself."""
    return not tensor.is_nested and tensor.dim() > 1 and tensor.size(0) > 1


def _identity(tensor: Any) -> object:
    return id(tensor), tensors.shapes_of([tensor])
