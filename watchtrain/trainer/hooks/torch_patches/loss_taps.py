"""Lets a listener see the numbers that a loss is made of, during validation and a few training steps.

Under `no_grad` there is no graph and no backward pass to read a loss from. So while the taps are open:

    functions   the native functions below `F.cross_entropy` and its kin report their results
    modules     a global forward hook reports the single numbers in any module's output
    reductions  `mean` and `sum` report theirs, where the training loss is written by hand

A torch function mode would see all of these at once. But attention layers leave their fast path under one,
and then give other results.
"""

import sys
import threading
from collections.abc import Callable, Collection
from typing import Any

from watchtrain.common.user_code import is_watchtrain
from watchtrain.trainer.events import Events, LossTerm
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.hooks.torch_patches.forward_hook import HOOK_KEY
from watchtrain.trainer.hooks.torch_patches.stand_ins import CallStandIn, StandIn, stand_in
from watchtrain.trainer.inspection import bytecode, modules, tensors
from watchtrain.trainer.recorder import Recorder

# By their names in `torch._C._nn` and in `torch`: the loss, and the place of its argument `reduction`.
_PRIVATE_FUNCTIONS = {
    "cross_entropy_loss": ("cross-entropy", 3),
    "nll_loss_nd": ("cross-entropy", 3),
    "binary_cross_entropy": ("binary cross-entropy", 3),
    "mse_loss": ("squared error", 2),
    "l1_loss": ("absolute error", 2),
    "smooth_l1_loss": ("smooth L1", 2),
    "huber_loss": ("Huber", 2),
    "soft_margin_loss": ("soft margin", 2),
    "multilabel_margin_loss": ("multilabel margin", 2),
    "multi_margin_loss": ("multi margin", 5),
}
_PUBLIC_FUNCTIONS = {
    "binary_cross_entropy_with_logits": ("binary cross-entropy", 4),
    "kl_div": ("KL divergence", 2),
    "ctc_loss": ("CTC", 5),
    "poisson_nll_loss": ("Poisson", 5),
    "margin_ranking_loss": ("margin ranking", 4),
    "hinge_embedding_loss": ("hinge embedding", 3),
    "cosine_embedding_loss": ("cosine embedding", 4),
    "triplet_margin_loss": ("triplet margin", 7),
}
_REDUCTIONS = ("none", "mean", "sum")  # by torch's numbers for them
_IGNORE_INDEX_PLACE = 4
# These have one value for each row of their first argument, not for each element.
_BY_ROW = ("multilabel margin", "multi margin", "cosine embedding", "triplet margin")


