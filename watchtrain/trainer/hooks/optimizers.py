"""Turns backward passes, optimizer steps and GradScaler calls into updates."""

import sys
import threading
import weakref
from collections.abc import Callable
from time import monotonic
from typing import Any

from watchtrain.common.user_code import users_line
from watchtrain.trainer import graphs
from watchtrain.trainer.hooks.idleness import IdlenessCheck
from watchtrain.trainer.hooks.loop import Loop
from watchtrain.trainer.hooks.models import Models, nothing
from watchtrain.trainer.hooks.patches import FAILED
from watchtrain.trainer.hooks.updates import Updates, built_optimizer
from watchtrain.trainer.session import Session

# Far enough to find the last layer's weights.
_MAX_NODES_TO_WITNESS = 200
_MAX_SEARCHES = 32
_THREAD_PATIENCE_SECONDS = 1.0


class Optimizers:
    def __init__(self, session: Session, loop: Loop, updates: Updates, models: Models) -> None:
        recorder, self._leaks = session.recorder, session.leaks
        self.idleness = IdlenessCheck(recorder, loop, updates, models)
        self._recorder, self._loop, self._updates, self._models = recorder, loop, updates, models
        self._in_backward = self._has_seen_backward = False
        self._backward_began = self._step_began = 0.0
        self._stepped_in_backward: Any = None
        self._depth = 0  # a wrapper or a subclass calls another `step` within its own
        self._in_closure = self._closure_ran = self._in_scaler = self._on_cpu = False
        # A parameter that had a gradient after the last backward pass, which shows when they are cleared.
        self._witness: Callable[[], Any] = nothing
        self._witness_had_gradient = False
        self._searches = 0

    def built(self, optimizer: Any, /, *_: Any, **__: Any) -> Any:
        return optimizer

    def finished_building(self, optimizer: Any, result: Any) -> None:
        if result is not FAILED:
            self._models.add_optimizer(optimizer, users_line())

    def before_backward(self, tensors: Any, grad_tensors: Any = None, *_: Any, **__: Any) -> Any:
        if self._in_backward:
            return None  # checkpointing, or a tensor subclass, calls it again
        losses = tensors if isinstance(tensors, (list, tuple)) else (tensors,)
        if not losses or not isinstance(losses[0], sys.modules["torch"].Tensor):
            return None
        on_cpu = losses[0].is_cpu
        if not on_cpu and graphs.is_capturing(losses[0]):
            return None
        if threading.get_ident() != self._recorder.thread and not self._claim_thread():
            return None
        self._in_backward = self._has_seen_backward = True
        if self._depth and not self._in_closure:
            self._depth = 0  # a step has raised
        witness = self._witness()
        if self._witness_had_gradient and witness is not None and witness.grad is None:
            self._updates.gradients_discarded(keep_loss=self._closure_ran)
        if self._loop.weight or self._loop.quick is None:
            self._loop.backward_began(losses[0])
        else:
            self._loop.quick.unused = 0
        self._on_cpu, self._backward_began = on_cpu, monotonic()
        return losses, grad_tensors

    def after_backward(self, given: tuple[Any, Any], result: Any) -> None:
        self._in_backward, (losses, weights) = False, given
        stepped, self._stepped_in_backward = self._stepped_in_backward, None
        loop = self._loop
        if loop.weight:
            loop.listen()
        if result is FAILED or (loop.quick is None and loop.evaluations.is_told):
            return
        if loop.weight and self._on_cpu and not loop.evaluations.current:
            loop.tally_part("backward_seconds", self._backward_began)
        witness = self._witness()
        if witness is None or not witness.requires_grad:
            witness = self._find_witness(losses[0])
        self._witness_had_gradient = witness is not None and witness.grad is not None
        # A closure is evaluated many times in a line search; the first gives the loss before the update.
        if not self._closure_ran:
            self._updates.backward_ended(_value(losses, weights))
        self._closure_ran = bool(self._depth)
        if loop.weight or self.idleness.is_alert:
            self.idleness.backward_ended(losses[0])
        if stepped is not None:
            self._update(stepped)

    def before_gradients(self, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        """`autograd.grad`. It stands in for `backward` in a loop that never calls that."""
        if self._in_backward or threading.get_ident() != self._recorder.thread:
            return None
        self._loop.gradients_taken()
        loss = outputs[0] if isinstance(outputs, (list, tuple)) and outputs else outputs
        torch = sys.modules["torch"]
        if self._has_seen_backward or type(loss) is not torch.Tensor or self._recorder.evaluating:
            return None
        if torch._C._functorch.is_functorch_wrapped_tensor(loss) or graphs.is_capturing(loss):
            return None
        # `create_graph` marks a penalty or an inner step, which is not the loss of an update.
        if not (kwargs.get("create_graph") or (len(args) > 2 and args[2] is True)):
            self._loop.trained()
            self._updates.gradients_discarded(keep_loss=False, count=False)
            if built_optimizer() or any(map(graphs.is_weight, graphs.leaves(loss.grad_fn))):
                self._updates.backward_ended(_value((loss,), (None,)))
        return None

    def before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        self._depth += 1
        if self._depth == 1:
            self._in_closure = len(args) > 1 or bool(kwargs)
            self._step_began = monotonic()

    def after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        self._depth = max(self._depth - 1, 0)
        if self._depth:
            return
        closure_ran, self._closure_ran = self._closure_ran, False
        if self._in_backward:
            self._stepped_in_backward = self._stepped_in_backward or optimizer
            return
        if self._loop.weight and self._on_cpu and not closure_ran:
            self._loop.tally_part("optimizer_seconds", self._step_began)
        if not self._in_scaler:
            self._update(optimizer)

    def scaler_built(self, scaler: Any, /, *_: Any, **__: Any) -> None:
        self._updates.scalers.add(scaler)

    def unscaling(self, scaler: Any, /, *_: Any, **__: Any) -> None:
        self._updates.note_scale(scaler)

    def before_scaler_step(self, scaler: Any, /, optimizer: Any = None, *_: Any, **__: Any) -> Any:
        """An update that overflows is a step too, whether or not the optimizer is called for it."""
        if self._in_scaler or optimizer is None:
            return None
        self._in_scaler = True
        self._updates.note_scale(scaler)
        return optimizer

    def after_scaler_step(self, optimizer: Any, result: Any) -> None:
        self._in_scaler = False
        if result is not FAILED and not self._depth:
            self._update(optimizer)

    def _claim_thread(self) -> bool:
        """One thread is followed: the first to train, or another once that has stopped."""
        if monotonic() - self._backward_began < _THREAD_PATIENCE_SECONDS:
            return False
        self._recorder.thread = threading.get_ident()
        return True

    def _find_witness(self, loss: Any) -> Any:
        self._searches += 1
        if self._searches > _MAX_SEARCHES and self._searches & (self._searches - 1):
            return None  # the graph may reach no weight, or another each time
        near = graphs.nodes(loss.grad_fn, _MAX_NODES_TO_WITNESS)
        witness = next(filter(graphs.is_weight, map(graphs.leaf_of, near)), None)
        self._witness = nothing if witness is None else weakref.ref(witness)
        return witness

    def _update(self, optimizer: Any) -> None:
        if self._has_seen_backward and threading.get_ident() != self._recorder.thread:
            return
        groups = optimizer.param_groups
        if not groups or (not self._on_cpu and any(map(graphs.is_capturing, groups[0]["params"][:1]))):
            return
        self._witness_had_gradient = False
        loop = self._loop
        if loop.weight or loop.quick is None or loop.quick.unused or self.idleness.is_alert:
            loop.trained()
            if self._recorder.evaluating:
                return
            loop.shapes.step_ended()
            self._leaks.note_update()
            self.idleness.stepped(optimizer)
        self._updates.updated(optimizer, groups[0].get("lr"))
        loop.listen()


def _value(losses: Any, weights: Any) -> Any:
    """The scalar that a backward pass differentiates: a float, a copy on its device, or None."""
    if weights is None and len(losses) == 1 and losses[0].is_cpu:
        return losses[0].item()  # torch has checked that it is one real number
    weights = weights if isinstance(weights, (list, tuple)) else (weights,) * len(losses)
    total: Any = None
    for loss, weight in zip(losses, weights, strict=False):
        if loss.numel() != 1 or loss.is_complex() or loss.is_meta:
            return None
        if loss.is_cpu:
            value = loss.item() if weight is None else loss.item() * weight.item()
        else:
            value = loss.detach().reshape(()).float() * (1 if weight is None else weight.detach().reshape(()))
        total = value if total is None else total + value
    return total
