"""Works out the validation loss of a script that only prints it.

The first training steps show how the loss is made (`loss_formula`). In each evaluation the same terms are
averaged, for each set of data. What the evaluations between two steps have given is recorded after the next
step, unless the script has logged a validation loss of its own by then.
"""

import functools
from collections.abc import Collection, Hashable
from typing import Any, Protocol

from watchtrain.common import metric_names
from watchtrain.records import tables
from watchtrain.records.observations import ValidationLossUnknown
from watchtrain.trainer.events import Batch, Evaluation, Listener, LossTerm, ModelCall
from watchtrain.trainer.inspection import bytecode, splits, tensors
from watchtrain.trainer.probes.loss_formula import Formula, Key, Lesson, Mean, formula_from
from watchtrain.trainer.probes.validation_sets import DataSet, ValidationColumns
from watchtrain.trainer.recorder import Recorder

# One lesson may show that reductions are needed, and then two must agree. The rest allow for odd first steps.
_MAX_LESSONS = 6
_MAX_TERMS = 256
_MAX_DATA_SETS = 16


class LossTaps(Protocol):
    """While they are open, `on_loss_term` is emitted."""

    def open(self, *, modules: bool, reductions: bool, names: Collection[str] | None = None) -> None: ...

    def close(self) -> None: ...


