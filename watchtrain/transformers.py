"""`Trainer(callbacks=[WatchtrainCallback()])`, for Hugging Face's Trainer."""

from typing import Any

from transformers import Trainer, TrainerCallback

from watchtrain.records import tables
from watchtrain.trainer.hooks import frameworks
from watchtrain.trainer.hooks.attachment import Attachment
from watchtrain.trainer.hooks.frameworks import guarded
from watchtrain.trainer.hooks.patches import FAILED
from watchtrain.trainer.hooks.scalars import log_scalars

# Callbacks hear only of the ends of these, and of no step's own loss.
_PHASE_METHODS = {
    "evaluate": tables.VALIDATION,
    "predict": tables.TEST,
    "_save_checkpoint": tables.CHECKPOINT,
}
# The Trainer's `loss` is a mean over many steps with NaN left out, and the rest are no curves.
_LEFT_OUT = ("loss", "train_loss", "learning_rate", "total_flos")
_SPEEDS = ("_runtime", "_per_second", "_preparation_time")


class WatchtrainCallback(TrainerCallback):  # type: ignore[misc,unused-ignore]
    """Starts a run, or joins the one that is under way."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name

    @guarded
    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if hooks := frameworks.begin_training(self.name, state.global_step, state.max_steps):
            hooks.updates.driven = True
            if hooks.trainer_losses is None:
                _hook_trainer(hooks)

    @guarded
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        hooks = frameworks.current()
        if hooks and hooks.updates.driven and hooks.trainer_losses is not None:
            # Each is its batch's share already. A subclass's own `training_step` leaves it to the hooks.
            shares, hooks.trainer_losses[:] = hooks.trainer_losses[:], []
            hooks.updates.end_step(sum(shares[1:], shares[0]) if shares else None)

    @guarded
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if logs and (hooks := frameworks.current()):
            curves = {
                name: logs[name] for name in logs if name not in _LEFT_OUT and not name.endswith(_SPEEDS)
            }
            log_scalars(hooks.updates, curves)

    @guarded
    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if hooks := frameworks.current():
            hooks.updates.driven = False


def add_to(trainer: Any) -> None:
    """For `watchtrain run`."""
    if not any(isinstance(callback, WatchtrainCallback) for callback in trainer.callback_handler.callbacks):
        trainer.add_callback(WatchtrainCallback())


def _hook_trainer(hooks: Attachment) -> None:
    shares: list[Any] = []
    hooks.trainer_losses = shares

    def keep(_: object, loss: Any) -> None:
        if loss is not FAILED and hooks.updates.driven:
            shares.append(frameworks.own_copy(loss))

    def hook(_: object) -> None:
        hooks.patches.around(Trainer, "training_step", lambda *_, **__: True, keep)
        for method, phase in _PHASE_METHODS.items():
            hooks.patches.around(
                Trainer, method, lambda *_, phase=phase, **__: hooks.enter(phase), hooks.leave
            )

    hooks.patches.on_import("transformers.trainer", "the Trainer's losses and phases", hook)
