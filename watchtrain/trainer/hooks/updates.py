"""Decides where a step ends and what its loss is.

A step is one update of the weights. Its loss is the sum of the losses whose gradients that update
applies, before any loss scaling. Optimizers that follow the first on the same batch join its step.
"""

import sys
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from watchtrain.records import tables
from watchtrain.records.observations import Objectives
from watchtrain.trainer.session import Session

# Until an optimizer has stepped, backward passes may be accumulating. They are taken for steps once
# this many have been thrown away, or this many have come.
_MAX_DISCARDED_BATCHES = 8
_MAX_DISCARDED_WITHOUT_LOADER = 128  # an attack on one batch takes up to a hundred backward passes
_MAX_ACCUMULATED = 512
_MAX_OBJECTIVES = 8


class Updates:
    def __init__(self, session: Session) -> None:
        self.driven = False  # a framework's callback says when steps end
        self.has_updated = False
        self.scalers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.discarded_batches = 0  # whose gradients were cleared unused, since the last update
        self._session, self._recorder = session, session.recorder
        self._loss: Any = None
        self._scale: Any = None
        self._rate: Any = None
        self._round: list[weakref.ref[Any]] = []  # the optimizers that have made the latest step
        self.objectives = 0
        self.has_loader = False  # a pass over one is feeding the steps
        self._fetched = False
        self._new_batch = True
        self._held: list[Any] | None = []  # a loss for each batch; None once each is known to be a step
        self._offer: tuple[Any, dict[str, Any]] | None = None  # a step that the script may still claim
        self._script_passed_over = False
        self._script_names: set[str] = set()
        self._logged: dict[str, float] = {}  # for the step under way
        self._mid_step = False

    def batch_came(self) -> None:
        if self._offer:
            self._withdraw_offer()
        self._fetched = self._new_batch = self.has_loader = self._mid_step = True

    def work_began(self) -> None:
        if self._offer:
            self._withdraw_offer()
        self._mid_step = not self._round or self._fetched or not self.has_loader

    def gradients_discarded(self, *, keep_loss: bool, count: bool = True) -> None:
        if len(self._round) < 2 and not keep_loss:
            self._loss = None
            self.discarded_batches += count and self._new_batch

    def backward_ended(self, loss: Any) -> None:
        """`loss` is a number, a tensor of our own on an accelerator, or None."""
        if loss is not None:
            self._loss = loss if self._loss is None else _sum(self._loss, loss)
        new_batch, self._new_batch = self._new_batch, not self.has_loader
        if not self.has_updated and not self.driven and new_batch:
            self._follow_without_update(loss)

    def note_scale(self, scaler: Any) -> None:
        """The gradients at hand come from losses that were multiplied by this scaler's factor."""
        if scaler._enabled and scaler._scale is not None:
            self._scale = scaler._scale.item() if scaler._scale.is_cpu else scaler._scale

    def updated(self, optimizer: Any, rate: Any) -> None:
        self.has_updated, self._held, self.discarded_batches = True, None, 0
        joins = not self._fetched and 0 < len(self._round) < _MAX_OBJECTIVES
        if joins and not any((known := member()) is optimizer or known is None for member in self._round):
            self._round.append(weakref.ref(optimizer))
            if not self.driven:
                self._join(rate)
            return
        self._round, self._fetched, self._rate = [weakref.ref(optimizer)], False, rate
        if not self.driven:
            self.end_step()

    def end_step(self, loss: Any = None) -> None:
        found, self._loss = self._loss if self._scale is None else self._take_loss(), None
        loss, metrics = found if loss is None else loss, {} if self._rate is None else {"lr": self._rate}
        if self._session.has_watch and (self._recorder.script_steps or not self._script_passed_over):
            self._offer = loss, metrics
        else:
            self._record(loss, metrics)

    def script_steps(self, loss: Any, metrics: dict[str, Any]) -> Any:
        """The script ends a step itself. Adds what it left out to `metrics`, and returns the loss."""
        self._note_script_names(metrics)
        (found, offered), self._offer = self._offer or (None, {}), None
        for name, value in (offered | self._take_logged()).items():
            if name not in self._script_names:
                metrics[name] = value
        self._mid_step, self._held = False, None
        return found if loss is None and "loss" not in self._script_names else loss

    def script_logs(self, values: Mapping[str, Any]) -> None:
        self._note_script_names(values)
        if self._offer and not self._recorder.script_steps:
            self._recorder.metrics.read(values, self._logged.__setitem__)
        else:
            self._recorder.log(values)

    def log(self, values: Mapping[str, Any]) -> None:
        """Values that the script sends elsewhere. Those sent before the update belong to its step."""
        values = {name: value for name, value in values.items() if name not in self._script_names}
        if (self._mid_step or self._offer) and not self._recorder.evaluating:
            self._recorder.metrics.read(values, self._hold)
        elif values:
            self._recorder.log(values)

    def pause(self) -> None:
        """No step is under way: the pass has ended, or validation begins."""
        if self._offer:
            self._withdraw_offer()
        self._mid_step = self.has_loader = False
        self._new_batch = True
        if self._logged:
            self._recorder.log(self._take_logged())

    def close(self) -> None:
        # What was held is no accumulation if the script ends without ever applying it.
        is_unused = self.discarded_batches or not self._session.was_cut_short
        if self._held and is_unused and not self._recorder.script_steps:
            self._release_held()
        self.pause()

    def _note_script_names(self, names: Iterable[str]) -> None:
        if len(self._script_names) < tables.MAX_METRICS:
            self._script_names.update(names)

    def _hold(self, name: str, value: float) -> None:
        if not (self._mid_step or self._offer):
            self._recorder.log({name: value})  # it was on an accelerator, and its step has ended since
            return
        if name in self._logged and self._loss is None:  # no step came for the one before
            self._recorder.log(self._take_logged())
        self._logged[name] = value

    def _record(self, loss: Any, metrics: dict[str, Any]) -> None:
        self._mid_step = False
        if self._script_names:
            metrics = {name: value for name, value in metrics.items() if name not in self._script_names}
        self._recorder.step(loss, None, metrics)
        if self._logged:
            self._recorder.log(self._take_logged())

    def _withdraw_offer(self) -> None:
        (loss, metrics), self._offer = self._offer or (None, {}), None
        if not self._recorder.script_steps:
            self._script_passed_over = True
            self._record(loss, metrics)

    def _join(self, rate: Any) -> None:
        loss, place = self._take_loss(), len(self._round)
        self._mid_step = False
        self.log({f"loss_{place}": loss, f"lr_{place}": rate})
        if loss is not None and place > self.objectives:
            self.objectives = place
            self._recorder.outbox.post(Objectives(self._recorder.outbox.rank, place))

    def _take_loss(self) -> Any:
        loss, scale, self._loss, self._scale = self._loss, self._scale, None, None
        return loss if loss is None or scale is None else _quotient(loss, scale)

    def _take_logged(self) -> dict[str, float]:
        logged, self._logged = self._logged, {}
        return logged

    def _follow_without_update(self, loss: Any) -> None:
        for scaler in self.scalers:
            self.note_scale(scaler)
        if self._held is None:
            self.end_step()
            return
        self._held.append(loss if loss is None or self._scale is None else _quotient(loss, self._scale))
        most = _MAX_DISCARDED_BATCHES if self.has_loader else _MAX_DISCARDED_WITHOUT_LOADER
        if self.discarded_batches >= most or len(self._held) >= _MAX_ACCUMULATED or not built_optimizer():
            self._release_held()

    def _release_held(self) -> None:
        held, self._held = self._held or [None], None
        self._recorder.share_step(held[:-1])
        self.end_step(held[-1])


def built_optimizer() -> type | None:
    """The class of an optimizer that the script has built, even before the hooks were there."""
    classes = [sys.modules["torch"].optim.Optimizer]
    for found in classes:
        if getattr(vars(found).get("step"), "hooked", False):
            return found  # type: ignore[no-any-return]
        classes += type.__subclasses__(found)
    return None


def _sum(first: Any, second: Any) -> Any:
    return first + _beside(second, first)


def _quotient(loss: Any, scale: Any) -> Any:
    return None if isinstance(scale, float) and not scale else loss / _beside(scale, loss)


def _beside(value: Any, other: Any) -> Any:
    if isinstance(value, float) or isinstance(other, float):
        return value
    return value.to(other.device, non_blocking=True)