class ValidationLossProbe(Listener):
    subject = "the validation loss"

    def __init__(self, recorder: Recorder, taps: LossTaps) -> None:
        self._recorder = recorder
        self._taps = taps
        self._columns = ValidationColumns()
        self._script_logs_it = False
        self._is_closed = False  # values from a GPU may yet arrive
        self._training_datasets: set[int] = set()

        # Learning the formula.
        self._lesson: Lesson | None = None  # of the step under way
        self._lessons: list[Lesson] = []
        self._lessons_left = _MAX_LESSONS
        self._needs_reductions = False
        self._formula: Formula | None = None

        # The evaluations since the latest step.
        self._evaluation: Evaluation | None = None  # under way
        self._evaluations = 0
        self._names: splits.Names | None = None
        self._call: tuple[Hashable, frozenset[str]] = (
            None,
            frozenset(),
        )  # the model's latest: where, and on what
        self._sets: dict[Hashable, DataSet] = {}

    # Training

    def on_batch_fetched(self) -> None:
        if self._lessons_left:
            self._begin_lesson()

    def on_training_forward(self, call: ModelCall, batch: Batch | None) -> bool:
        if self._lessons_left:
            self._begin_lesson()
        return False

    def on_training_backward(self, loss: Any) -> None:
        if self._evaluation:  # it was training after all
            self._end_evaluation(was_training=True)
        if self._lesson:
            self._taps.close()
            self._lesson.note_backward(loss)

    def on_step_ended(self, loss: Any) -> None:
        if self._lessons_left:
            self._end_lesson(loss)
        if self._sets and not self._lessons_left:
            self._record()

    def _begin_lesson(self) -> None:
        if self._evaluation is None:
            self._lesson = self._lesson or Lesson()
            self._taps.open(modules=True, reductions=self._needs_reductions)

    def _end_lesson(self, loss: Any) -> None:
        lesson = self._lesson
        self._lesson = None
        self._lessons_left -= 1
        if lesson and lesson.has_backward and loss is not None:
            self._recorder.read(loss, functools.partial(self._note_loss, lesson))
            self._needs_reductions |= not lesson.is_complete
            self._lessons = [*self._lessons[-1:], lesson]
            if len(self._lessons) == 2 and all(each.is_complete for each in self._lessons):
                self._lessons_left = 0
        if self._lessons_left and lesson is None:
            self._begin_lesson()  # neither a fetch nor a model's call will say when the next step begins
        elif self._evaluation is None:
            self._taps.close()

    def _note_loss(self, lesson: Lesson, value: float) -> None:
        lesson.loss = value
        if self._is_closed:
            self._record()

    # Evaluations

    def on_evaluation_began(self, evaluation: Evaluation) -> None:
        if self._script_logs_it:
            return
        self._evaluation = evaluation
        self._evaluations += 1
        self._training_datasets = evaluation.training_datasets
        self._call = None, frozenset()
        kinds = self._lessons[-1].kinds | self._lessons[-1].buried if self._lessons else None
        if kinds is None:
            self._taps.open(modules=True, reductions=False)
        else:
            names = {name for name, _ in kinds}
            self._taps.open(
                modules="module" in kinds.values(), reductions="reduction" in kinds.values(), names=names
            )

    def on_evaluation_call(self, evaluation: Evaluation, call: ModelCall) -> bool:
        if self._evaluation and evaluation.dataset is None and (frames := splits.scripts_frames()):
            inputs = tensors.tensors_in(call.inputs)[:1]
            named = splits.of_objects(self._named(frames), [*inputs, *(found._base for found in inputs)])
            self._call = (frames[0].f_code, frames[0].f_lineno), named
        return False

    def on_loss_term(self, term: LossTerm) -> None:
        key = term.name, None if term.kind == "module" else bytecode.calling_place(own_frames=1)
        if self._evaluation:
            if data := self._data_set(self._evaluation):
                self._add(data.means, key, term, self._evaluation.samples)
        elif self._lesson and self._lesson.note_term(term, key):
            self._add(self._lesson.means, key, term, 1)

    def on_evaluation_ended(self, evaluation: Evaluation) -> None:
        if self._evaluation is evaluation:
            self._end_evaluation()

    def on_cell_ended(self) -> None:
        self._record()

    def on_close(self) -> None:
        self._is_closed = True
        self._record()

    def _end_evaluation(self, *, was_training: bool = False) -> None:
        evaluation = self._evaluation
        assert evaluation
        self._evaluation = None
        self._names = None
        self._taps.close()
        own = [key for key, data in self._sets.items() if data.evaluation == self._evaluations]
        # Before training, a framework only tries out a few batches.
        is_trial = evaluation.is_declared and not self._recorder.number
        is_dropped = was_training or is_trial or evaluation.is_partial or not evaluation.is_confirmed
        for key in own if is_dropped else ():
            del self._sets[key]
        if not own and not is_dropped and not evaluation.is_on_training_data and not self._columns.are_in_use:
            self._say_why("no loss")
        if self._formula and len(self._formula.weights) > 1 and own and not self._lessons_left:
            self._lessons_left = 1  # the terms' weights may follow a schedule

    def _data_set(self, evaluation: Evaluation) -> DataSet | None:
        """The one that the latest batch is from. Without a loader, the calling code has to tell."""
        identity: Hashable = evaluation.dataset
        named = evaluation.splits
        if identity is None or (self._evaluations, identity) not in self._sets:
            frames = splits.scripts_frames()
            callers = tuple((frame.f_code, frame.f_lasti) for frame in frames[1:])
        if identity is None:
            named = self._call[1] or (splits.in_hand(self._named(frames), frames[0]) if frames else named)
            identity = callers, self._call[0], named
        key = self._evaluations, identity
        if key not in self._sets and len(self._sets) < _MAX_DATA_SETS:
            named = frozenset(["test"]) if self._recorder.phase == tables.TEST else named
            place = callers, evaluation.where
            row = self._recorder.step_time, self._recorder.number
            self._sets[key] = DataSet(self._evaluations, identity, place, named, row)
            self._sets[key].has_loader = evaluation.dataset is not None
            self._sets[key].is_training_data = evaluation.is_on_training_data
        return self._sets.get(key)

    def _named(self, frames: list[Any]) -> splits.Names:
        if self._names is None:
            self._names = splits.names_in(frames)
        return self._names

    def _add(self, means: dict[Key, Mean], key: Key, term: LossTerm, samples: int) -> None:
        """A mean weighs as much as its batch has samples, and a sum as much as it has values."""
        if key not in means and len(means) >= _MAX_TERMS:
            return
        mean = means.setdefault(key, Mean(term.kind))
        mean.is_reduced = term.reduction != "none"
        weight = min(samples or term.count, term.count) if term.reduction == "mean" else term.count
        factor = weight if term.reduction == "mean" else 1
        if term.kind == "reduction" and term.reduction == "sum" and samples and term.count:
            weight = samples  # what is summed need not have a value for each sample
            factor = samples / term.count

        def add_total(value: float) -> None:
            mean.awaited -= 1
            mean.add(value, factor)
            if self._is_closed:
                self._record()

        def add_weight(value: float) -> None:
            mean.awaited -= 1
            mean.add_weight(value)

        with tensors.unobserved():
            total = tensors.value_of(term.tensor if mean.is_reduced else term.tensor.sum())
        mean.awaited += 2
        self._recorder.read(float(weight) if type(weight) is int else weight, add_weight)
        self._recorder.read(total, add_total)

    # Recording

    def _record(self) -> None:
        sets = list(self._sets.values())
        awaited = [*(data.means for data in sets), *(lesson.means for lesson in self._lessons)]
        if any(mean.awaited for means in awaited for mean in means.values()):
            return
        if any(lesson.loss is None for lesson in self._lessons):
            return
        self._sets = {}
        logged = self._recorder.metrics.names - self._columns.names
        self._script_logs_it |= bool(sets and metric_names.validation_losses(logged))
        if self._script_logs_it or not self._lessons:
            return
        if len(self._lessons) == 2:
            self._formula = formula_from(*self._lessons) or self._formula
        for row in dict.fromkeys(data.row for data in sets):
            self._record_row(row, [data for data in sets if data.row == row])

    def _record_row(self, row: tuple[float, int], sets: list[DataSet]) -> None:
        for data in sets:
            data.is_training_data |= data.identity in self._training_datasets
        losses = {data: loss for data in sets if (loss := self._loss_of(data)) is not None}
        columns = self._columns.assign(list(losses))
        self._recorder.metrics.add_values(
            *row, {name: losses[data] for name, data in (columns or {}).items()}
        )
        if columns is None:
            self._say_why("several sets")
        elif not columns and not self._columns.are_in_use:
            self._say_why("training data" if losses else "other loss")

    def _loss_of(self, data: DataSet) -> float | None:
        loss = self._formula.apply(data.means) if self._formula else None
        if loss is not None:
            return loss
        # Training may add a penalty, mix labels or have a loss of its own, where validation has a plain one.
        lesson = self._lessons[-1]
        trained = {name for (name, _), kind in lesson.kinds.items() if kind == "function"}
        other_parts = {name for name, _ in (*lesson.kinds, *lesson.buried)} - trained
        if any(name in other_parts for name, _ in data.means):
            return None  # validation has the whole loss too, of which the plain one is only a part
        candidates = [
            mean
            for (name, _), mean in data.means.items()
            if mean.kind == "function" and (name in trained or (not trained and mean.is_reduced))
        ]
        return candidates[0].value() if len(candidates) == 1 else None

    def _say_why(self, reason: str) -> None:
        outbox = self._recorder.outbox
        outbox.post(ValidationLossUnknown(outbox.rank, reason))