class LossTaps:
    def __init__(self, events: Events, recorder: Recorder) -> None:
        self.hears_modules = False
        self._events = events
        self._recorder = recorder
        self._wishes: tuple[bool, bool, Collection[str] | None] | None = None  # as `open` was given them
        self._standing: list[StandIn] = []
        self._has_compiled = False

    def open(self, *, modules: bool, reductions: bool, names: Collection[str] | None = None) -> None:
        """Loss functions always report. Of the other two kinds, only those with these `names`, if given."""
        if self._wishes != (modules, reductions, names):
            self.close()
            self._wishes = modules, reductions, names
            self.come_back()

    def close(self) -> None:
        self._wishes = None
        self.hears_modules = False
        self._step_out()

    def make_way_for_compiler(self) -> None:
        """From now on, only what compiled code neither calls nor checks may be tapped."""
        self._has_compiled = True
        self._step_out()

    def come_back(self) -> None:
        if self._wishes is None or self._standing or "torch" not in sys.modules:
            return
        torch = sys.modules["torch"]
        self.hears_modules, hears_reductions, _ = self._wishes
        for name in _PRIVATE_FUNCTIONS:
            self._step_in(torch._C._nn, name, self._function_returned)
        for name in _PUBLIC_FUNCTIONS:
            self._step_in(torch, name, self._function_returned)
        if self._has_compiled:
            return
        if self.hears_modules:
            torch.nn.modules.module._global_forward_hooks[HOOK_KEY] = self.module_returned
        for name in ("mean", "sum") if hears_reductions else ():
            self._step_in(torch, name, self._reduction_returned, CallStandIn)
            self._step_in(torch.Tensor, name, self._reduction_returned)

    def module_returned(self, module: Any, args: Any, output: Any) -> None:
        try:
            with tensors.without_overrides():
                numbers = [found for found in tensors.tensors_in(output) if _is_number(found)]
                for place, number in enumerate(numbers if numbers and self._is_heard() else ()):
                    name = f"{modules.name_of(module)} {place}"
                    if self._is_wanted(name):
                        rows = tensors.rows_of(tensors.shapes_of(tensors.tensors_in(args)))
                        self._events.on_loss_term(LossTerm("module", name, number, rows))
        except Exception as fault:
            self.close()
            warn_of_fault(fault, "the validation loss")

    def _function_returned(self, function: str, args: tuple[Any, ...], result: Any) -> None:
        name, place = _PRIVATE_FUNCTIONS.get(function) or _PUBLIC_FUNCTIONS[function]
        if len(args) > place and self._is_heard() and _is_readable(result):
            reduction = _REDUCTIONS[args[place]]
            count = _count_of(name, args, reduction)
            self._events.on_loss_term(LossTerm("function", name, result, count, reduction))

    def _reduction_returned(self, reduction: str, args: tuple[Any, ...], result: Any) -> None:
        if not (args and _is_number(result) and self._is_heard()):
            return
        caller = sys._getframe(2)
        if not is_watchtrain(caller.f_code.co_filename) and (operations := bytecode.last_operations(caller)):
            name = f"{reduction} after {operations}"
            if self._is_wanted(name):
                self._events.on_loss_term(LossTerm("reduction", name, result, args[0].numel(), reduction))

    def _is_heard(self) -> bool:
        if threading.get_ident() != self._recorder.thread or self._recorder.fetching:
            return False
        return not (tensors.is_tracing() or sys.modules["torch"]._C._get_tracing_state())

    def _is_wanted(self, name: str) -> bool:
        return self._wishes is not None and (self._wishes[2] is None or name in self._wishes[2])

    def _step_in(
        self, owner: Any, name: str, report: Callable[..., None], kind: type[StandIn] = StandIn
    ) -> None:
        self._standing.append(stand_in(owner, name, kind))
        self._standing[-1].step_in(report)

    def _step_out(self) -> None:
        if self._standing:
            sys.modules["torch"].nn.modules.module._global_forward_hooks.pop(HOOK_KEY, None)
        while self._standing:
            self._standing.pop().step_out()


def _is_number(tensor: Any) -> bool:
    return not tensor.dim() and _is_readable(tensor)


def _is_readable(tensor: Any) -> bool:
    if not tensor.is_floating_point() or tensor.is_nested or tensors.plain(tensor) is None:
        return False
    is_transformed = sys.modules["torch"]._C._functorch.is_functorch_wrapped_tensor(tensor)
    return not (is_transformed or tensors.is_capturing(tensor))


def _count_of(name: str, args: tuple[Any, ...], reduction: str) -> Any:
    """What the mean reduction would divide the sum by."""
    scores, target = args[:2]
    if name == "CTC":
        return scores.size(1) if scores.dim() > 2 else 1
    if name in _BY_ROW:
        return scores.size(0) if scores.dim() > 1 else 1
    if name != "cross-entropy":
        return scores.numel()
    if target.is_floating_point():  # a probability for each class
        return scores.numel() // max(scores.size(min(scores.dim() - 1, 1)), 1)
    if reduction == "mean":
        return target.numel()  # here it only weighs the batch, which is not worth a kernel
    with tensors.unobserved():
        return tensors.weighted_copy((target != args[_IGNORE_INDEX_PLACE]).sum())
