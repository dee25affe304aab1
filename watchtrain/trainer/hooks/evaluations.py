"""Decides when validation begins and ends.

That has to be guessed early, from grad mode, eval mode, the loader's past and the script's names. So
the phase is entered late, or taken back, as the evidence comes.
"""

import sys
from typing import Any

from watchtrain.records import tables
from watchtrain.trainer.hooks import validation as clues
from watchtrain.trainer.hooks.loader_passes import LoaderPass
from watchtrain.trainer.hooks.models import Models
from watchtrain.trainer.hooks.updates import Updates
from watchtrain.trainer.hooks.validation import Validation, ValidationChecks
from watchtrain.trainer.phases import Phase
from watchtrain.trainer.recorder import Recorder

# An agent acts between any two updates; validation comes less often.
_MIN_STEPS_BETWEEN_VALIDATIONS = 5


class Evaluations:
    def __init__(self, recorder: Recorder, updates: Updates, models: Models) -> None:
        self.current: Validation | None = None
        self.unsettled: Validation | None = None  # it has ended with graphs that a backward pass may yet use
        self.training_datasets: set[int] = set()
        self.has_trained = False
        self._recorder, self._updates, self._models = recorder, updates, models
        self._checks = ValidationChecks(recorder)
        self._trains_in_eval_mode = False
        self._last_inference_step = 0

    @property
    def is_guessed(self) -> bool:
        return bool(self.current and self.current.phase)

    @property
    def is_told(self) -> bool:
        """The script or a framework says that validation is under way."""
        return self._recorder.evaluating and not self.is_guessed

    def includes(self, loader_pass: LoaderPass) -> bool:
        return self.current is not None and loader_pass in self.current.passes

    def classify(self, loader_pass: LoaderPass, *, feeds_model: bool) -> None:
        """A batch is asked of a pass that no backward pass has followed so far."""
        validation, role = self.current, loader_pass.source.role
        if validation and loader_pass in validation.passes:
            is_due = loader_pass.given == clues.WATCHED_BATCHES
            if is_due and validation.in_eval_mode and validation.built_graphs:
                self._checks.judge_graphs(validation, self.has_trained and not self._trains_in_eval_mode)
        elif (
            not sys.modules["torch"].is_grad_enabled()
            or role == tables.VALIDATION
            or (feeds_model and loader_pass.unused > 1 and role != tables.TRAINING)
            or self.is_told
        ):
            self._begin(loader_pass)
        elif role == tables.TRAINING:
            self.training_resumes()

    def model_called(
        self, model: Any, args: tuple[Any, ...], grad_enabled: bool, latest: LoaderPass | None, mid_step: bool
    ) -> None:
        """A call that may begin, belong to or end a validation. `latest` gave the batch at hand."""
        if not self._models.is_trained(model):
            return
        validation = self.current
        if validation and not validation.passes and not self.is_told:
            trains_again = grad_enabled and (model.training or not validation.had_grad)
            if trains_again or validation.phase is None:
                self.training_resumes()
        if self.current is None:
            self._consider(model, grad_enabled, latest, mid_step)
        if validation := self.current:
            validation.model_called(model, args, grad_enabled)
            if not validation.passes:
                self._recorder.note_progress()

    def gradients_taken(self) -> None:
        self.unsettled = None
        if self.current:
            self.current.took_gradients = True

    def excuses_backward(self) -> bool:
        """An attack or a saliency map takes gradients during validation. Only an update disproves it."""
        validation = self.current
        if not (validation and validation.passes and validation.in_eval_mode and self._updates.has_updated):
            return False
        if self._trains_in_eval_mode or any(
            each.source.role == tables.TRAINING for each in validation.passes
        ):
            return False
        validation.took_gradients = validation.had_backward = True
        return True

    def hand_over(self, phase: Phase) -> None:
        """The script or a framework enters the phase that was guessed."""
        if self.current and (guessed := self.current.phase):
            self._recorder.leave(guessed, for_good=False)
            phase.seconds, self.current.phase = guessed.seconds, None
            for loader_pass in self.current.passes:
                loader_pass.phase = None

    def take_back(self) -> list[LoaderPass]:
        """Training has come where validation was thought to be. Returns the passes that fed it."""
        validation, self.unsettled = self.current or self.unsettled, None
        if validation is None or self.is_told:
            self.gradients_taken()
            return []
        if validation is self.current and not validation.passes and not validation.had_grad:
            self.end()  # training has resumed unseen
            return []
        self._trains_in_eval_mode |= validation.had_grad and validation.in_eval_mode
        if validation is self.current and validation.phase:
            self._recorder.cancel(validation.phase)
        for loader_pass in validation.passes:
            loader_pass.phase, loader_pass.evaluated = None, False
        self.current = None
        return validation.passes

    def end(self) -> None:
        validation, self.current = self.current, None
        if validation is None:
            return
        if validation.phase:
            self._recorder.leave(validation.phase)
        for loader_pass in validation.passes:
            loader_pass.phase, loader_pass.unused, loader_pass.unused_samples = None, 0, 0
            if validation.where or loader_pass.given > 1:
                loader_pass.source.assign(tables.VALIDATION)
        if validation.had_backward:
            self._updates.gradients_discarded(keep_loss=False, count=False)
        self._checks.judge_mode(validation, self.training_datasets, self._updates.objectives)
        if validation.built_graphs and (validation.passes or validation.named):
            self.unsettled = validation
        elif validation.where and not validation.had_grad:
            self._checks.judge_graphs(validation, False)

    def settle(self) -> None:
        validation, self.unsettled = self.unsettled, None
        if validation and (self.has_trained or self._models.optimizers):
            self._checks.judge_graphs(validation, True)

    def training_resumes(self) -> None:
        self.end()
        self.settle()

    def _consider(self, model: Any, grad_enabled: bool, latest: LoaderPass | None, mid_step: bool) -> None:
        if self._recorder.evaluating:
            self._begin(None).named = True
        elif grad_enabled and (model.training or self._trains_in_eval_mode):
            pass
        elif latest and not latest.trains and not latest.ended:
            if latest.source.role != tables.TRAINING or not model.training:
                self._begin(latest)
        elif self.has_trained and not mid_step:  # in a step, it gives a target or a pseudo-label
            number = self._recorder.number
            is_rare = number - self._last_inference_step >= _MIN_STEPS_BETWEEN_VALIDATIONS
            self._last_inference_step = number
            callers = clues.users_frames()
            named = any(map(clues.passes_validation_data, callers)) or (
                (is_rare or not model.training) and any(map(clues.is_in_evaluating_function, callers))
            )
            if named or (is_rare and not model.training and not grad_enabled):
                self._begin(None).named = named

    def _begin(self, loader_pass: LoaderPass | None) -> Validation:
        if self.current is None:
            self._updates.pause()
            told = self._recorder.evaluating
            self.current = Validation(None if told else Phase(tables.VALIDATION, of_pass=True))
        validation = self.current
        if validation.phase and loader_pass:
            loader_pass.enter_late(validation.phase)
            loader_pass.phase = validation.phase
        elif validation.phase:
            self._recorder.enter(validation.phase)
        if loader_pass:
            loader_pass.evaluated = True
            validation.passes.append(loader_pass)
        return validation
