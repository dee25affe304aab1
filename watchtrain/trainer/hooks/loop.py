"""Follows the loop from its fetches, forward passes, backward passes and updates.

A pass over a loader is training once a backward pass follows one of its batches.
"""

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from time import monotonic
from typing import Any

from watchtrain.records import tables
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.hooks.batches import Batches, shapes_of, size_of, tensors_in
from watchtrain.trainer.hooks.evaluations import Evaluations
from watchtrain.trainer.hooks.forwards import Forwards
from watchtrain.trainer.hooks.loader_passes import LoaderPass, Source
from watchtrain.trainer.hooks.models import Models, nothing
from watchtrain.trainer.hooks.shapes import ShapeCosts
from watchtrain.trainer.hooks.skips import SkipCheck
from watchtrain.trainer.hooks.updates import Updates
from watchtrain.trainer.hooks.validation import WATCHED_BATCHES
from watchtrain.trainer.phases import EVALUATION_PREFIXES, STEP_PARTS, Phase
from watchtrain.trainer.recorder import Recorder

# Each call that is seen costs microseconds, and a recurrent cell may be called a thousand times a step.
_MAX_CALLS = 8
_MAX_FRESH_PASSES = 16
# Where like batches come faster than this, so many go by between two that are looked at closely. With
# the one that is, they make a prime, which cannot fall into step with accumulation.
_QUICK_SECONDS = 0.003
_UNWATCHED_BATCHES = 60


