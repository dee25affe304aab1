"""`Trainer(callbacks=[WatchtrainCallback()])`, for Hugging Face's Trainer."""

from typing import Any

from transformers import TrainerCallback

from watchtrain.records import tables
from watchtrain.trainer import frameworks
from watchtrain.trainer.frameworks import Follower, FrameworkRun, guarded, own_copy

_TRAINER = "transformers.trainer:Trainer"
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
        self.run_name = name

    @guarded
    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not _Transformers.has_begun_fit():
            _Transformers.begin_fit(self.run_name, state.global_step, state.max_steps)


class _Transformers(Follower):
    def __init__(self, run: FrameworkRun) -> None:
        super().__init__(run)
        self._epoch: Any = None  # the latest that was logged
        run.patch(f"{_TRAINER}.training_step", lambda *_, **__: True, self._after_batch)
        for method, phase in _PHASE_METHODS.items():
            run.time_as(phase, f"{_TRAINER}.{method}")

    def on_step_end(self, **_: Any) -> None:
        self.run.end_step(average=False)  # each loss is its batch's share already

    def on_log(self, logs: Any = None, **_: Any) -> None:
        names = [name for name in logs or () if name not in _LEFT_OUT and not name.endswith(_SPEEDS)]
        values = {name: logs[name] for name in names}
        # Validation repeats its step's epoch, and a name that comes again would get a row of its own.
        if "epoch" in values and values["epoch"] == self._epoch:
            del values["epoch"]
        self._epoch = values.get("epoch", self._epoch)
        self.run.log(values)

    def on_train_end(self, **_: Any) -> None:
        self.run.end_fit()

    def _after_batch(self, _: bool, loss: Any, __: type | None) -> None:
        self.run.add_loss(own_copy(loss))


def dispatch(_: str, handler: Any, event: str, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
    """The Trainer's calls of its callbacks come here first."""
    if event == "on_train_begin":
        name = frameworks.name_among(handler.callbacks, WatchtrainCallback)
        _Transformers.begin_fit(name, state.global_step, state.max_steps)
    else:
        _Transformers.hear(event, **kwargs)
