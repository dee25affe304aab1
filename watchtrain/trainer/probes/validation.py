"""Looks at how the trained model is run in an evaluation: with autograd on, or in train mode."""

import sys
from typing import Any

from watchtrain.common.user_code import is_own, users_line
from watchtrain.records.observations import ValidationInTrainMode, ValidationWithGrad
from watchtrain.records.stacks import Frame
from watchtrain.trainer.events import Batch, Evaluation, Listener, ModelCall
from watchtrain.trainer.inspection import modules, objects
from watchtrain.trainer.probes.variables import graph_holders
from watchtrain.trainer.recorder import Recorder

# By then an evaluation that needs its graphs has used them, and one that will run out of memory has not yet.
_WATCHED_BATCHES = 3


class ValidationGraphProbe(Listener):
    subject = "the check for validation with autograd on"

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._trains_in_train_mode = False
        self._has_optimizer = False
        self._found_graph = False  # in a variable, during the evaluation under way
        self._posted: ValidationWithGrad | None = None

    def on_optimizer_built(self, optimizer: Any) -> None:
        self._has_optimizer = True

    def on_training_forward(self, call: ModelCall, batch: Batch | None) -> bool:
        self._trains_in_train_mode = call.train_mode
        return False

    def on_evaluation_batch(self, evaluation: Evaluation, batch: Batch) -> None:
        """Not waiting for the end, which the run may not live to see."""
        if evaluation.batches <= 2:
            # Where the model's calls go unseen, so does a `no_grad` inside the loop. Only a live graph tells.
            is_doubtful = evaluation.has_unused_graphs and not evaluation.ran_model
            self._found_graph = is_doubtful and bool(graph_holders(evaluation.nodes))
        is_due = evaluation.batches == _WATCHED_BATCHES + 1 and self._recorder.number
        if is_due and evaluation.in_eval_mode and self._trains_in_train_mode and evaluation.has_unused_graphs:
            self._post(evaluation.where)

    def on_evaluation_ended(self, evaluation: Evaluation) -> None:
        if evaluation.has_unused_graphs and (evaluation.ran_model or self._found_graph):
            # A script that has never meant to train has no validation either.
            if (evaluation.batches or evaluation.is_held_out) and (
                self._recorder.number or self._has_optimizer
            ):
                self._post(evaluation.where)
        elif self._posted and self._posted.where == evaluation.where:
            self._recorder.outbox.post(self._posted._replace(active=False))
            self._posted = None

    def _post(self, where: Frame | None) -> None:
        if self._posted is None or self._posted.where != where:
            self._posted = ValidationWithGrad(self._recorder.outbox.rank, self._recorder.number, where)
            self._recorder.outbox.post(self._posted)


class ValidationModeProbe(Listener):
    """Dropout that is sampled on purpose shows as several calls for a batch, or several passes in a row."""

    subject = "the check for validation in train mode"

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._posted: ValidationInTrainMode | None = None
        self._seen: ValidationInTrainMode | None = None  # in the evaluation under way
        self._pending: tuple[ValidationInTrainMode, set[int]] | None = None  # with its datasets
        self._meant_datasets: set[int] = set()  # for which the script has shown that it knows what it does
        self._evaluation = 0  # the id of the one under way
        self._inspected: set[int] = set()
        self._last_call: object = None
        self._is_repeated = False

    def on_evaluation_call(self, evaluation: Evaluation, call: ModelCall) -> bool:
        if id(evaluation) != self._evaluation:
            self._begin(evaluation)
        this_call = id(call.module), id(call.inputs[0]) if call.inputs else 0, evaluation.batches
        # Without a loader, the next slice of the data may well have the id of the one before.
        self._is_repeated |= bool(evaluation.batches) and this_call == self._last_call
        self._last_call = this_call
        if call.train_mode and self._seen is None and id(call.module) not in self._inspected:
            self._inspected.add(id(call.module))
            normalizing, dropping = _active_layers(call.module)
            if normalizing or dropping:
                rank = self._recorder.outbox.rank
                name = modules.name_of(call.module)
                step = self._recorder.number
                self._seen = ValidationInTrainMode(rank, name, normalizing, dropping, step, users_line())
        return self._seen is not None and evaluation.batches <= _WATCHED_BATCHES and not self._is_repeated

    def on_evaluation_ended(self, evaluation: Evaluation) -> None:
        seen = self._seen if id(evaluation) == self._evaluation else None
        self._evaluation = 0
        follows_same_data = self._pending and not self._pending[1].isdisjoint(evaluation.datasets)
        if follows_same_data or (seen is None and evaluation.in_eval_mode):
            self._meant_datasets |= evaluation.datasets
        if follows_same_data:
            self._pending = None
        if seen is None:
            if self._posted and evaluation.in_eval_mode and self._posted.where == evaluation.where:
                self._recorder.outbox.post(self._posted._replace(active=False))
                self._posted = None
            return
        is_meant = self._is_repeated or not self._meant_datasets.isdisjoint(evaluation.datasets)
        if evaluation.is_held_out and seen.step and not is_meant:
            self._pending = seen, evaluation.datasets

    def on_training_backward(self, loss: Any) -> None:
        if self._pending:
            self._post_pending()

    def on_close(self) -> None:
        self._post_pending()

    def _post_pending(self) -> None:
        """No second pass over the same data has followed."""
        if self._pending and self._posted is None:
            self._posted = self._pending[0]
            self._recorder.outbox.post(self._posted)
        self._pending = None

    def _begin(self, evaluation: Evaluation) -> None:
        self._evaluation = id(evaluation)
        self._seen = None
        self._inspected = set()
        self._last_call = None
        self._is_repeated = False


def _active_layers(model: Any) -> tuple[int, int]:
    """How many of its layers update statistics, and how many drop values."""
    nn = sys.modules["torch"].nn
    normalizing = 0
    dropping = 0
    for _, layer in modules.layers(model):
        own = modules.fields(layer)
        if not own.get("training"):
            continue
        if objects.is_a(layer, nn.modules.batchnorm._NormBase):
            normalizing += bool(own.get("track_running_stats") and own.get("momentum") != 0)
        elif objects.is_a(layer, nn.modules.dropout._DropoutNd):
            dropping += bool(own.get("p"))
        elif objects.is_a(layer, nn.MultiheadAttention):
            dropping += bool(own.get("dropout"))
        elif objects.is_a(layer, nn.RNNBase):
            dropping += bool(own.get("dropout") and own.get("num_layers") != 1)
        else:
            dropping += _calls_functional_dropout(layer)
    return normalizing, dropping


def _calls_functional_dropout(layer: Any) -> bool:
    """As in `F.dropout(x, training=self.training)`, where no attribute of the layer makes the rate zero."""
    own = modules.fields(layer)
    code = getattr(objects.members(type(layer)).get("forward"), "__code__", None)
    if code is None or not is_own(code.co_filename) or "dropout" in own["_modules"]:
        return False
    rates = [own[name] for name in code.co_names if type(own.get(name)) in (int, float)]
    return {"dropout", "training"} <= set(code.co_names) and all(rates)
