"""Finds out why backward passes leave the model as it is.

A suspicion comes from cheap signs. Before it is reported, the weights are compared across some
steps, since a script may update them in a way that the hooks do not see.
"""

import math
import sys
import weakref
from collections.abc import Callable
from typing import Any

from watchtrain.common.user_code import users_line
from watchtrain.records.observations import IdleCause, IdleOptimizer, OptimizerBuilt
from watchtrain.records.stacks import Frame
from watchtrain.trainer import graphs
from watchtrain.trainer.hooks.loop import Loop
from watchtrain.trainer.hooks.models import Models, nothing, parameters_of
from watchtrain.trainer.hooks.updates import Updates, built_optimizer
from watchtrain.trainer.recorder import Recorder

_MIN_STEPS = 20
# Scoring weights for pruning takes backward passes without updates too, but not so many.
_MIN_STEPS_WITHOUT_UPDATE = 300
_MIN_DISCARDED_BATCHES = 8
_MIN_WASTEFUL_UPDATES = 3
_ZERO_RATE = 1e-12
_MIN_ZERO_RATE_STEPS = 100
_MIN_ZERO_RATE_STEPS_WITHOUT_EPOCHS = 1000
_MAX_COMPARED_WEIGHTS = 16
_MAX_COMPARED_VALUES = 4096
_MAX_NAMES = 4


