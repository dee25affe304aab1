"""The state machine that turns torch's events into steps and phases.

    IDLE        nothing of the next step has been seen
    FETCHED     a batch has come
    FORWARD     a model has run with autograd on, and its graph awaits a backward pass
    BACKWARD    gradients await an update
    ACTING      a policy collects data
    EVALUATING  the trained model runs and is not trained
    EVALUATED   that has ended, but it built graphs that a backward pass may yet use

    from                    on                                                          to
    the first four          a fetch, a forward pass, a backward pass                    the state of that name
    any                     an update, which ends the step                              IDLE
    the first four          the end of a training pass                                  IDLE
    any                     a pass under no_grad, of a validation loader, or whose      EVALUATING
                            batches feed a model and no backward pass
    any but FORWARD         a call of the trained model that `Inferences` accepts       EVALUATING
    IDLE                    a call that `Rollouts` knows to be a policy's               ACTING
    ACTING                  any work on a training batch, or an evaluation              as from IDLE
    EVALUATING              the end of its pass, or what follows one that fetched ahead IDLE or EVALUATED
    EVALUATING, EVALUATED   a training batch or forward pass: it was an evaluation      FETCHED or FORWARD
    EVALUATING, EVALUATED   a backward pass or an update: it was training after all     BACKWARD or IDLE

An evaluation is a guess until the script or a framework declares its phase. A declared one is never
taken back, and neither is one in eval mode on other data: attacks take gradients there. One without a loader
that computes no loss may turn out to have been a rollout, or nothing.

A step is one update. Other optimizers than the first join its step, until a new batch comes. In a loop that
never updates, each batch with a backward pass is a step. Three flags say where the batches stand:

    flag            is set by                           is cleared by
    is_loader_fed   a training batch from a loader      the end of its pass, or an evaluation
    is_new_batch    that, or having no loader           the batch's first backward pass
    may_join        an update                           the next batch from a loader
"""

import enum
import sys
import threading
from typing import Any

from watchtrain.records import tables
from watchtrain.records.observations import Objectives
from watchtrain.trainer.events import Batch, Events, Listener, LossTerm, ModelCall
from watchtrain.trainer.hooks.evaluation import Inferences, OpenEvaluation
from watchtrain.trainer.hooks.loader_passes import LoaderPass, OpenPasses
from watchtrain.trainer.hooks.optimizer_columns import OptimizerColumns
from watchtrain.trainer.hooks.resuming import Resuming
from watchtrain.trainer.hooks.rollouts import Rollouts, rows_of, shape_of
from watchtrain.trainer.hooks.steps import Steps
from watchtrain.trainer.inspection import graphs, modules, tensors
from watchtrain.trainer.models import Models
from watchtrain.trainer.passes import PassHistory
from watchtrain.trainer.phases import EVALUATION_PREFIXES, Phase

# Until an optimizer has stepped, backward passes may be accumulating. They are taken for steps once this
# many have had their gradients cleared, or this many have come.
_MAX_DISCARDED_BATCHES = 8
_MAX_DISCARDED_WITHOUT_LOADER = 128  # an attack on one batch takes up to a hundred backward passes
_MAX_ACCUMULATED = 512
# A script that changes its optimizer looks like a GAN for one step.
_MIN_JOINED_STEPS = 3
_MAX_FRESH_PASSES = 16
# Whether gradients were cleared shows in an optimizer's last few parameters.
_SAMPLED_PARAMETERS = 16


class State(enum.Enum):
    IDLE = enum.auto()
    FETCHED = enum.auto()
    FORWARD = enum.auto()
    BACKWARD = enum.auto()
    ACTING = enum.auto()
    EVALUATING = enum.auto()
    EVALUATED = enum.auto()


IDLE, FETCHED, FORWARD, BACKWARD, ACTING, EVALUATING, EVALUATED = State


