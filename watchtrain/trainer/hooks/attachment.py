"""Puts every hook in place for one run, and takes them out when it ends."""

import sys
import threading
from typing import Any

from watchtrain.records import tables
from watchtrain.records.observations import Hooked
from watchtrain.trainer.hooks import scalars, standby
from watchtrain.trainer.hooks.loop import Loop
from watchtrain.trainer.hooks.models import Models
from watchtrain.trainer.hooks.optimizers import Optimizers
from watchtrain.trainer.hooks.patches import Patches
from watchtrain.trainer.hooks.updates import Updates
from watchtrain.trainer.phases import Phase
from watchtrain.trainer.session import Session

# Each lies below the public function, which the script may have imported by name, or may pickle.
_SAVERS = (
    ("torch.serialization", "_save"),
    ("torch.serialization", "_legacy_save"),
    ("safetensors.torch", "serialize_file"),
    ("torch.distributed.checkpoint.state_dict_saver", "_save_state_dict"),
)


class Attachment:
    def __init__(self, session: Session) -> None:
        self.session, self._recorder = session, session.recorder
        self.patches = patches = Patches()
        self.updates, models = Updates(session), Models()
        self.loop = Loop(self._recorder, self.updates, models)
        self._optimizers = Optimizers(session, self.loop, self.updates, models)
        self._compiled = False
        # What the frameworks' callbacks keep for the run, since they may be copied or replaced.
        self.has_fitted = False
        self.planned_steps: int | None = None
        self.trainer_losses: list[Any] | None = None
        session.leaks.models.append(lambda: self.loop.model())
        session.validation_graphs.done = True  # the hooks can tell whether a graph is used
        session.on_end += [patches.undo, self._close]

        patches.on_import("torch", "loaders", self._hook_loaders)
        patches.on_import("torch", "forward passes", self.loop.forwards.attach)
        patches.on_import("torch", "losses", self._hook_backward)
        patches.on_import("torch", "autograd.grad", self._hook_gradients)
        patches.on_import("torch", "optimizer steps", self._hook_optimizers)
        patches.on_import("torch", "loss scaling", self._hook_scaler)
        patches.on_import("torch._dynamo", "torch.compile", self._hook_compiler)
        for module, name in _SAVERS:
            patches.on_import(module, "checkpoints", lambda found, name=name: self._hook_saver(found, name))  # type: ignore[misc]
        scalars.hook_loggers(patches, self.updates)
        standby.add_framework_callbacks(patches)
        session.outbox.post(Hooked(session.outbox.rank))

    def script_steps(self, loss: Any, metrics: dict[str, Any]) -> Any:
        """The script calls `step`. Returns its loss, or else the one that the hooks have found."""
        if not self._recorder.active or not self.loop.script_steps():
            return loss
        self._recorder.script_steps = True
        return self.updates.script_steps(loss, metrics)

    def enter(self, name: str) -> Phase | None:
        """Enter a phase that a library's function stands for, unless it is under way already."""
        recorder = self._recorder
        if recorder.fetching or threading.get_ident() != recorder.thread:
            return None
        if recorder.phase == name and not self.loop.evaluations.is_guessed:
            return None
        self.updates.work_began()
        self.loop.script_enters(phase := Phase(name))
        return recorder.enter(phase)

    def leave(self, phase: Phase, _: Any = None) -> None:
        self._recorder.leave(phase)

    def _close(self) -> None:
        self.loop.close()
        if self._recorder.active:
            self.updates.close()
            self._optimizers.idleness.close()

    def _hook_loaders(self, torch: Any) -> None:
        loading = torch.utils.data.dataloader
        self.patches.instead(loading._BaseDataLoaderIter, "__next__", self.loop.fetch)
        self.patches.instead(loading.DataLoader, "__iter__", self.loop.open)

    def _hook_backward(self, torch: Any) -> None:
        hooks = self._optimizers
        self.patches.around(torch.autograd, "backward", hooks.before_backward, hooks.after_backward)

    def _hook_gradients(self, torch: Any) -> None:
        # Below `grad`: scripts import that by name, and the compiler knows it by identity.
        self.patches.around(torch.autograd, "_engine_run_backward", self._optimizers.before_gradients)

    def _hook_optimizers(self, torch: Any) -> None:
        hooks, module = self._optimizers, sys.modules["torch.optim.optimizer"]
        self.patches.around(module.Optimizer, "__init__", hooks.built, hooks.finished_building)
        self.patches.register(module.register_optimizer_step_pre_hook, hooks.before_step)
        self.patches.register(module.register_optimizer_step_post_hook, hooks.after_step)

    def _hook_scaler(self, torch: Any) -> None:
        hooks, scaler = self._optimizers, torch.amp.GradScaler
        self.patches.around(scaler, "__init__", hooks.scaler_built)
        self.patches.around(scaler, "unscale_", hooks.unscaling)
        self.patches.around(scaler, "step", hooks.before_scaler_step, hooks.after_scaler_step)

    def _hook_saver(self, module: Any, name: str) -> None:
        self.patches.around(module, name, self._saving, self.leave)

    def _saving(self, saved: Any = None, *_: Any, **__: Any) -> Phase | None:
        # Pickling a tensor, as for a broadcast, saves its storage.
        return None if sys.modules["torch"].is_storage(saved) else self.enter(tables.CHECKPOINT)

    def _hook_compiler(self, dynamo: Any) -> None:
        frames = dynamo.eval_frame
        self.patches.around(frames.OptimizeContext, "__init__", lambda *_, **__: self._make_way(dynamo))
        if any(frames.cached_backends.values()):
            self._make_way(dynamo)

    def _make_way(self, dynamo: Any) -> None:
        """The script compiles something. The compiler would trace a global forward hook, and guard on it."""
        if not self._compiled:
            self._compiled = True
            self.loop.forwards.detach()
            self.patches.hide_from_compiler(dynamo)
            shapes = self.loop.shapes
            self.patches.around(dynamo.convert_frame, "_compile", shapes.compiling, shapes.compiled)
            self.patches.around(dynamo.eval_frame.OptimizedModule, "__call__", self._compiled_module_called)

    def _compiled_module_called(self, module: Any, /, *args: Any, **_: Any) -> None:
        if threading.get_ident() == self._recorder.thread:
            self.loop.module_called(module, args)