class _Weights:
    """Checksums of some parameters, read without a sync."""

    def __init__(self, recorder: Recorder, parameters: list[Any]) -> None:
        self._recorder = recorder
        plain = (sys.modules["torch"].nn.Parameter, sys.modules["torch"].Tensor)
        chosen = [p for p in parameters if type(p) in plain and p.is_floating_point() and p.is_contiguous()]
        spread = chosen[:: len(chosen) // _MAX_COMPARED_WEIGHTS + 1]
        self._parameters = [weakref.ref(parameter) for parameter in spread]
        self._first, self._latest = self._read(), list[float]()

    def look_again(self) -> None:
        if all(held() is not None for held in self._parameters):
            self._latest = self._read()

    @property
    def unchanged(self) -> bool:
        """False too while the values are on their way from a device."""
        return len(self._first) == len(self._parameters) > 0 and sorted(self._first) == sorted(self._latest)

    def _read(self) -> list[float]:
        sums: list[float] = []
        for held in self._parameters:
            if (parameter := held()) is not None:
                values = parameter.detach().view(-1)[:_MAX_COMPARED_VALUES].float()
                self._recorder.metrics.read({"loss": values.abs().sum()}, lambda _, total: sums.append(total))
        return sums


class IdlenessCheck:
    def __init__(self, recorder: Recorder, loop: Loop, updates: Updates, models: Models) -> None:
        self._recorder, self._loop, self._updates, self._models = recorder, loop, updates, models
        self.is_alert = True  # it must hear of every backward pass and update, also where they come quickly
        self._posted: IdleOptimizer | None = None
        self._suspected: IdleOptimizer | None = None  # until the weights have been compared
        self._weights: _Weights | None = None
        self._backwards, self._next_audit = 0, _MIN_STEPS // 2
        self._starved_steps = self._wasteful_updates = self._zero_rate_steps = self._zero_rate_epoch = 0
        self._rates_seen, self._rate_changes, self._rate = 0, 0, math.nan
        self._fed: Callable[[], Any] = nothing  # a parameter that had a gradient at the last update
        self._stepping: Callable[[], Any] = nothing
        self._step_line: Frame | None = None

    def backward_ended(self, loss: Any) -> None:
        self._backwards += 1 if self.is_alert else self._loop.weight
        if self._suspected and self._weights and self._weights.unchanged and self._has_waited():
            self._post(self._suspected)
        if self._backwards >= self._next_audit:
            self._next_audit = self._backwards + max(_MIN_STEPS // 2, self._backwards // 2)
            self._audit(loss)

    def stepped(self, optimizer: Any) -> None:
        if self._stepping() is not optimizer:
            self._stepping = weakref.ref(optimizer)
            if not self._models.knows(optimizer):  # it was built before the hooks were there
                self._models.add_optimizer(optimizer, None)
            if not self._updates.has_updated:
                outbox, where = self._recorder.outbox, self._models.built_at(optimizer) or users_line()
                outbox.post(OptimizerBuilt(outbox.rank, type(optimizer).__name__, where))
        fed = self._fed()
        if fed is None or fed.grad is None:
            fed = next((found for found in parameters_of(optimizer) if found.grad is not None), None)
            self._fed = nothing if fed is None else weakref.ref(fed)
        self._starved_steps = 0 if fed is not None else self._starved_steps + 1
        if self._starved_steps == _MIN_STEPS // 2:
            self._step_line, self._next_audit = users_line(), self._backwards + 1
        # Within a pass, an inner loop of meta-learning may have used those gradients by hand.
        is_after_pass = self._loop.source and not self._updates.has_loader
        wasteful = is_after_pass and self._updates.discarded_batches >= _MIN_DISCARDED_BATCHES
        self._wasteful_updates = self._wasteful_updates + 1 if wasteful else 0
        if self._wasteful_updates == _MIN_WASTEFUL_UPDATES:
            self._post(self._fact("rarely steps", optimizer, users_line()))
        self._check_rate(optimizer)
        if self._posted or self._suspected:
            self._review()
        self.is_alert = bool(self._starved_steps or self._wasteful_updates or self._zero_rate_steps)

    def close(self) -> None:
        if self._suspected and self._weights and self._recorder.number >= _MIN_STEPS:
            self._weights.look_again()
            if self._weights.unchanged:
                self._post(self._suspected)

    def _has_waited(self) -> bool:
        if self._updates.has_updated:
            return self._starved_steps >= _MIN_STEPS
        return self._recorder.number >= _MIN_STEPS_WITHOUT_UPDATE or (
            self._recorder.epochs >= 2 and self._recorder.number >= _MIN_STEPS
        )

    def _review(self) -> None:
        """An update has been made: drop what it disproves."""
        still = {
            "never steps": False,
            "rarely steps": self._wasteful_updates > 0,
            "zero rate": self._zero_rate_steps > 0,
            "some other parameters": True,
        }
        if self._suspected and not still.get(self._suspected.cause, self._starved_steps > 0):
            self._suspected = self._weights = None
        if self._posted and not still.get(self._posted.cause, self._starved_steps > 0):
            self._clear()

    def _audit(self, loss: Any) -> None:
        if self._suspected and self._weights:
            self._weights.look_again()
            return
        optimizer = self._stepping()
        never_steps = not self._updates.has_updated
        if not never_steps and optimizer is None:
            return
        weights = list(filter(graphs.is_weight, graphs.leaves(loss.grad_fn)))
        if never_steps:
            self._weights = _Weights(self._recorder, weights)
            if kind := built_optimizer():
                name = next((type(known).__name__ for known in self._models.optimizers), kind.__name__)
                self._suspected = IdleOptimizer(
                    self._recorder.outbox.rank, "never steps", name, 1, users_line()
                )
        elif self._starved_steps >= _MIN_STEPS // 2:
            self._explain_starving(optimizer, weights)
        else:
            self._look_for_orphans(optimizer, weights)

    def _explain_starving(self, optimizer: Any, weights: list[Any]) -> None:
        """None of the optimizer's parameters has had a gradient when it stepped."""
        held = list(parameters_of(optimizer))
        if any(parameter.grad is not None for parameter in held):
            self._suspected = self._fact("cleared", optimizer, self._step_line)
        elif weights:
            where = self._models.built_at(optimizer) or self._step_line
            self._suspected = self._fact("other parameters", optimizer, where, weights)
        else:
            self._suspected = self._fact("detached", optimizer, users_line())
        self._suspected = self._suspected._replace(step=self._recorder.number + 1 - self._starved_steps)
        self._weights = _Weights(self._recorder, weights or held)
        self._next_audit = self._backwards + _MIN_STEPS // 2

    def _look_for_orphans(self, optimizer: Any, weights: list[Any]) -> None:
        """Weights that get gradients and are in no optimizer may be meant to stay as they are.

        They are not if an optimizer holds the layer that they replaced, or two hold the same weights.
        """
        optimized, model = self._models.optimized(), self._loop.model()
        orphans = [weight for weight in weights if id(weight) not in optimized and weight.grad is not None]
        in_model = (
            {id(parameter) for parameter in model.parameters()} if orphans and model is not None else set()
        )
        strays = {
            parameter.shape[1:]
            for parameter in parameters_of(optimizer)
            if orphans
            and parameter.requires_grad
            and parameter.grad is None
            and id(parameter) not in in_model
            if not optimizer.state.get(parameter) and parameter.dim() > 1
        }
        replacing = [weight for weight in orphans if id(weight) in in_model and weight.shape[1:] in strays]
        held = (
            [frozenset(map(id, parameters_of(known))) for known in self._models.optimizers] if orphans else []
        )
        if replacing and not in_model.isdisjoint(optimized):
            self._post(
                self._fact("some other parameters", optimizer, self._models.built_at(optimizer), replacing)
            )
        elif self._updates.objectives > 1 and len(held) > 1 and len(set(held)) == 1:
            latest = self._models.optimizers[-1]
            self._post(self._fact("some other parameters", latest, self._models.built_at(latest), orphans))
        elif self._posted and self._posted.cause == "some other parameters" and not self._updates.objectives:
            self._clear()

    def _check_rate(self, optimizer: Any) -> None:
        rate = optimizer.param_groups[0].get("lr")
        if isinstance(rate, (int, float)):
            self._rate_changes, self._rate = self._rate_changes + (rate != self._rate), rate
        if not _is_zero(rate):
            self._rates_seen += 1
            self._zero_rate_steps = 0
            return
        if not all(_is_zero(group.get("lr")) for group in optimizer.param_groups):
            self._zero_rate_steps = 0
            return
        self._zero_rate_steps += 1
        if self._zero_rate_steps == 1:
            self._zero_rate_epoch = self._recorder.epochs
        if not self._posted and self._is_zero_for_good():
            fact = self._fact("zero rate", optimizer, self._models.built_at(optimizer) or users_line())
            self._post(fact._replace(step=self._recorder.number + 2 - self._zero_rate_steps))

    def _is_zero_for_good(self) -> bool:
        """A schedule that moves once an epoch may rest at zero for its first or last."""
        steps, made, source = self._zero_rate_steps, self._recorder.number, self._loop.source
        if steps < max(_MIN_ZERO_RATE_STEPS, made // 10):
            return False
        if self._rate_changes > max(self._rates_seen // 2, 3):
            return True  # the schedule moved with every step until it ran out
        if source and (source.batches or self._recorder.epochs):
            return self._recorder.epochs - self._zero_rate_epoch >= 2 and steps >= (source.batches or 0) // 4
        return steps >= max(_MIN_ZERO_RATE_STEPS_WITHOUT_EPOCHS, made // 2)

    def _fact(
        self, cause: IdleCause, optimizer: Any, where: Frame | None, orphans: Any = ()
    ) -> IdleOptimizer:
        model, ids = self._loop.model(), set(map(id, orphans))
        named = model.named_parameters() if ids and model is not None else ()
        names = tuple(name for name, parameter in named if id(parameter) in ids)[:_MAX_NAMES]
        rank, step = self._recorder.outbox.rank, self._recorder.number + 1
        return IdleOptimizer(rank, cause, type(optimizer).__name__, step, where, names)

    def _post(self, fact: IdleOptimizer) -> None:
        if self._posted is None:
            self._posted = fact
            self._recorder.outbox.post(fact)

    def _clear(self) -> None:
        if self._posted:
            self._recorder.outbox.post(self._posted._replace(active=False))
        self._posted = None


def _is_zero(rate: Any) -> bool:
    return isinstance(rate, (int, float)) and rate <= _ZERO_RATE
