"""An evaluation while it lasts, and the evidence that tells one where there is no loader."""

import weakref
from collections.abc import Callable
from typing import Any

from watchtrain.common.metric_names import is_reward
from watchtrain.common.user_code import users_line
from watchtrain.records import tables
from watchtrain.records.stacks import Frame
from watchtrain.trainer.events import Evaluation, ModelCall
from watchtrain.trainer.hooks.loader_passes import LoaderPass
from watchtrain.trainer.hooks.rollouts import CallShape, Rollouts, is_observation, rows_of, shape_of
from watchtrain.trainer.inspection import modules, tensors
from watchtrain.trainer.phases import Phase
from watchtrain.trainer.recorder import Recorder

# An agent acts between any two updates; validation comes less often.
_MIN_STEPS_BETWEEN_VALIDATIONS = 5
# Two fresh batches never have one checksum, and the first few calls after an update hold any validation.
_MATCHING_VISITS = 2
_MAX_CALLS_EXAMINED = 8
_MAX_LINES = 64
# A line whose calls have so often turned out to be nothing, as those for a target do, is left alone.
_MAX_FALSE_STARTS = 8
# Before training, a few calls only try out the model. So many collect data.
_MIN_CALLS_OF_A_ROLLOUT = 16


class OpenEvaluation(Evaluation):
    """Adds the phase and the passes, which only the loop needs."""

    def __init__(self, recorder: Recorder, training_datasets: set[int]) -> None:
        super().__init__(training_datasets)
        self.is_declared = recorder.evaluating
        self.inference: Inference | None = None  # what began it, if no loader and no phase did
        self.calls = 0
        self.has_loss = False
        self._recorder = recorder
        # None if the script or a framework has entered the phase itself.
        self.guessed_phase = None if recorder.evaluating else Phase(tables.VALIDATION, of_pass=True)
        self.passes: list[LoaderPass] = []
        self.had_backward = False
        self.is_on_last_batch = False  # its pass has ended, but had fetched ahead
        self._latest_pass: LoaderPass | None = None
        self._model: Callable[[], Any] = lambda: None

    @property
    def samples(self) -> int:
        return self._latest_pass.samples if self._latest_pass else 0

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

    def add_pass(self, current: LoaderPass) -> None:
        self.is_partial |= current.unused > (1 if current.is_used else 2)  # one may have been fetched ahead
        self._note_source(current)
        current.evaluate_in(self.guessed_phase)
        self.passes.append(current)
        self.datasets.add(current.source.dataset)
        self.is_held_out = self.datasets.isdisjoint(self.training_datasets)
        self.where = self.where or current.source.where

    def begin_without_loader(self, inference: "Inference | None") -> None:
        self.inference = inference
        self.is_held_out = inference is None or inference.is_held_out
        self.is_on_training_data = inference is not None and inference.is_on_training_data
        if self.guessed_phase:
            self._recorder.enter(self.guessed_phase)

    def note_batch(self, current: LoaderPass, *, unseen_model_has_grad: bool) -> None:
        self.batches += 1
        self.had_grad |= unseen_model_has_grad and not self.ran_model
        self._note_source(current)
        current.weigh(current.samples)

    def note_loss(self) -> None:
        self.has_loss = True
        self._note_use()

    def _note_use(self) -> None:
        if self._latest_pass:
            self._latest_pass.note_use()

    def _note_source(self, current: LoaderPass) -> None:
        self.dataset = current.source.dataset
        self.splits = current.source.splits
        self._latest_pass = current

    def note_call(self, call: ModelCall) -> None:
        self.calls += 1
        self._note_use()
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

    def turn_out_to_be(self, phase: str | None) -> None:
        """Something else than an evaluation: that phase, or a part of the next step."""
        self.is_confirmed = False
        if self.guessed_phase and phase:
            self._recorder.rename(self.guessed_phase, phase)
        elif self.guessed_phase:
            self._recorder.cancel(self.guessed_phase)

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
        self.false_starts = 0

    @property
    def is_same_each_time(self) -> bool:
        """Zeros are a network's first state, not data."""
        checksums = self.checksums
        return len(checksums) == _MATCHING_VISITS and len(set(checksums)) == 1 and any(checksums)


