"""Every patch of torch. They turn its calls on the training thread into events.

One event stands for one thing that the script did. So they keep track of which calls are under way, and leave
out those within them: a loader within a dataset, a backward pass within a checkpoint, a step within a step.

Most lie below the public function: scripts import that by name, pickle it, and TorchScript and the
compiler know it by its identity.

Two kinds come and go, and have a module each: `forward_hook` and `loss_taps`.
"""

import sys
import threading
from time import monotonic
from typing import Any

from watchtrain.common.user_code import outward
from watchtrain.trainer.events import Events
from watchtrain.trainer.hooks.patching import Patches
from watchtrain.trainer.hooks.torch_patches.forward_hook import ForwardHook, emit_forward
from watchtrain.trainer.hooks.torch_patches.loss_taps import LossTaps
from watchtrain.trainer.inspection import graphs, modules, tensors
from watchtrain.trainer.recorder import Recorder

_SAVERS = (
    ("torch.serialization", "_save"),
    ("torch.serialization", "_legacy_save"),
    ("safetensors.torch", "serialize_file"),
    ("torch.distributed.checkpoint.state_dict_saver", "_save_state_dict"),
)
# Another thread is followed once the first has made no backward pass for this long.
_THREAD_HANDOVER_SECONDS = 1.0


class TorchPatches:
    def __init__(self, events: Events, recorder: Recorder) -> None:
        self.patches = Patches(self._forget_calls)
        self._events = events
        self._recorder = recorder
        self._forward_hook = ForwardHook(events, recorder)
        self.loss_taps = LossTaps(events, recorder)
        self._in_loader = False
        self._in_backward = False
        self._backward_time: float | None = None
        self._stepped_in_backward: Any = None  # an optimizer, until that backward pass ends
        self._step_depth = 0  # a wrapper or a subclass calls another `step` within its own
        self._closure_calls: int | None = None  # None outside a `step(closure)`
        self._in_scaler = False
        self._in_compiler = False
        self._has_compiled = False

    def install(self) -> None:
        on_import = self.patches.on_import
        on_import("torch", "the waits for batches", self._patch_loaders)
        on_import("torch", "the forward passes", self._forward_hook.attach)
        on_import("torch", "the losses", self._patch_autograd)
        on_import("torch", "the optimizer's steps", self._patch_optimizers)
        on_import("torch", "the loss scale", self._patch_scaler)
        on_import("torch", "the gradient norm", self._patch_clipping)
        on_import("torch.distributed.fsdp", "the gradient norm", self._patch_sharded_clipping)
        on_import("torch", "the loading of checkpoints", self._patch_loading)
        on_import("torch._dynamo", "the compiled code", self._patch_compiler)
        for module, name in _SAVERS:

            def patch_saver(found: Any, name: str = name) -> None:
                self.patches.around(found, name, self._before_save, self._after_save)

            on_import(module, "the checkpoints", patch_saver)

    def listen_again(self) -> None:
        """From any thread, now and then, so that a model that is called between steps shows progress."""
        self._forward_hook.arm_if_alone()

    def close(self) -> None:
        self._forward_hook.detach()
        self.loss_taps.close()

    def _is_training_thread(self) -> bool:
        return threading.get_ident() == self._recorder.thread

    def _forget_calls(self) -> None:
        if self._in_loader:
            self._recorder.abandon_fetch()
        self._in_loader = False
        self._in_backward = False
        self._in_scaler = False

    # Loaders

    def _patch_loaders(self, torch: Any) -> None:
        loading = torch.utils.data.dataloader
        self.patches.around(loading._BaseDataLoaderIter, "__next__", self._before_fetch, self._after_fetch)
        self.patches.around(loading.DataLoader, "__iter__", self._before_open, self._after_open)

    def _enter_loader(self) -> bool:
        """A dataset's own loader is not the loop's, nor is one that a prefetching thread reads."""
        if self._in_loader or threading.get_ident() != self._recorder.thread:
            return False
        self._in_loader = True
        self._forward_hook.disarm()  # transforms are modules too
        return True

    def _before_open(self, loader: Any) -> bool | None:
        if not self._enter_loader():
            return None
        self._events.on_loader_opening(loader)
        return True

    def _after_open(self, _: bool, iterator: Any, error: type | None) -> None:
        self._in_loader = False
        self._events.on_loader_opened(iterator)
        self._forward_hook.arm()

    def _before_fetch(self, iterator: Any) -> Any:
        if not self._enter_loader():
            return None
        self._events.on_fetch_began(iterator)
        return iterator

    def _after_fetch(self, iterator: Any, batch: Any, error: type | None) -> None:
        self._in_loader = False
        with sys.modules["torch"]._C.DisableTorchFunction():
            self._events.on_fetch_ended(iterator, batch, error)
        self._forward_hook.arm()

    # Backward passes

    def _patch_autograd(self, torch: Any) -> None:
        self.patches.around(torch.autograd, "_engine_run_backward", self._before_engine, self._after_engine)

    def _before_engine(
        self,
        losses: Any,
        weights: Any,
        _: bool,
        create_graph: bool,
        inputs: Any,
        *__: Any,
        accumulate_grad: bool,
        **___: Any,
    ) -> Any:
        """Both `backward` and `autograd.grad` come here. Checkpointing comes again, within the first."""
        torch = sys.modules["torch"]
        if self._in_backward or not losses or not tensors.is_tensor(losses[0]) or tensors.is_tracing():
            return None
        with torch._C.DisableTorchFunction():
            loss = losses[0]
            if torch._C._functorch.is_functorch_wrapped_tensor(loss) or tensors.is_capturing(loss):
                return None
            if not self._is_training_thread() and not (accumulate_grad and self._follow_this_thread()):
                return None
            if self._step_depth and not _steps_under_way():
                self._step_depth = 0
                self._closure_calls = None
            if self._closure_calls is not None:
                self._closure_calls += 1
            # An attack asks for its input's gradient alone.
            reaches_weights = accumulate_grad and (not inputs or any(map(graphs.is_weight, inputs)))
            # A line search calls its closure many times. The first call gives the loss before the update.
            if not reaches_weights or (self._closure_calls or 0) > 1:
                self._events.on_gradients(loss, not create_graph and not reaches_weights)
                return None
            self._in_backward = True
            self._backward_time = monotonic()
            self._forward_hook.disarm()  # checkpointing runs modules again
            self._events.on_backward_began(loss)
        return losses, weights

    def _after_engine(self, given: tuple[Any, Any], _: Any, error: type | None) -> None:
        losses, weights = given
        optimizer = self._stepped_in_backward
        self._stepped_in_backward = None
        self._in_backward = False
        if error is None:
            with sys.modules["torch"]._C.DisableTorchFunction():
                self._events.on_backward_ended(losses[0], _weighted_sum(losses, weights))
            if optimizer is not None:
                self._update(optimizer)
        self._forward_hook.arm()

    def _follow_this_thread(self) -> bool:
        """One thread is followed: the first to train, or another once that has stopped."""
        if self._backward_time is not None and monotonic() - self._backward_time < _THREAD_HANDOVER_SECONDS:
            return False
        self._recorder.follow_thread(threading.get_ident())
        return True

    # Clipping

    def _patch_clipping(self, torch: Any) -> None:
        clipping = torch.nn.utils.clip_grad
        if hasattr(clipping, "_clip_grads_with_norm_"):
            self.patches.around(clipping, "_clip_grads_with_norm_", self._before_clip)
        else:  # before torch 2.6 there is no function below the public one
            self.patches.around(torch.nn.utils, "clip_grad_norm_", lambda *_, **__: True, self._after_clip)

    def _patch_sharded_clipping(self, fsdp: Any) -> None:
        model = fsdp.FullyShardedDataParallel
        self.patches.around(model, "clip_grad_norm_", lambda *_, **__: True, self._after_clip)

    def _before_clip(self, parameters: Any, max_norm: Any, total_norm: Any, *_: Any, **__: Any) -> None:
        first = parameters[0] if type(parameters) is list and parameters else None
        self._note_norm(total_norm, 0 if first is None else id(first))

    def _after_clip(self, _: bool, total_norm: Any, error: type | None) -> None:
        self._note_norm(total_norm, 0)

    def _note_norm(self, norm: Any, part: int) -> None:
        if tensors.is_tensor(norm) and self._is_training_thread() and not tensors.is_tracing():
            with sys.modules["torch"]._C.DisableTorchFunction():
                if (value := tensors.value_of(norm)) is not None:
                    self._events.on_clipped(value, part)

    # Updates

    def _patch_optimizers(self, torch: Any) -> None:
        module = sys.modules["torch.optim.optimizer"]
        self.patches.around(module.Optimizer, "__init__", _first_argument, self._after_building)
        self.patches.register(module.register_optimizer_step_pre_hook, self._before_step)
        self.patches.register(module.register_optimizer_step_post_hook, self._after_step)

    def _after_building(self, optimizer: Any, _: Any, error: type | None) -> None:
        if error is None:
            self._events.on_optimizer_built(optimizer)

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        self._step_depth = max(_steps_under_way(), 1) if self._step_depth else 1
        if self._step_depth > 1 or self._in_backward:
            return
        self._closure_calls = None
        if (len(args) > 1 or kwargs) and any(map(callable, (*args[1:], *kwargs.values()))):
            self._closure_calls = 0
        elif self._is_training_thread():
            self._events.on_update_began()

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if self._step_depth > 1:
            self._step_depth -= 1
            return
        self._step_depth = 0
        self._closure_calls = None
        if self._in_backward:
            # An optimizer for each parameter steps within the backward pass: together they make one update.
            self._stepped_in_backward = optimizer
        elif not self._in_scaler:
            self._update(optimizer)

    def _patch_scaler(self, torch: Any) -> None:
        scaler = torch.amp.GradScaler
        self.patches.around(scaler, "scale", self._before_scale)
        self.patches.around(scaler, "step", self._before_scaler_step, self._after_scaler_step)

    def _before_scale(self, scaler: Any, /, *_: Any, **__: Any) -> None:
        if self._is_training_thread():
            self._events.on_scale(scaler)

    def _before_scaler_step(self, scaler: Any, /, optimizer: Any = None, *_: Any, **__: Any) -> Any:
        """An update that overflows is a step too, whether or not the optimizer is called for it."""
        if self._in_scaler or optimizer is None:
            return None
        self._in_scaler = True
        self._before_scale(scaler)  # FSDP's scaler has a `scale` of its own
        return optimizer

    def _after_scaler_step(self, optimizer: Any, _: Any, error: type | None) -> None:
        self._in_scaler = False
        if error is None and not self._step_depth:
            self._update(optimizer)

    def _update(self, optimizer: Any) -> None:
        torch = sys.modules["torch"]
        if (self._backward_time is not None and not self._is_training_thread()) or tensors.is_tracing():
            return
        with torch._C.DisableTorchFunction():
            first = modules.first_parameter(optimizer)
            if first is not None and not tensors.is_capturing(first):
                self._events.on_update(optimizer)
        self._forward_hook.arm()

    # Checkpoints

    def _patch_loading(self, torch: Any) -> None:
        self.patches.around(torch.serialization, "_load", self._before_load, self._after_load)
        self.patches.around(torch.optim.Optimizer, "load_state_dict", _first_argument, self._after_restoring)

    def _before_load(self, *_: Any, **__: Any) -> bool | None:
        return True if self._is_training_thread() and not self._in_loader else None

    def _after_load(self, _: bool, loaded: Any, error: type | None) -> None:
        if error is None:
            self._events.on_load(loaded)

    def _after_restoring(self, optimizer: Any, _: Any, error: type | None) -> None:
        if error is None and self._is_training_thread():
            with sys.modules["torch"]._C.DisableTorchFunction():
                self._events.on_optimizer_restored(optimizer)

    def _before_save(self, saved: Any = None, *_: Any, **__: Any) -> bool | None:
        torch = sys.modules["torch"]
        # Pickling a tensor, as for a broadcast, saves its storage.
        is_storage = issubclass(type(saved), (torch.TypedStorage, torch.UntypedStorage))
        if is_storage or self._in_loader or not self._is_training_thread():
            return None
        self._events.on_save_began()
        return True

    def _after_save(self, *_: Any) -> None:
        self._events.on_save_ended()

    # The compiler

    def _patch_compiler(self, dynamo: Any) -> None:
        def make_way(*_: Any, **__: Any) -> None:
            self._make_way_for_compiler(dynamo)

        # `torch.compile` makes the first, and all tracing the second. From torch 2.9, strict export asks
        # the third what to trace, which depends on whether there are hooks.
        self.patches.around(dynamo.eval_frame.OptimizeContext, "__init__", make_way)
        self.patches.around(dynamo.symbolic_convert.InstructionTranslator, "__init__", make_way)
        if hasattr(dynamo.convert_frame, "get_traced_fn"):
            self.patches.around(dynamo.convert_frame, "get_traced_fn", make_way)
        if any(dynamo.eval_frame.cached_backends.values()):
            make_way()

    def _make_way_for_compiler(self, dynamo: Any) -> None:
        """The compiler would trace a global forward hook, and guard on it."""
        self.loss_taps.make_way_for_compiler()
        if self._has_compiled:
            return
        self._has_compiled = True
        self._forward_hook.detach()
        self.patches.hide_from_compiler(dynamo)
        self.patches.around(dynamo.convert_frame, "_compile", self._before_compile, self._after_compile)
        compiled = dynamo.eval_frame.OptimizedModule
        self.patches.around(compiled, "__call__", self._before_compiled_call, self._after_compiled_call)
        self._events.on_forwards_hidden()

    def _before_compile(self, *_: Any, **__: Any) -> float | None:
        if self._in_compiler or not self._is_training_thread():
            return None
        self._in_compiler = True
        return monotonic()

    def _after_compile(self, began: float, *_: Any) -> None:
        self._in_compiler = False
        self.loss_taps.come_back()
        self._events.on_compiled(monotonic() - began)

    def _before_compiled_call(self, module: Any, /, *args: Any, **_: Any) -> Any:
        if not self._is_training_thread() or self._in_loader or self._in_backward:
            return None
        emit_forward(self._events, module, args)
        return (module, args) if self.loss_taps.hears_modules else None

    def _after_compiled_call(self, call: tuple[Any, Any], output: Any, error: type | None) -> None:
        self.loss_taps.module_returned(*call, output)


def _steps_under_way() -> int:
    """By the stack, since torch calls no hook after a step that raises."""
    codes = (frame.f_code for frame in outward(sys._getframe(1)))
    return sum(
        "wrapper" in code.co_name and code.co_filename.endswith("optim/optimizer.py") for code in codes
    )


def _first_argument(first: Any, /, *_: Any, **__: Any) -> Any:
    return first


def _weighted_sum(losses: Any, weights: Any) -> Any:
    """The number that a backward pass differentiates. torch has filled in ones for missing weights."""
    if len(losses) == 1:
        number = tensors.quick_number(losses[0])
        if number is not None and (factor := tensors.quick_number(weights[0])) is not None:
            return number * factor
    total = None
    for loss, weight in zip(losses, weights, strict=False):
        if not (tensors.is_tensor(loss) and tensors.is_tensor(weight)):
            return None
        value = tensors.weighted_copy(loss, weight)
        if value is None:
            return None
        total = value if total is None else tensors.add(total, value)
    return total
