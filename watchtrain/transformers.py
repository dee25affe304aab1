"""`Trainer(callbacks=[WatchtrainCallback()])`, for Hugging Face's Trainer."""

from typing import Any

from transformers import Trainer, TrainerCallback

from watchtrain.records import tables
from watchtrain.trainer import frameworks
from watchtrain.trainer.frameworks import FrameworkRun, guarded
from watchtrain.trainer.hooks.patching import Patches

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
        if run := frameworks.run_for_fit(self.name, state.global_step):
            run.begin_fit(self.name, state.global_step, state.max_steps, ends_steps=True)
            run.patch_once(_patch_trainer)

    @guarded
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if run := frameworks.current():
            run.end_step(average=False)  # each loss is its batch's share already

    @guarded
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if logs and (run := frameworks.current()):
            run.log(
                {name: logs[name] for name in logs if name not in _LEFT_OUT and not name.endswith(_SPEEDS)}
            )

    @guarded
    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if run := frameworks.current():
            run.end_fit()


def dispatch(handler: Any, event: str, *args: Any, **kwargs: Any) -> None:
    """Under the hooks, the Trainer's calls of its callbacks come here first."""
    if event in vars(WatchtrainCallback) and not any(
        isinstance(one, WatchtrainCallback) for one in handler.callbacks
    ):
        getattr(WatchtrainCallback(), event)(*args, **kwargs)


def _patch_trainer(run: FrameworkRun, patches: Patches) -> None:
    def patch(_: object) -> None:
        patches.around(
            Trainer, "training_step", lambda *_, **__: True, lambda _, loss, __: run.add_loss(loss)
        )
        for method, phase in _PHASE_METHODS.items():
            patches.around(
                Trainer,
                method,
                lambda *_, phase=phase, **__: run.enter(phase),
                lambda entered, *_: run.leave(entered),
            )

    patches.on_import("transformers.trainer", "the Trainer's losses and phases", patch)
