"""One validation pass as the hooks see it, and what may be wrong with it."""

import functools
import re
import sys
from typing import Any

from watchtrain.common import user_code
from watchtrain.records.observations import ValidationInTrainMode, ValidationWithGrad
from watchtrain.records.stacks import Frame
from watchtrain.trainer import graphs
from watchtrain.trainer.hooks.loader_passes import LoaderPass
from watchtrain.trainer.phases import Phase
from watchtrain.trainer.recorder import Recorder

# By then an evaluation that needs its graph has used it, and one that runs out of memory has not yet.
WATCHED_BATCHES = 3
_MAX_USER_FRAMES = 3
_DATA_WORD = re.compile(r"(?<![a-z])(?:[xy]?val|valid|validation|[xy]?test|dev|holdout)(?![a-z])", re.I)
_FUNCTION_WORD = re.compile(r"(?<![a-z])(?:val|valid\w*|test|eval\w*|estimate_loss)(?![a-z])", re.I)
_DELIBERATE = re.compile(
    r"(?<![a-z])(?:mc|monte|uncertainty|bn|calibrat\w*|recalibrat\w*|adapt\w*)(?![a-z])", re.I
)


def names_validation(text: str) -> bool:
    return _DATA_WORD.search(text) is not None


def users_frames() -> list[Frame]:
    """The innermost first."""
    found = []
    for frame in user_code.outward(sys._getframe(1)):
        if user_code.is_own(frame.f_code.co_filename):
            found.append(user_code.record_of(frame))
            if len(found) == _MAX_USER_FRAMES:
                break
    return found


@functools.lru_cache(maxsize=1024)
def passes_validation_data(frame: Frame) -> bool:
    """As in `model(x_val)`. The left side is no evidence: `next_val` may be a critic's value."""
    return names_validation(frame.text.partition("(")[2].partition("#")[0])


def is_in_evaluating_function(frame: Frame) -> bool:
    return _FUNCTION_WORD.search(frame.function) is not None


class Validation:
    def __init__(self, phase: Phase | None) -> None:
        self.phase = phase  # None if the script or a framework has entered the phase itself
        self.passes: list[LoaderPass] = []
        self.named = False  # the script's own words say that this is validation
        self.took_gradients = self.had_backward = False
        self.had_grad = False  # the trained model ran with autograd on
        self.in_eval_mode = False
        self.where: Frame | None = None
        self.active_layers: tuple[str, int, int] | None = None
        self.is_deliberate = False
        self._nodes_before = graphs.nodes_built()
        self._inspected: set[int] = set()
        self._last_call = (0, 0, 0)

    @property
    def built_graphs(self) -> bool:
        return self.had_grad and not self.took_gradients and graphs.nodes_built() > self._nodes_before + 1

    def model_called(self, model: Any, args: tuple[Any, ...], grad_enabled: bool) -> None:
        self.had_grad |= grad_enabled
        self.in_eval_mode |= not model.training
        call = id(model), id(args[0]) if args else 0, sum(current.given for current in self.passes)
        # Sampling dropout several times for one batch measures uncertainty.
        self.is_deliberate |= bool(self.passes) and call == self._last_call
        self._last_call = call
        if id(model) in self._inspected:
            return
        self._inspected.add(id(model))
        callers = users_frames()
        self.where = self.where or next(iter(callers), None)
        self.is_deliberate |= any(_DELIBERATE.search(caller.function) for caller in callers)
        if model.training and self.active_layers is None:
            self.active_layers = _active_layers(model)
            self.where = next(iter(callers), None) if self.active_layers else self.where


class ValidationChecks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._with_grad: dict[Frame | None, ValidationWithGrad] = {}
        self._in_train_mode: ValidationInTrainMode | None = None
        self._done_in_eval_mode: set[int] = set()  # datasets

    def judge_graphs(self, validation: Validation, built_graphs: bool) -> None:
        where = validation.where or next((current.source.where for current in validation.passes), None)
        outbox = self._recorder.outbox
        if built_graphs and where not in self._with_grad:
            self._with_grad = {where: ValidationWithGrad(outbox.rank, self._recorder.number, where)}
            outbox.post(self._with_grad[where])
        elif not built_graphs and where in self._with_grad:
            outbox.post(self._with_grad.pop(where)._replace(active=False))

    def judge_mode(self, validation: Validation, training_datasets: set[int], objectives: int) -> None:
        datasets = {current.source.dataset for current in validation.passes}
        outbox = self._recorder.outbox
        if validation.active_layers is None:
            if validation.in_eval_mode:
                self._done_in_eval_mode |= datasets
                if self._in_train_mode and self._in_train_mode.where == validation.where:
                    outbox.post(self._in_train_mode._replace(active=False))
                    self._in_train_mode = None
            return
        held_out = not datasets & training_datasets if datasets else validation.named
        # A script that knows `eval()` for this data means it, and GANs are often sampled in train mode.
        means_it = validation.is_deliberate or datasets & self._done_in_eval_mode or objectives > 1
        if held_out and not means_it and self._recorder.number and self._in_train_mode is None:
            self._in_train_mode = ValidationInTrainMode(
                outbox.rank, *validation.active_layers, self._recorder.number, validation.where
            )
            outbox.post(self._in_train_mode)


def _active_layers(model: Any) -> tuple[str, int, int] | None:
    """The model's name, and how many of its layers update statistics and how many drop values."""
    nn = sys.modules["torch"].nn
    normalizing = dropping = 0
    for layer in model.modules():
        if not layer.training:
            continue
        if isinstance(layer, nn.modules.batchnorm._NormBase):
            normalizing += bool(layer.track_running_stats and layer.momentum != 0)
        elif isinstance(layer, nn.modules.dropout._DropoutNd):
            dropping += bool(layer.p > 0)
        elif isinstance(layer, nn.MultiheadAttention):
            dropping += bool(layer.dropout > 0)
        elif isinstance(layer, nn.RNNBase):
            dropping += bool(layer.dropout > 0 and layer.num_layers > 1)
        else:
            dropping += _calls_functional_dropout(layer)
    name = type(getattr(model, "_orig_mod", model)).__name__
    return (name, normalizing, dropping) if normalizing or dropping else None


def _calls_functional_dropout(layer: Any) -> bool:
    """As in `F.dropout(x, training=self.training)`, where no attribute of the layer makes the rate zero."""
    code = getattr(vars(type(layer)).get("forward"), "__code__", None)
    if code is None or not user_code.is_own(code.co_filename) or "dropout" in layer._modules:
        return False
    rates = [vars(layer)[name] for name in code.co_names if type(vars(layer).get(name)) in (int, float)]
    return {"dropout", "training"} <= set(code.co_names) and all(rates)