class Loop(Listener):
    subject = "some steps"

    def __init__(self, history: PassHistory, events: Events, models: Models) -> None:
        self._recorder = history.recorder
        self._events = events
        self._models = models
        self.steps = Steps(self._recorder, self._is_mid_step)
        self._passes = OpenPasses(history, self._end_pass)
        self._rollouts = Rollouts(self._recorder)
        self._inferences = Inferences(self._recorder, self._rollouts)
        self._columns = OptimizerColumns()
        self._resuming: Resuming | None = Resuming(self._recorder)  # until the first step
        events.subscribe(self._resuming)

        self._state = IDLE
        self._evaluation: OpenEvaluation | None = None  # in the last two states
        self._fetch: tuple[LoaderPass, float | None] | None = None  # under way, and since when
        self._checkpoint: Phase | None = None

        # The step under way.
        self._fresh: list[LoaderPass] = []  # those that have given a batch since the last backward pass
        self._is_loader_fed = False
        self._is_new_batch = True  # no backward pass has followed it yet
        self._awaits_last_batch = False  # of a training pass that has ended, but had fetched ahead
        self._model_ran = False  # since the last fetch
        self._has_batch_dimension = False  # the model's input has, where no loader gives it
        self._backwards = 0  # since the latest update
        self._had_gradients = False  # after the last backward pass
        self._had_several_backwards = True  # the step before
        self._discarded_batches = 0  # whose gradients were cleared unused
        self._may_join = False  # no batch has come since the last update
        self._latest_pass: LoaderPass | None = None  # that has fed a backward pass
        self._readings: dict[str, Any] = {}  # at the latest update: the learning rate and the gradient norm

        # What the run has shown of itself.
        self._training_datasets: set[int] = set()
        self._has_trained = False
        self._has_called_backward = False
        self._has_updated = False
        self._trains_in_eval_mode = False
        self._sees_forwards = True
        self.has_framework = False
        self.framework_ends_steps = False
        self._awaits_framework = False  # to end the step of the latest update
        self._joined_steps = 0
        self._objectives = 0
        self._undecided_losses: list[Any] | None = []  # one a batch, until it is known what a step is

    # What the script and the frameworks say

    def declare(self, phase: Phase) -> None:
        """The script or a framework is about to enter a phase."""
        if phase.name in EVALUATION_PREFIXES:
            self._stop_stepping()
            if self._evaluation and self._state is EVALUATING:
                self._evaluation.become(phase)

    def enter(self, name: str) -> Phase | None:
        """Enter a phase that a library's function stands for, unless it is under way already."""
        recorder = self._recorder
        if recorder.fetching or threading.get_ident() != recorder.thread:
            return None
        if recorder.phase == name and not self._is_guessing():
            return None
        self.steps.close_offer()
        if name not in EVALUATION_PREFIXES:
            self._end_last_batch()
        phase = Phase(name)
        self.declare(phase)
        return recorder.enter(phase)

    def script_steps(self, loss: Any, step: Any, metrics: dict[str, Any]) -> None:
        """The script calls `step`, which counts for more than a guess."""
        if not self._recorder.active or self._is_declared():
            self._recorder.step(loss, step, metrics)
            return
        self._confirm_training()
        self._state = IDLE
        self._undecided_losses = None
        self.steps.script_steps(loss, step, metrics)

    def let_framework_end_steps(self, it_does: bool) -> None:
        self.has_framework = True
        self.framework_ends_steps = it_does
        self._awaits_framework = False

    def end_step(self, loss: Any = None) -> None:
        found = self.steps.take_loss()
        loss = found if loss is None else loss
        readings = self._readings
        self._readings = {}
        self._awaits_framework = False
        if self._evaluation is None:
            self._state = IDLE
        if self._resuming:
            self._count_on()
        self.steps.end(loss, readings)
        self._events.on_step_ended(loss)

    def _count_on(self) -> None:
        """Before the first step is numbered."""
        resuming = self._resuming
        if resuming:
            self._resuming = None
            self._events.unsubscribe(resuming)
            if not self.has_framework:
                resuming.count_on(self._latest_pass)

    def close(self, *, was_cut_short: bool) -> None:
        self._passes.clear()
        if self._recorder.active:
            self._confirm_evaluation()
            # They were no accumulation if the script ends without ever applying them.
            if self._undecided_losses and (self._discarded_batches or not was_cut_short):
                self._count_each_batch()
            self._stop_stepping()

    # Fetches

    def on_loader_opening(self, loader: Any) -> None:
        self._stop_acting()
        self._end_last_batch()
        current = self._passes.new(loader)
        if not self._training_datasets and not current.source.role and _is_grad_enabled():
            current.source.describe(tables.TRAINING)  # its first batch may never come
        # A batch that was taken before, to be looked at, is no part of the step that this pass feeds.
        self._fresh = [earlier for earlier in self._fresh if earlier.source.role == tables.TRAINING]
        self._classify(current)
        self._fetch = current, current.begin_fetch()

    def on_loader_opened(self, iterator: Any) -> None:
        if self._fetch:
            current, began = self._fetch
            self._fetch = None
            current.end_opening(began)
            if iterator is not None:
                self._passes.add(iterator, current)

    def on_fetch_began(self, iterator: Any) -> None:
        if self._state is ACTING:
            self._stop_acting()
        current = self._passes.of(iterator)
        if not current.trains:
            self._end_last_batch()
            self._classify(current)
        elif self._evaluation:
            self._confirm_evaluation()
        if current.unused and not current.is_evaluated:
            self._events.on_batch_skipped(current.trains)
        if self.steps.offer:
            self.steps.close_offer()
        self._fetch = current, current.begin_fetch()

    def on_fetch_ended(self, iterator: Any, batch: Any, error: type | None) -> None:
        if not self._fetch:
            return
        current, began = self._fetch
        self._fetch = None
        current.end_fetch(began, gave_batch=error is None)
        if error is None:
            current.note_batch(iterator, batch)
            self._take_batch(current)
        elif issubclass(error, StopIteration):
            self._passes.remove(iterator)
            if current.batches:
                current.source.note_length(current.batches)
            self._end_pass(current, exhausted=True)

    def _classify(self, current: LoaderPass) -> None:
        """A batch is asked of a pass that no backward pass has followed so far."""
        if self._is_evaluating_on(current):
            return
        if current.batches and self._model_ran:
            current.note_use()
        role = current.source.role
        feeds_model = current.unused > 1 and (self._model_ran or not self._sees_forwards)
        if (
            not _is_grad_enabled()
            or self._is_declared()
            or role == tables.VALIDATION
            or (feeds_model and role != tables.TRAINING)
        ):
            self._begin_evaluation().add_pass(current)
        elif role == tables.TRAINING:
            self._confirm_evaluation()

    def _take_batch(self, current: LoaderPass) -> None:
        self._model_ran = False
        if self._evaluation and self._is_evaluating_on(current):
            self._evaluation.note_batch(
                current, unseen_model_has_grad=not self._sees_forwards and _is_grad_enabled()
            )
            self._events.on_evaluation_batch(self._evaluation, current.batch)
            return
        if current not in self._fresh:
            self._fresh = [*self._fresh[1 - _MAX_FRESH_PASSES :], current]
        self._note_new_batch()
        if self._evaluation is None:
            self._state = FETCHED
        if current.source.role == tables.TRAINING:
            self._events.on_training_batch(current.batch)
        self._events.on_batch_fetched()

    def _note_new_batch(self) -> None:
        self._is_loader_fed = True
        self._is_new_batch = True
        self._may_join = False

    def _end_pass(self, current: LoaderPass, *, exhausted: bool = False) -> None:
        current.end()
        if threading.get_ident() != self._recorder.thread or not self._recorder.active:
            return
        has_one_more = exhausted and current.is_ahead
        if current.trains:
            self._stop_stepping()
            self._awaits_last_batch = has_one_more
        if self._evaluation and self._is_evaluating_on(current):
            if has_one_more:
                self._evaluation.is_on_last_batch = True
                current.leave_evaluation(was_training=False)
            else:
                self._end_evaluation()
        self._events.on_pass_ended()
        current.close(exhausted=exhausted)

    def _end_last_batch(self) -> None:
        """The script has gone on to something else."""
        self._awaits_last_batch = False
        if self._evaluation and self._evaluation.is_on_last_batch:
            self._end_evaluation()

    # Forward passes

    def on_forward(self, call: ModelCall) -> bool:
        self._model_ran = True
        self._recorder.note_progress()
        if self._rollouts.are_known and self._is_acting(call):
            self._recorder.note_progress(batches=1)
            return True
        is_plain_training = call.grad_enabled and call.train_mode and not self._recorder.evaluating
        if (self._state is EVALUATING or not is_plain_training) and self._models.is_trained(call):
            self._consider_evaluation(call)
            if self._evaluation and self._state is EVALUATING:
                self._evaluation.note_call(call)
                wants_more = self._events.on_evaluation_call(self._evaluation, call)
                if not self._evaluation.passes:
                    self._recorder.note_progress(batches=1)
                # Without a loader, only the next training call shows that it has ended.
                return wants_more or not self._evaluation.passes
        if self._state is EVALUATING or not call.grad_enabled:
            return True
        return self._training_forward(call)

    def on_forwards_hidden(self) -> None:
        self._sees_forwards = False

    def on_loss_term(self, term: LossTerm) -> None:
        if self._evaluation and term.reduction != "none":
            self._evaluation.note_loss()

    def _is_acting(self, call: ModelCall) -> bool:
        if self._state is IDLE and not self._recorder.evaluating and self._rollouts.is_acting(call):
            self._stop_stepping()
            self._rollouts.enter()
            self._state = ACTING
        elif (
            self._state is ACTING and not self._rollouts.is_acting(call) and self._rollouts.is_training(call)
        ):
            self._stop_acting()
        return self._state is ACTING

    def _stop_acting(self) -> None:
        if self._state is ACTING:
            self._rollouts.leave()
            self._state = IDLE

    def _consider_evaluation(self, call: ModelCall) -> None:
        evaluation = self._evaluation
        if evaluation and self._state is EVALUATING:
            trains_again = call.grad_enabled and (call.train_mode or not evaluation.had_grad)
            declared_phase_ended = evaluation.guessed_phase is None
            if evaluation.passes:
                has_ended = trains_again and call.train_mode and evaluation.cannot_be_training
            else:
                has_ended = trains_again or declared_phase_ended
            if self._is_declared() or not has_ended:
                return
            self._rollouts.training_rows = self._rollouts.training_rows or rows_of(shape_of(call))
            self._confirm_evaluation()
        latest = self._fresh[-1] if self._fresh and not self._fresh[-1].is_evaluated else None
        if self._recorder.evaluating:
            self._begin_evaluation().begin_without_loader(None)
        elif call.grad_enabled and (call.train_mode or self._trains_in_eval_mode):
            return
        elif latest and not latest.trains and not latest.has_ended:
            if latest.source.role != tables.TRAINING or not call.train_mode:
                self._begin_evaluation().add_pass(latest)
        elif self._state is not FORWARD:  # there it gives a target or a pseudo-label
            inference = self._inferences.classify(call, has_trained=self._has_trained)
            is_between_steps = self._state is IDLE and not (self._is_loader_fed or self.steps.offer)
            if inference and (inference.is_evaluation or (inference.may_be_evaluation and is_between_steps)):
                self._begin_evaluation().begin_without_loader(inference)

    def _training_forward(self, call: ModelCall) -> bool:
        if self._state is EVALUATED and call.train_mode:
            self._confirm_evaluation()
        batch = self._fresh[-1].batch if self._fresh else None
        wants_more = False
        if self._state is not FORWARD:
            if self.steps.offer:
                self.steps.close_offer()
            if self._awaits_last_batch:
                self._awaits_last_batch = False
                self._note_new_batch()
            self._models.note_model(call.module)
            self._state = FORWARD if self._evaluation is None else self._state
            if not self._is_loader_fed:
                batch = self._measure_input(call)
                wants_more = self._rollouts.note_first_forward(call, batch.shapes if batch else ())
        elif self._rollouts.is_looking:
            wants_more = self._rollouts.note_further_forward(call)
        return self._events.on_training_forward(call, batch) or wants_more

    def _measure_input(self, call: ModelCall) -> Batch | None:
        """With no batch from a loader, the model's input stands for it."""
        self._recorder.end_start_up()
        found = tensors.tensors_in(call.inputs)
        shapes = tensors.shapes_of(found)
        if not shapes:
            return None
        self._inferences.note_training_input(found)
        self._has_batch_dimension = len(shapes[0]) > 1
        batch = Batch(shapes, tensors.size_of(found))
        if self._has_trained:
            self._events.on_training_batch(batch)
        return batch

    # Backward passes

    def on_backward_began(self, loss: Any) -> None:
        if not self._has_called_backward:
            self._has_called_backward = True
            self.steps.drop_loss()  # `on_gradients` has stood in so far, but those were an attack's
        if self._awaits_framework:  # it has left by an exception, and the script trains on by itself
            self.framework_ends_steps = False
            self.end_step()
        if self.steps.offer:
            self.steps.close_offer()
        if not self._has_updated:
            self._recorder.end_start_up()
        self._backwards += 1
        if (
            self._backwards > 1
            and self._had_gradients
            and not self._columns.are_several
            and not self._has_gradients()
        ):
            self.steps.drop_loss()
            self._discarded_batches += self._is_new_batch
        if self._evaluation and self._state is EVALUATING and self._allows_gradients(self._evaluation):
            self._evaluation.note_gradients(by_backward=True)
        elif not (self._recorder.evaluating and self._is_declared()):
            if self._rollouts.is_looking:
                self._rollouts.note_backward(loss)
            self._confirm_training()
            self._state = BACKWARD
            current = self._latest_pass if self._is_loader_fed else None
            rows = current.samples if current else self._rollouts.training_rows
            self.steps.note_backward(loss, current.source if current and self._is_new_batch else None, rows)
            self._events.on_training_backward(loss)

    def on_backward_ended(self, loss: Any, value: Any) -> None:
        if not (self._recorder.evaluating and self._is_declared()):
            # While each step has one backward pass, what was seen of the last holds for the next.
            if self._backwards > 1 or self._had_several_backwards:
                self._had_gradients = self._has_gradients()
            self.steps.note_value(loss, value)
            self._add_loss(value)

    def on_gradients(self, loss: Any, is_final: bool) -> None:
        if self._evaluation:
            self._evaluation.note_gradients()
        # It stands in for `backward` in a loop that never calls that.
        if is_final and not self._has_called_backward and not self._recorder.evaluating:
            self._confirm_training()
            self._state = BACKWARD
            self.steps.drop_loss()
            if self._models.optimizer_name() or any(True for _ in graphs.weights_in(loss.grad_fn)):
                self._add_loss(tensors.weighted_copy(loss))

    def on_scale(self, scaler: Any) -> None:
        self.steps.note_scaler(scaler)

    def _has_gradients(self) -> bool:
        return any(modules.has_gradient(each, _SAMPLED_PARAMETERS) for each in self._models.optimizers)

    def _allows_gradients(self, evaluation: OpenEvaluation) -> bool:
        """An attack or a saliency map takes gradients during validation. Only an update disproves it."""
        if self._is_declared():
            return True
        on_other_data = evaluation.passes and all(
            each.source.role != tables.TRAINING for each in evaluation.passes
        )
        in_eval_mode = evaluation.in_eval_mode and not evaluation.is_back_in_train_mode
        return bool(on_other_data and in_eval_mode and self._has_updated and not self._trains_in_eval_mode)

    def _add_loss(self, value: Any) -> None:
        self.steps.add_loss(value)
        is_new_batch = self._is_new_batch
        self._is_new_batch = not self._is_loader_fed
        if self._has_updated or self.framework_ends_steps or not is_new_batch:
            return
        if self._undecided_losses is None:
            self.end_step()
            return
        self._undecided_losses.append(self.steps.unscaled(value))
        limit = _MAX_DISCARDED_BATCHES if self._is_loader_fed else _MAX_DISCARDED_WITHOUT_LOADER
        if (
            self._discarded_batches >= limit
            or len(self._undecided_losses) >= _MAX_ACCUMULATED
            or not self._models.optimizer_name()
        ):
            self._count_each_batch()

    def _count_each_batch(self) -> None:
        *earlier, latest = self._undecided_losses or [None]
        self._undecided_losses = None
        self._count_on()
        self._recorder.add_earlier_steps(earlier)
        self.end_step(latest)

    # Updates

    def on_clipped(self, norm: Any, part: int) -> None:
        self.steps.note_norm(norm, part)
        if self._state is IDLE and not self._has_updated:  # its backward pass has ended its step
            self._recorder.log({"grad_norm": self.steps.take_norm()})

    def on_optimizer_built(self, optimizer: Any) -> None:
        self._columns.note_built(optimizer)

    def on_update(self, optimizer: Any) -> None:
        self._had_several_backwards = self._backwards != 1
        self._backwards = 0
        if self._recorder.evaluating and self._is_declared():
            return
        if self._state is not BACKWARD or self._evaluation or self._fresh:
            self._confirm_training()
        is_after_pass = self._training_datasets and not self._is_loader_fed
        self._events.on_training_update(optimizer, self._discarded_batches if is_after_pass else 0)
        self._has_updated = True
        self._undecided_losses = None
        self._discarded_batches = 0
        column = self._columns.count_update(optimizer, shares_batch=self._may_join and self._is_loader_fed)
        readings = {"lr": modules.learning_rate(optimizer)}
        if (norm := self.steps.take_norm()) is not None:
            readings["grad_norm"] = norm
        if column == 0:
            self._readings = readings
            self._end_update()
        elif not self.framework_ends_steps:
            self._add_objective(column, readings)
        elif not self._may_join:
            self._end_update()

    def _end_update(self) -> None:
        self._may_join = True
        if self.framework_ends_steps:
            self._awaits_framework = True
        else:
            self.end_step()

    def _add_objective(self, column: int | None, readings: dict[str, Any]) -> None:
        """Another optimizer than the first has stepped."""
        loss = self.steps.take_loss()
        self._state = IDLE
        if column is None:
            return
        place = column + 1
        named = {f"{name}_{place}": value for name, value in ({"loss": loss} | readings).items()}
        if self._may_join and not self._columns.runs_on_its_own(column):
            self.steps.log(named)
        else:
            self._readings = named
            self._end_update()
        self._joined_steps += loss is not None
        if loss is not None and place > self._objectives and self._joined_steps >= _MIN_JOINED_STEPS:
            self._objectives = place
            self._recorder.outbox.post(Objectives(self._recorder.outbox.rank, place))

    def _is_mid_step(self) -> bool:
        """More work on a batch that has had its update, as for a GAN's generator, begins no new step."""
        return self._state in (FETCHED, FORWARD, BACKWARD) and not (self._is_loader_fed and self._may_join)

    # Checkpoints

    def on_load(self, loaded: Any) -> None:
        self._recorder.note_progress()

    def on_save_began(self) -> None:
        self._checkpoint = self._checkpoint or self.enter(tables.CHECKPOINT)

    def on_save_ended(self) -> None:
        if self._checkpoint:
            self._recorder.leave(self._checkpoint)
            self._checkpoint = None

    # Into and out of evaluations

    def _is_guessing(self) -> bool:
        return bool(self._state is EVALUATING and self._evaluation and self._evaluation.guessed_phase)

    def _is_declared(self) -> bool:
        return self._recorder.evaluating and not self._is_guessing()

    def _is_evaluating_on(self, current: LoaderPass) -> bool:
        return bool(self._state is EVALUATING and self._evaluation and current in self._evaluation.passes)

    def _stop_stepping(self) -> None:
        """No step is under way."""
        self._stop_acting()
        self.steps.flush()
        self._is_loader_fed = False
        self._is_new_batch = True
        if self._evaluation is None:
            self._state = IDLE

    def _begin_evaluation(self) -> OpenEvaluation:
        if self._evaluation is None or self._state is EVALUATED:
            self._confirm_evaluation()
            self._stop_stepping()
            self._evaluation = OpenEvaluation(self._recorder, self._training_datasets)
            self._state = EVALUATING
            self._events.on_evaluation_began(self._evaluation)
        return self._evaluation

    def _end_evaluation(self) -> None:
        if self._evaluation and self._state is EVALUATING:
            self._inferences.conclude(self._evaluation, has_loader=bool(self._training_datasets))
            self._evaluation.end()
            self._state = EVALUATED
            if self._evaluation.had_backward:
                self.steps.drop_loss()
            if not self._evaluation.has_unused_graphs:
                self._confirm_evaluation()

    def _confirm_evaluation(self) -> None:
        """What looked like an evaluation was one."""
        self._end_evaluation()
        evaluation = self._evaluation
        if evaluation:
            self._evaluation = None
            self._state = IDLE
            self._events.on_evaluation_ended(evaluation)

    def _confirm_training(self) -> None:
        """The batches and forward passes since the last call were training."""
        if self._evaluation:
            self._take_back(self._evaluation)
        for current in self._fresh:
            if not current.is_evaluated:
                if current.source.role != tables.TRAINING:
                    self._training_datasets.add(current.source.dataset)
                    self._events.on_training_batch(current.batch)
                current.use_for_training()
                self._latest_pass = current
        rows = self._rollouts.training_rows
        # While a policy acts, the forward hook may use up its budget and miss the training call.
        if (
            self._state in (FORWARD, ACTING)
            and not self._is_loader_fed
            and (self._has_batch_dimension or rows > 1)
        ):
            self._recorder.outbox.count("samples", rows)
        if self._state is ACTING:
            self._stop_acting()
        self._fresh.clear()
        self._has_trained = True

    def _take_back(self, evaluation: OpenEvaluation) -> None:
        if evaluation.cannot_be_training:
            # It was an evaluation, and the forward hook has missed the training call that ended it.
            self._confirm_evaluation()
        else:
            self._trains_in_eval_mode |= evaluation.had_grad and evaluation.in_eval_mode
            self._evaluation = None
            evaluation.cancel()
            self._fresh += [current for current in evaluation.passes if current not in self._fresh]
            if evaluation.passes:
                self._note_new_batch()
        self._state = FORWARD


def _is_grad_enabled() -> bool:
    return bool(sys.modules["torch"].is_grad_enabled())