class Inference:
    """A call of the trained model between two steps, on data that no loader has given."""

    def __init__(self, line: _Line, shape: CallShape) -> None:
        self.line = line
        self.shape = shape
        self.is_evaluation = False  # whether or not a loss follows
        self.may_be_evaluation = False  # if a loss follows
        self.is_held_out = False  # its data are known not to be the training data
        self.is_on_training_data = False
        self.is_rare = False
        self.is_observation = False


class Inferences:
    """An agent that acts and a model that samples look much like validation.

    But validation computes a loss, or gets the same data each time. Failing that, it is rare.
    """

    def __init__(self, recorder: Recorder, rollouts: Rollouts) -> None:
        self._recorder = recorder
        self._rollouts = rollouts
        self._lines: dict[Frame | None, _Line] = {}
        self._step = 0  # after which the latest call came
        self._calls = 0  # since that step
        self._training_input: object = None
        self._is_full_batch = False  # training gets the same tensor each time
        self._acted_before_training = False

    def note_training_input(self, found: list[Any]) -> None:
        identity = _identity(found[0])
        self._is_full_batch = identity == self._training_input
        self._training_input = identity

    def classify(self, call: ModelCall, *, has_trained: bool) -> Inference | None:
        step = self._recorder.number
        is_rare = step - self._step >= _MIN_STEPS_BETWEEN_VALIDATIONS
        self._calls = self._calls + 1 if step == self._step else 1
        self._step = step
        found = tensors.tensors_in(call.inputs) if self._calls <= _MAX_CALLS_EXAMINED else []
        if not found and self._calls > 1:
            return None
        line = self._line_for(found[0] if found else None)
        inference = Inference(line, shape_of(call))
        inference.is_rare = is_rare
        inference.is_observation = is_observation(call) and not line.is_same_each_time
        is_training_input = bool(found) and _identity(found[0]) == self._training_input
        inference.is_held_out = has_trained and line.is_same_each_time and not is_training_input
        inference.is_on_training_data = is_training_input and self._is_full_batch and line.is_same_each_time
        inference.is_evaluation = has_trained and (
            line.is_same_each_time or (is_rare and not call.train_mode and not call.grad_enabled)
        )
        may_act = inference.is_observation and rows_of(inference.shape) < self._rollouts.training_rows
        inference.may_be_evaluation = (
            not call.grad_enabled
            and line.false_starts < _MAX_FALSE_STARTS
            and (is_rare or may_act or not call.train_mode or not has_trained)
        )
        return inference

    def conclude(self, evaluation: OpenEvaluation, *, has_loader: bool) -> None:
        """Calls that no loader has fed are over, and have shown what they were."""
        inference = evaluation.inference
        if inference is None or evaluation.passes or evaluation.has_loss or not evaluation.guessed_phase:
            return
        if self._was_acting(inference, evaluation.calls, has_loader) and self._rollouts.learn(
            inference.shape
        ):
            self._acted_before_training |= not self._recorder.number
            evaluation.turn_out_to_be(tables.ROLLOUT)
        elif not inference.is_evaluation:
            inference.line.false_starts += 1
            evaluation.turn_out_to_be(None)

    def _was_acting(self, inference: Inference, calls: int, has_loader: bool) -> bool:
        """A model that samples images does so rarely, and only once it has been trained."""
        if not inference.is_observation:
            return False
        if calls >= _MIN_CALLS_OF_A_ROLLOUT:
            is_fresh = True
        else:
            is_single = rows_of(inference.shape) == 1
            is_fresh = bool(self._recorder.number) and (is_single or len(set(inference.line.checksums)) > 1)
        is_regular = self._acted_before_training or not (inference.is_rare or has_loader)
        return is_fresh and (is_regular or any(map(is_reward, self._recorder.metrics.names)))

    def _line_for(self, tensor: Any) -> _Line:
        where = users_line()
        if where not in self._lines and len(self._lines) >= _MAX_LINES:
            return _Line()
        line = self._lines.setdefault(where, _Line())
        if (
            tensor is not None
            and _is_batch(tensor)
            and line.step != self._step
            and line.visits < _MATCHING_VISITS
        ):
            line.step = self._step
            line.visits += 1
            if (checksum := tensors.checksum(tensor)) is not None:
                self._recorder.read(checksum, line.checksums.append)
        return line


def _is_batch(tensor: Any) -> bool:
    """One observation may well repeat itself."""
    return not tensor.is_nested and tensor.dim() > 1 and tensor.size(0) > 1


def _identity(tensor: Any) -> object:
    return id(tensor), tensors.shapes_of([tensor])
