"""Gathers the values of the step under way, and hands each step to the recorder exactly once.

A step's loss is made of the losses whose gradients its update applies, before any loss scaling.

A script that has called `start` may also call `step`, just after the update. So there the first step is
only offered. If the script's `step` comes before the next step's work, the script counts the steps from
then on, and takes from each offer what it leaves out. Otherwise the hooks count them.
"""

import enum
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from watchtrain.records import tables
from watchtrain.trainer.hooks.accumulation import Accumulation
from watchtrain.trainer.inspection import modules, tensors
from watchtrain.trainer.logbook import Entry, Logbook
from watchtrain.trainer.recorder import Recorder

# Enough for a logger's call for each metric of each accumulated batch.
_MAX_WAITING_ENTRIES = 1024
# Some scripts clip each weight by itself.
_MAX_NORMS = 1024


class _Counter(enum.Enum):
    HOOKS = enum.auto()
    UNDECIDED = enum.auto()
    SCRIPT = enum.auto()


class Steps:
    def __init__(self, recorder: Recorder, is_mid_step: Callable[[], bool]) -> None:
        self.offer: tuple[Any, dict[str, Any]] | None = None  # a loss and metrics; only this class changes it
        self._recorder = recorder
        self._is_mid_step = is_mid_step
        self._counter = _Counter.HOOKS
        self._loss: Any = None  # a float, or a tensor of our own on a GPU
        self._accumulation = Accumulation()
        self._norms: dict[int, Any] = {}  # of the gradients that were clipped, for each set of weights
        self._scaler: Callable[[], Any] | None = None
        self._script_names: set[str] = set()  # the script's own values win over those found for it
        self._logbook = Logbook(recorder)
        self._logged: list[Entry] = []  # for the step under way

    @property
    def script_counts(self) -> bool:
        return self._counter is _Counter.SCRIPT

    def expect_script(self) -> None:
        if self._counter is _Counter.HOOKS:
            self._counter = _Counter.UNDECIDED

    def note_backward(self, loss: Any, loader: Hashable, rows: int) -> None:
        """While the loss still has its graph. `loader` has given a new batch for it, or is None."""
        self._accumulation.add(
            loss, loader, is_scaled=self._scaler is not None and self._is_scaled(), rows=rows
        )

    def note_value(self, loss: Any, value: Any) -> None:
        """They differ if the script has passed `backward` a weight."""
        if self._accumulation.is_looking and type(value) is float and (plain := tensors.weighted_copy(loss)):
            self._accumulation.note_weight(value / plain)

    def note_norm(self, norm: Any, part: int) -> None:
        if len(self._norms) < _MAX_NORMS:
            self._norms[part] = norm

    def take_norm(self) -> Any:
        if not self._norms:
            return None
        norms = self._norms
        self._norms = {}
        return tensors.norm_of(list(norms.values()))

    def add_loss(self, loss: Any) -> None:
        if loss is not None:
            self._loss = loss if self._loss is None else tensors.add(self._loss, loss)

    def drop_loss(self) -> None:
        self._loss = None
        self._accumulation.reset()

    def note_scaler(self, scaler: Any) -> None:
        self._scaler = weakref.ref(scaler)

    def unscaled(self, loss: Any) -> Any:
        if loss is None or not self._is_scaled():
            return loss
        assert self._scaler
        scale = modules.fields(self._scaler())["_scale"]
        return tensors.divide(loss, float(tensors.number_in(scale)) if scale.is_cpu else scale)

    def take_loss(self) -> Any:
        loss = self._loss if self._scaler is None else self.unscaled(self._loss)
        self._loss = None
        self._scaler = None
        return self._accumulation.finish(loss)

    def end(self, loss: Any, metrics: dict[str, Any]) -> None:
        """Takes over `metrics`."""
        for name in self._script_names.intersection(metrics) if self._script_names else ():
            del metrics[name]
        if self._counter is _Counter.HOOKS:
            self._record(loss, metrics)
        else:
            self.offer = loss, metrics

    def close_offer(self) -> None:
        """The next step's work begins."""
        offer = self.offer
        if offer is not None:
            self.offer = None
            if self._counter is _Counter.UNDECIDED:
                self._counter = _Counter.HOOKS
                self._record(*offer)

    def flush(self) -> None:
        """No step is under way: the pass has ended, or an evaluation begins."""
        self.close_offer()
        self._write_logged()

    def script_steps(self, loss: Any, step: Any, metrics: dict[str, Any]) -> None:
        """Adds what the script left out."""
        self._counter = _Counter.SCRIPT
        self._note_script_names(metrics)
        found, offered = self.offer or (None, {})
        self.offer = None
        for name, value in offered.items():
            if name not in self._script_names:
                metrics[name] = value
        self._record(found if loss is None and "loss" not in self._script_names else loss, metrics, step)

    def script_logs(self, values: Mapping[str, Any]) -> None:
        self._note_script_names(values)
        if self.offer and self._counter is _Counter.UNDECIDED:
            self._logged.append(Entry(self._recorder, values, None))
        else:
            self._logbook.log(values)

    def log(self, values: Mapping[str, Any], script_step: Any = None) -> None:
        """Values that the script sends elsewhere. Those sent before the update belong to its step."""
        values = {name: value for name, value in values.items() if name not in self._script_names}
        if not values:
            return
        entry = Entry(self._recorder, values, script_step)
        is_mid_step = self.offer is not None or self._is_mid_step()
        if not is_mid_step or self._recorder.evaluating:
            self._logbook.add(entry)
            return
        # Without a backward pass since the same name was logged, no step came for the earlier value.
        is_repeated = self._loss is None and any(entry.names & earlier.names for earlier in self._logged)
        if is_repeated or len(self._logged) >= _MAX_WAITING_ENTRIES:
            self._write_logged()
        self._logged.append(entry)

    def _write_logged(self) -> None:
        """The step that they waited for has ended."""
        logged = self._logged
        if logged:
            self._logged = []
            for entry in logged:
                for name in self._script_names.intersection(entry.arrived) if self.script_counts else ():
                    del entry.arrived[name]
                self._logbook.add(entry)

    def _is_scaled(self) -> bool:
        scaler = self._scaler and self._scaler()
        own = {} if scaler is None else modules.fields(scaler)
        return bool(own.get("_enabled")) and own.get("_scale") is not None

    def _record(self, loss: Any, metrics: dict[str, Any], step: Any = None) -> None:
        self._recorder.step(loss, step, metrics)
        if self._logged:
            self._write_logged()

    def _note_script_names(self, names: Iterable[str]) -> None:
        if len(self._script_names) < tables.MAX_METRICS:
            self._script_names.update(names)
