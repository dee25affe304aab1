"""Follows the gradients from the backward pass to the optimizer, and the weights that they should change."""

from typing import Any

from watchtrain.common.user_code import users_line
from watchtrain.records.observations import OptimizerBuilt, OptimizerUse
from watchtrain.trainer.events import Listener
from watchtrain.trainer.inspection import graphs, modules, objects, tensors
from watchtrain.trainer.models import Models
from watchtrain.trainer.recorder import Recorder

# Looks come after this many backward passes at first, and then each time half as many again have gone by.
_FIRST_LOOK = 10
_MAX_COMPARED_WEIGHTS = 16
_MAX_NAMES = 4
_MAX_LISTED_UPDATES = 8


class OptimizerProbe(Listener):
    subject = "the checks of the optimizer"

    def __init__(self, recorder: Recorder, models: Models) -> None:
        self._recorder = recorder
        self._models = models
        self._use = OptimizerUse(recorder.outbox.rank, "")
        self._stepping = 0  # the id of the optimizer that made the latest update
        self._starved_updates = 0
        self._in_training = False
        self._backwards = 0
        self._next_look = _FIRST_LOOK
        # The checksums to compare with, and after how many backward passes they were taken.
        self._baseline: tuple[list[float], int] = [], 0

    def on_training_backward(self, loss: Any) -> None:
        self._in_training = True

    def on_backward_ended(self, loss: Any, value: Any) -> None:
        if not self._in_training:
            return
        self._in_training = False
        self._backwards += 1
        if self._backwards >= self._next_look:
            is_newly_starved = 0 < self._starved_updates < 4 * _FIRST_LOOK
            self._next_look += _FIRST_LOOK if is_newly_starved else max(_FIRST_LOOK, self._backwards // 2)
            self._look(list(graphs.weights_in(loss.grad_fn)))

    def on_training_update(self, optimizer: Any, discarded_batches: int) -> None:
        use = self._use
        self._stepping = id(optimizer)
        if not use.has_updated:
            name = objects.class_name(type(optimizer))
            where = self._models.built_at(optimizer) or users_line()
            self._recorder.outbox.post(OptimizerBuilt(use.rank, name, where))
            self._post(optimizer=name, has_updated=True, unchanged_backwards=0)
        if modules.has_gradient(optimizer):
            self._starved_updates = 0
            if use.starved_updates:
                self._post(starved_updates=0, unchanged_backwards=0)
        else:
            self._starved_updates += 1
            if self._starved_updates == _FIRST_LOOK:
                self._next_look = self._backwards + 1
                self._baseline = [], 0
                self._post(update_at=users_line())
        if discarded_batches:
            listed = (*use.discarded_batches[1 - _MAX_LISTED_UPDATES :], discarded_batches)
            self._post(discarded_batches=listed, update_at=users_line())
        elif use.discarded_batches:
            self._post(discarded_batches=())

    def _look(self, weights: list[Any]) -> None:
        """`weights` are those in the loss's graph."""
        optimizer = next((known for known in self._models.optimizers if id(known) == self._stepping), None)
        if not self._use.has_updated:
            if name := self._models.optimizer_name():
                self._post(optimizer=name, backward_at=users_line())
                self._compare(weights)
        elif optimizer is not None and self._starved_updates >= _FIRST_LOOK:
            self._post(
                optimizer=objects.class_name(type(optimizer)),
                starved_updates=self._starved_updates,
                reaches_weights=bool(weights),
                gets_gradients=modules.has_gradient(optimizer),
                built_at=self._models.built_at(optimizer),
                backward_at=users_line(),
            )
            self._compare(weights or list(modules.parameters_of(optimizer)))
        elif optimizer is not None:
            self._look_for_left_out(optimizer, weights)

    def _compare(self, weights: list[Any]) -> None:
        """A script may update its weights in a way that the hooks do not see, so only checksums tell."""
        spread = weights[:: len(weights) // _MAX_COMPARED_WEIGHTS + 1]
        checksums = [value for value in map(tensors.checksum, spread) if value is not None]
        backwards = self._backwards
        count = len(checksums)
        arrived: list[float] = []

        def deliver(checksum: float) -> None:
            arrived.append(checksum)
            if len(arrived) == count:
                if sorted(arrived) != self._baseline[0]:
                    self._baseline = sorted(arrived), backwards
                self._post(unchanged_backwards=backwards - self._baseline[1])

        for checksum in checksums:
            self._recorder.read(checksum, deliver)

    def _look_for_left_out(self, optimizer: Any, weights: list[Any]) -> None:
        optimized = self._models.optimized()
        left_out = [weight for weight in weights if id(weight) not in optimized and weight.grad is not None]
        if not left_out:
            # With several losses, the next look may be at the one that has them.
            if self._use.left_out and not self._use.has_twin:
                self._post(left_out=(), holds_replaced_layer=False)
            return
        model = self._models.latest()
        names = {} if model is None else {id(found): name for name, found in modules.named_parameters(model)}
        unused_shapes = _unused_shapes(optimizer, names) if not optimized.isdisjoint(names) else set()
        replacing = [
            weight for weight in left_out if id(weight) in names and weight.shape[1:] in unused_shapes
        ]
        optimizers = self._models.optimizers
        holdings = {frozenset(map(id, modules.parameters_of(known))) for known in optimizers}
        has_twin = len(optimizers) > 1 and len(holdings) == 1
        suspect = optimizers[-1] if has_twin and not replacing else optimizer
        self._post(
            optimizer=objects.class_name(type(suspect)),
            left_out=tuple(names.get(id(weight), "") for weight in (replacing or left_out)[:_MAX_NAMES]),
            holds_replaced_layer=bool(replacing),
            has_twin=has_twin,
            built_at=self._models.built_at(suspect),
        )

    def _post(self, **changes: Any) -> None:
        use = self._use._replace(**changes)
        if use != self._use:
            self._use = use._replace(step=self._recorder.number + 1)
            self._recorder.outbox.post(self._use)


def _unused_shapes(optimizer: Any, in_model: dict[int, str]) -> set[Any]:
    """Of the weights that it holds, has never updated, and the model no longer has; without their outputs."""
    updated = {
        id(parameter) for parameter, state in modules.fields(optimizer).get("state", {}).items() if state
    }
    return {
        parameter.shape[1:]
        for parameter in modules.parameters_of(optimizer)
        if id(parameter) not in in_model and id(parameter) not in updated
        if parameter.requires_grad and parameter.grad is None and parameter.dim() > 1
    }
