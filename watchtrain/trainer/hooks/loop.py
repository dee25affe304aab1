"""Follows the loop from its fetches, forward passes, backward passes and updates.

A pass over a loader is training once a backward pass follows one of its batches. Whether it is
validation has to be guessed early, so a guess is entered late or taken back as the evidence comes.
"""

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from time import monotonic
from typing import Any

from watchtrain.records import tables
from watchtrain.trainer.hooks import validation as clues
from watchtrain.trainer.hooks.batches import Batches, shapes_of, size_of, tensors_in
from watchtrain.trainer.hooks.forwards import Forwards
from watchtrain.trainer.hooks.loader_passes import LoaderPass, Source
from watchtrain.trainer.hooks.models import Models, nothing
from watchtrain.trainer.hooks.shapes import ShapeCosts
from watchtrain.trainer.hooks.skips import SkipCheck
from watchtrain.trainer.hooks.updates import Updates
from watchtrain.trainer.hooks.validation import Validation, ValidationChecks
from watchtrain.trainer.phases import EVALUATION_PREFIXES, STEP_PARTS, Phase
from watchtrain.trainer.recorder import Recorder
from watchtrain.trainer.warn import warn_of_fault

# Each call that is seen costs microseconds, and a recurrent cell may be called a thousand times a step.
_MOST_CALLS = 8
_MOST_FRESH_PASSES = 16
# An agent acts between any two updates; validation comes less often.
_LEAST_STEPS_BETWEEN_VALIDATIONS = 5