class Loop:
    def __init__(self, recorder: Recorder, updates: Updates, models: Models) -> None:
        self.forwards = Forwards(recorder, self.module_called)
        self.shapes = ShapeCosts(recorder)
        self.evaluations = Evaluations(recorder, updates, models)
        self.model: Callable[[], Any] = nothing  # the first one that the latest step ran
        self.source: Source | None = None  # the loader that fed the latest step
        self.weight = 1  # how many batches the one at hand is timed for; 0 if it is not watched
        self.quick: LoaderPass | None = None  # the pass whose next batches need no close look
        self._quick_iterator: Callable[[], Any] = nothing
        self._recorder, self._updates = recorder, updates
        self._batches, self._skips = Batches(recorder), SkipCheck(recorder)
        self._sources: dict[int, tuple[weakref.ref[Any], Source]] = {}
        self._passes: dict[int, LoaderPass] = {}  # by the id of their iterator
        self._fresh: list[LoaderPass] = []  # those that have given a batch since the last backward pass
        self._in_loader = self._script_times_parts = False
        self._calls = self._inputs = self._unwatched = self._allowance = 0
        self._forward_began = self._watched_at = 0.0

    def open(self, original: Callable[[Any], Any], loader: Any) -> Any:
        """In place of `DataLoader.__iter__`."""
        # A dataset's own loader is not the loop's, nor is one that a prefetching thread reads.
        is_ours = not self._in_loader and threading.get_ident() == self._recorder.thread
        current = _guarded(self._new_pass, loader) if is_ours else None
        if current is None:
            return original(loader)
        self._in_loader = True
        try:
            iterator = current.open(original, loader)
        finally:
            self._in_loader = False
        _guarded(self._tie, current, iterator)
        return iterator

    def fetch(self, original: Callable[[Any], Any], iterator: Any) -> Any:
        """In place of a loader iterator's `__next__`."""
        if self._in_loader or threading.get_ident() != self._recorder.thread:
            return original(iterator)
        current = self.quick
        if (
            current
            and self._quick_iterator() is iterator
            and not current.unused
            and self._unwatched < self._allowance
        ):
            self.forwards.pause()
            is_watched = False
        elif (current := _guarded(self._before_fetch, iterator)) is None:
            return original(iterator)
        else:
            is_watched = True
        self._in_loader = True
        try:
            batch = current.fetch(original, iterator)
        except StopIteration:
            _guarded(self._end_pass, id(iterator))
            raise
        finally:
            self._in_loader = False
        if is_watched:
            _guarded(self._after_fetch, current, batch)
        else:
            self.weight, self._unwatched = 0, self._unwatched + 1
            current.given, current.unused = current.given + 1, 1
            current.unused_samples += current.samples
            self._updates.batch_came()
            self._skips.batch_came()
        return batch

    def module_called(self, module: Any, args: tuple[Any, ...]) -> bool:
        """The script calls a module. Returns whether its next call matters too."""
        if not (module._modules or module._parameters):
            return True  # a loss function or a transform
        torch, evaluations = sys.modules["torch"], self.evaluations
        if self._recorder.fetching or self._in_loader or torch._C._get_tracing_state():
            return not self._in_loader
        grad_enabled = torch.is_grad_enabled()
        self._calls += 1
        if evaluations.current or not grad_enabled or not module.training or self._recorder.evaluating:
            latest = self._fresh[-1] if self._fresh and not self._fresh[-1].evaluated else None
            evaluations.model_called(module, args, grad_enabled, latest, bool(self._forward_began))
        if evaluations.current:
            self.quick, self._forward_began = None, 0.0
            self._skips.interrupt()
            return not evaluations.current.passes or self._calls < _MAX_CALLS
        if grad_enabled:
            self._training_call(module, args)
        return self._calls < _MAX_CALLS

    def backward_began(self, loss: Any) -> None:
        self.forwards.pause()  # checkpointing runs modules again
        self._updates.work_began()
        self._recorder.end_start_up()
        if self._forward_began and loss.is_cpu and not self.evaluations.current:
            self.tally_part("forward_seconds", self._forward_began)
        if not (self.evaluations.current and self.evaluations.excuses_backward()):
            self._skips.backward_began(loss)
            self.trained()

    def gradients_taken(self) -> None:
        """With `autograd.grad`, as an attack, a penalty or an inner loop does."""
        self._skips.graph_used()
        self.evaluations.gradients_taken()

    def trained(self) -> None:
        """The batches since the last call were training batches."""
        evaluations = self.evaluations
        if (evaluations.current or evaluations.unsettled) and (passes := evaluations.take_back()):
            self._fresh += [current for current in passes if current not in self._fresh]
            self._updates.batch_came()
        for current in (self.quick,) if self.quick else self._fresh:
            if current.trains or self._confirm(current):
                self._claim(current)
        if self._inputs:
            self._recorder.outbox.tally("samples", self._inputs)
        self._fresh.clear()
        evaluations.has_trained, self._inputs, self._forward_began = True, 0, 0.0

    def tally_part(self, label: str, began: float) -> None:
        """Only for work on the CPU: on an accelerator the host's time is that of queueing it."""
        if not self._script_times_parts:
            self._recorder.outbox.tally(label, (monotonic() - began) * self.weight)

    def listen(self) -> None:
        self._calls = 0
        self.forwards.listen()

    def script_enters(self, phase: Phase) -> None:
        """The script or a framework is about to enter a phase."""
        self._script_times_parts |= phase.name in STEP_PARTS
        self.quick, self._forward_began = None, 0.0
        if phase.name in EVALUATION_PREFIXES:
            self._updates.pause()
            self.evaluations.hand_over(phase)
            self.listen()

    def script_steps(self) -> bool:
        """Returns whether it is a training step. The script's word counts for more than our guess."""
        if self.evaluations.is_told:
            return False
        self.trained()
        return True

    def close(self) -> None:
        self.forwards.detach()
        if self._recorder.active:
            self.evaluations.training_resumes()
            self._skips.close()
        for current in self._passes.values():
            current.tie = None

    def _new_pass(self, loader: Any) -> LoaderPass:
        known = self._sources.get(id(loader))
        if known is None or known[0]() is not loader:
            forget = functools.partial(self._sources.pop, id(loader))
            known = self._sources[id(loader)] = weakref.ref(loader, forget), Source(self._recorder, loader)
            if not self.evaluations.training_datasets and sys.modules["torch"].is_grad_enabled():
                known[1].describe(tables.TRAINING)  # its first batch may never come
        # A batch that was taken before, to be looked at, is no part of the step that this pass feeds.
        self._fresh = [earlier for earlier in self._fresh if earlier.source.role == tables.TRAINING]
        current = LoaderPass(self._recorder, known[1])
        self.evaluations.classify(current, feeds_model=False)
        return current

    def _tie(self, current: LoaderPass, iterator: Any) -> None:
        key = id(iterator)
        self._end_pass(key)  # persistent workers keep one iterator for all passes
        self._passes[key] = current
        current.tie = weakref.ref(iterator, lambda _: _guarded(self._end_pass, key))

    def _end_pass(self, key: int) -> None:
        current = self._passes.pop(key, None)
        if current is None:
            return
        current.tie, current.ended, self.weight, self.quick = None, True, 1, None
        if threading.get_ident() != self._recorder.thread:
            return
        if current.trains:
            self._updates.pause()
            if not current.unused:  # or its last batch is still to be trained on
                self._claim(current)
        elif current.given > 1:
            current.unused_samples = 0
        if self.evaluations.includes(current):
            self.evaluations.end()
        self._skips.interrupt()
        self._forward_began = 0.0
        current.close()
        self.listen()

    def _before_fetch(self, iterator: Any) -> LoaderPass:
        current, evaluations = self._passes.get(id(iterator)), self.evaluations
        if current is None:  # made before the hooks were there, or by a subclass's own `__iter__`
            current = LoaderPass(self._recorder, Source(self._recorder, None))
            self._tie(current, iterator)
        self.forwards.pause()
        if self.quick and self.quick.unused and self.quick not in self._fresh:
            self._fresh.append(self.quick)
        self.quick = None
        if not current.trains:
            evaluations.classify(current, feeds_model=bool(self._calls) or not self.forwards.works)
        elif evaluations.current or evaluations.unsettled:
            evaluations.training_resumes()
        if current.evaluated:
            self._skips.interrupt()
        elif current.unused:
            self._skips.batch_unused(current.trains, can_see_forward=self.forwards.works)
        self._updates.work_began()
        return current

    def _after_fetch(self, current: LoaderPass, batch: Any) -> None:
        was_used = not current.unused
        current.measure(batch)
        if self.evaluations.current and self.evaluations.includes(current):
            self._after_validation_fetch(current)
            return
        if current not in self._fresh:
            self._fresh.append(current)
            if len(self._fresh) > _MAX_FRESH_PASSES:
                del self._fresh[0]
        if current.source.role == tables.TRAINING:
            self._batches.add_training_batch(current.shapes, current.size_bytes)
        self._updates.batch_came()
        self._skips.batch_came()
        now, batches = monotonic(), self._unwatched + 1
        is_quick = now - self._watched_at < batches * _QUICK_SECONDS and not self.shapes.matter
        if is_quick and was_used and len(self._fresh) == 1:
            self._allowance = min(current.like_batches_ahead(), _UNWATCHED_BATCHES)
            self.quick, self._quick_iterator = current, current.tie
        self.weight, self._unwatched, self._watched_at = batches, 0, now
        self._forward_began = 0.0 if self.forwards.works else now
        self.listen()

    def _after_validation_fetch(self, current: LoaderPass) -> None:
        validation = self.evaluations.current
        assert validation
        self.weight, self._forward_began = 1, 0.0
        if current.given > 1 or current.source.batches == 1:  # the first may yet turn out to be training
            self._batches.describe(tables.VALIDATION, current.first_shapes)
            if not self.forwards.works and not validation.where:
                validation.had_grad |= sys.modules["torch"].is_grad_enabled()
        if current.given <= WATCHED_BATCHES or not validation.where:
            self.listen()

    def _claim(self, current: LoaderPass) -> None:
        if current.unused_samples:
            self._recorder.outbox.tally("samples", current.unused_samples)
        current.unused = current.unused_samples = 0

    def _confirm(self, current: LoaderPass) -> bool:
        if current.evaluated:
            return False
        if current.source.role != tables.TRAINING:
            self._batches.describe(tables.TRAINING, current.shapes)
            self._batches.add_training_batch(current.shapes, current.size_bytes)
        current.trains, self.source = True, current.source
        current.source.assign(tables.TRAINING)
        self.evaluations.training_datasets.add(current.source.dataset)
        return True

    def _training_call(self, module: Any, args: tuple[Any, ...]) -> None:
        if self.evaluations.unsettled and module.training:
            self.evaluations.settle()
        self._skips.model_called(has_loader=bool(self._fresh))
        if self._forward_began:
            return
        if self.model() is not module:
            self.model = weakref.ref(module)
        self._updates.work_began()
        if self._fresh:
            self.shapes.batch_came(module, args, self._fresh[-1].shapes)
        else:
            self._measure_inputs(module, args)
        self._forward_began = monotonic()

    def _measure_inputs(self, module: Any, args: tuple[Any, ...]) -> None:
        """With no batch from a loader, the model's input stands for it."""
        tensors = tensors_in(args, sys.modules["torch"].Tensor)
        shapes = shapes_of(tensors)
        if not shapes or not all(type(size) is int for shape in shapes for size in shape):
            return  # symbolic sizes: the model is being exported
        self._recorder.end_start_up()
        self.shapes.batch_came(module, args, shapes)
        if not self._updates.has_loader:
            self.weight, self._inputs = 1, shapes[0][0] if len(shapes[0]) > 1 else 0
            if self.evaluations.has_trained:
                self._batches.describe(tables.TRAINING, shapes)
                self._batches.add_training_batch(shapes, size_of(tensors))


def _guarded(method: Callable[..., Any], *args: Any) -> Any:
    try:
        return method(*args)
    except Exception as error:
        warn_of_fault(error)
        return None