class Loop:
    def __init__(self, recorder: Recorder, updates: Updates, models: Models) -> None:
        self.forwards = Forwards(recorder, self.module_called)
        self.shapes = ShapeCosts(recorder)
        self.times_parts = True  # forward, backward and optimizer
        self.model: Callable[[], Any] = nothing  # the first one that the latest step ran
        self.source: Source | None = None  # the loader that fed the latest step
        self._recorder, self._updates, self._models = recorder, updates, models
        self._batches, self._checks, self._skips = (
            Batches(recorder),
            ValidationChecks(recorder),
            SkipCheck(recorder),
        )
        self._sources: dict[int, tuple[weakref.ref[Any], Source]] = {}
        self._passes: dict[int, LoaderPass] = {}  # by the id of their iterator
        self._fresh: list[LoaderPass] = []  # those that have given a batch since the last backward pass
        self._training_datasets: set[int] = set()
        self._validation: Validation | None = None
        self._unsettled: Validation | None = None  # it built graphs, which a backward pass may yet use
        self._in_loader = self._trains_in_eval_mode = self._has_trained = False
        self._calls = self._inputs = 0
        self._forward_began = 0.0
        self._last_inference_step = 0

    @property
    def guesses_validation(self) -> bool:
        return bool(self._validation and self._validation.phase)

    def open(self, original: Callable[[Any], Any], loader: Any) -> Any:
        """In place of `DataLoader.__iter__`."""
        current = self._guarded(self._new_pass, loader) if self._is_ours() else None
        if current is None:
            return original(loader)
        self._in_loader = True
        try:
            iterator = current.open(original, loader)
        finally:
            self._in_loader = False
        self._guarded(self._tie, current, iterator)
        return iterator

    def fetch(self, original: Callable[[Any], Any], iterator: Any) -> Any:
        """In place of a loader iterator's `__next__`."""
        current = self._guarded(self._before_fetch, iterator) if self._is_ours() else None
        if current is None:
            return original(iterator)
        self._in_loader = True
        try:
            batch = current.fetch(original, iterator)
        except StopIteration:
            self._guarded(self._end_pass, id(iterator))
            raise
        finally:
            self._in_loader = False
        self._guarded(self._after_fetch, current, batch)
        return batch

    def module_called(self, module: Any, args: tuple[Any, ...]) -> bool:
        """The script calls a module. Returns whether its next call matters too."""
        if not (module._modules or module._parameters):
            return True  # a loss function or a transform
        torch = sys.modules["torch"]
        if self._in_loader or self._recorder.fetching or torch._C._get_tracing_state():
            return not self._in_loader
        grad_enabled = torch.is_grad_enabled()
        self._calls += 1
        if self._validation or not grad_enabled or not module.training or self._recorder.evaluating:
            self._weigh_call(module, args, grad_enabled)
        if self._validation:
            return not self._validation.passes or self._calls < _MOST_CALLS
        if grad_enabled:
            self._training_call(module, args)
        return self._calls < _MOST_CALLS

    def backward_began(self, loss: Any) -> None:
        self.forwards.pause()  # checkpointing runs modules again
        if self._forward_began and self.times_parts and loss.is_cpu and not self._validation:
            self._recorder.outbox.tally("forward_seconds", monotonic() - self._forward_began)
        self._skips.backward_began(loss)
        self.trained()

    def gradients_taken(self) -> None:
        """With `autograd.grad`, as an attack, a penalty or an inner loop does."""
        self._skips.graph_used()
        if self._validation:
            self._validation.took_gradients = True
        self._unsettled = None

    def trained(self) -> None:
        """The batches since the last call were training batches."""
        if self._validation or self._unsettled:
            self._take_back_validation()
        self._has_trained = True
        samples = 0 if self._fresh else self._inputs
        for current in self._fresh:
            if not current.trains:
                self._confirm(current)
            samples += current.unused_samples
            current.unused = current.unused_samples = 0
        if samples:
            self._recorder.outbox.tally("samples", samples)
        self._fresh.clear()
        self._inputs, self._forward_began = 0, 0.0

    def listen(self) -> None:
        self._calls = 0
        self.forwards.listen()

    def script_enters(self, phase: Phase) -> None:
        """The script or a framework is about to enter a phase. It takes over a validation that we guessed."""
        self.times_parts &= phase.name not in STEP_PARTS
        self._forward_began = 0.0
        if phase.name in EVALUATION_PREFIXES:
            self._updates.pause()
            self.listen()
            if self._validation and (guessed := self._validation.phase):
                self._recorder.leave(guessed, for_good=False)
                phase.seconds, self._validation.phase = guessed.seconds, None
                for current in self._validation.passes:
                    current.phase = None

    def script_steps(self) -> bool:
        """Returns whether it is a training step. The script's word counts for more than our guess."""
        if self.guesses_validation:
            self._take_back_validation()
        if self._recorder.evaluating:
            return False
        self.trained()
        return True

    def close(self) -> None:
        self.forwards.detach()
        if self._recorder.active:
            self._end_validation()
            self._settle()
            self._skips.close()
        for current in self._passes.values():
            current.tie = None

    def _is_ours(self) -> bool:
        """Not a dataset's own loader, nor one that a prefetching thread reads."""
        return not self._in_loader and threading.get_ident() == self._recorder.thread

    def _guarded(self, method: Callable[..., Any], *args: Any) -> Any:
        try:
            return method(*args)
        except Exception as error:
            warn_of_fault(error)
            return None

    def _new_pass(self, loader: Any) -> LoaderPass:
        known = self._sources.get(id(loader))
        if known is None or known[0]() is not loader:
            forget = functools.partial(self._sources.pop, id(loader))
            known = self._sources[id(loader)] = weakref.ref(loader, forget), Source(self._recorder, loader)
            if not self._training_datasets and sys.modules["torch"].is_grad_enabled():
                known[1].describe(tables.TRAINING)  # its first batch may never come
        current = LoaderPass(self._recorder, known[1])
        self._classify(current)
        return current

    def _tie(self, current: LoaderPass, iterator: Any) -> None:
        key = id(iterator)
        self._end_pass(key)  # persistent workers keep one iterator for all passes
        self._passes[key] = current
        current.tie = weakref.ref(iterator, lambda _: self._guarded(self._end_pass, key))

    def _end_pass(self, key: int) -> None:
        current = self._passes.pop(key, None)
        if current is None:
            return
        current.tie, current.ended = None, True
        if threading.get_ident() != self._recorder.thread:
            return
        if current.trains:
            self._updates.pause()
            self._skips.pass_ended()
        if self._validation and current in self._validation.passes:
            self._end_validation()
        current.close()
        self.listen()

    def _before_fetch(self, iterator: Any) -> LoaderPass:
        current = self._passes.get(id(iterator))
        if current is None:  # made before the hooks were there, or by a subclass's own `__iter__`
            current = LoaderPass(self._recorder, Source(self._recorder, None))
            self._tie(current, iterator)
        self.forwards.pause()
        if not current.trains:
            self._classify(current)
        elif self._validation or self._unsettled:
            self._training_resumes()
        if current.unused and not current.evaluated:
            self._skips.batch_unused(current.trains, can_see_forward=self.forwards.works)
        self._updates.work_began()
        return current

    def _classify(self, current: LoaderPass) -> None:
        validation, role = self._validation, current.source.role
        if validation and current in validation.passes:
            if current.given == clues.WATCHED_BATCHES and validation.in_eval_mode and validation.built_graphs:
                self._checks.judge_graphs(validation, self._has_trained and not self._trains_in_eval_mode)
            return
        fed_model = current.unused > 1 and (self._calls or not self.forwards.works)
        if (
            not sys.modules["torch"].is_grad_enabled()
            or role == tables.VALIDATION
            or (fed_model and role != tables.TRAINING)
            or self._is_told()
        ):
            self._begin_validation(current)
        elif role == tables.TRAINING:
            self._training_resumes()

    def _after_fetch(self, current: LoaderPass, batch: Any) -> None:
        current.measure(batch)
        if self._validation and current in self._validation.passes:
            self._batches.describe(tables.VALIDATION, current.shapes)
            if self.forwards.works is False and current.given > 1:
                self._validation.had_grad |= sys.modules["torch"].is_grad_enabled()
            if current.given <= clues.WATCHED_BATCHES or not self._validation.where:
                self.listen()
            return
        if current not in self._fresh:
            self._fresh.append(current)
            del self._fresh[:-_MOST_FRESH_PASSES]
        if current.source.role == tables.TRAINING:
            self._batches.add_training_batch(current.shapes, current.size_bytes)
        self._updates.batch_came()
        self._skips.batch_came()
        self._forward_began = 0.0 if self.forwards.works else monotonic()
        self.listen()

    def _confirm(self, current: LoaderPass) -> None:
        if current.source.role != tables.TRAINING:
            self._batches.describe(tables.TRAINING, current.shapes)
            self._batches.add_training_batch(current.shapes, current.size_bytes)
        current.trains, self.source = True, current.source
        current.source.assign(tables.TRAINING)
        self._training_datasets.add(current.source.dataset)

    def _training_call(self, module: Any, args: tuple[Any, ...]) -> None:
        if self._unsettled and module.training:
            self._settle()
        self._skips.model_called(has_loader=bool(self._fresh))
        if self._forward_began:
            return
        if self.model() is not module:
            self.model = weakref.ref(module)
        self._updates.work_began()
        if self._fresh:
            self.shapes.batch_came(module, args, self._fresh[-1].shapes)
        else:
            tensors = tensors_in(args, sys.modules["torch"].Tensor)
            shapes = shapes_of(tensors)
            if shapes and shapes[0] and type(shapes[0][0]) is int and self._has_trained:
                self._batches.describe(tables.TRAINING, shapes)
                self._batches.add_training_batch(shapes, size_of(tensors))
            self._inputs = shapes[0][0] if shapes and len(shapes[0]) > 1 and type(shapes[0][0]) is int else 0
            self.shapes.batch_came(module, args, shapes)
        self._forward_began = monotonic()

    def _weigh_call(self, module: Any, args: tuple[Any, ...], grad_enabled: bool) -> None:
        """A call that may begin, belong to or end a validation."""
        validation = self._validation
        if not self._models.is_trained(module):
            return
        if validation is None:
            self._consider_validation(module, grad_enabled)
        elif not validation.passes and not self._is_told() and grad_enabled:
            if module.training or not validation.had_grad:
                self._training_resumes()
        elif not validation.passes and validation.phase is None and not self._recorder.evaluating:
            self._training_resumes()
        if validation := self._validation:
            validation.model_called(module, args, grad_enabled)
            if not validation.passes:
                self._recorder.note_progress()

    def _is_told(self) -> bool:
        """The script or a framework says that validation is under way."""
        return self._recorder.evaluating and not self.guesses_validation

    def _consider_validation(self, module: Any, grad_enabled: bool) -> None:
        if self._recorder.evaluating:
            self._begin_validation(None).named = True
            return
        if grad_enabled and self._trains_in_eval_mode:
            return
        latest = self._fresh[-1] if self._fresh else None
        if latest and not latest.trains and not latest.ended:
            if latest.source.role != tables.TRAINING or not module.training:
                self._begin_validation(latest)
            return
        if self._forward_began or not self._has_trained:
            return  # in the midst of a step, as for a target or a pseudo-label
        number = self._recorder.number
        is_rare = number - self._last_inference_step >= _LEAST_STEPS_BETWEEN_VALIDATIONS
        self._last_inference_step = number
        callers = clues.users_frames()
        named = any(map(clues.passes_validation_data, callers)) or (
            (is_rare or not module.training) and any(map(clues.is_in_evaluating_function, callers))
        )
        if named or (is_rare and not module.training and not grad_enabled):
            self._begin_validation(None).named = named

    def _begin_validation(self, current: LoaderPass | None) -> Validation:
        if self._validation is None:
            self._updates.pause()
            self._skips.pass_ended()
            told = self._recorder.evaluating
            self._validation = Validation(None if told else Phase(tables.VALIDATION, of_pass=True))
        validation = self._validation
        if validation.phase and current:
            current.enter_late(validation.phase)
            current.phase = validation.phase
        elif validation.phase:
            self._recorder.enter(validation.phase)
        if current:
            current.evaluated = True
            validation.passes.append(current)
            self._batches.describe(tables.VALIDATION, current.shapes if current.source.role is None else ())
        self._fresh = [other for other in self._fresh if other is not current]
        self._forward_began = 0.0
        return validation

    def _end_validation(self) -> None:
        validation, self._validation = self._validation, None
        if validation is None:
            return
        if validation.phase:
            self._recorder.leave(validation.phase)
        for current in validation.passes:
            current.phase, current.unused, current.unused_samples = None, 0, 0
            if validation.where or current.given > 1:
                current.source.assign(tables.VALIDATION)
        self._checks.judge_mode(validation, self._training_datasets, self._updates.objectives)
        if validation.built_graphs and (validation.passes or validation.named):
            self._unsettled = validation
        elif validation.where and not validation.had_grad:
            self._checks.judge_graphs(validation, False)
        self._forward_began = 0.0

    def _training_resumes(self) -> None:
        self._end_validation()
        self._settle()

    def _settle(self) -> None:
        validation, self._unsettled = self._unsettled, None
        if validation and (self._has_trained or self._models.optimizers):
            self._checks.judge_graphs(validation, True)

    def _take_back_validation(self) -> None:
        """A backward pass has come where validation was thought to be."""
        validation, self._unsettled = self._validation or self._unsettled, None
        assert validation
        if self._is_told():
            validation.took_gradients = True
            return
        if validation is self._validation and not validation.passes and not validation.had_grad:
            self._end_validation()  # training has resumed unseen
            return
        self._trains_in_eval_mode |= validation.had_grad and validation.in_eval_mode
        if validation is self._validation and validation.phase:
            self._recorder.cancel(validation.phase)
        for current in validation.passes:
            current.phase, current.evaluated = None, False
            self._fresh.append(current)
        if validation.passes:
            self._updates.batch_came()
        self._validation = None
