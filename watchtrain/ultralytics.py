"""`model.add_callback("on_train_start", WatchtrainCallback())`, for Ultralytics."""

from collections.abc import Mapping
from typing import Any

from watchtrain.records import tables
from watchtrain.trainer import frameworks
from watchtrain.trainer.frameworks import Follower, FrameworkRun, guarded, own_copy, sum_of

_TRAINER = "ultralytics.engine.trainer:BaseTrainer"


class WatchtrainCallback:
    """Starts a run, or joins the one that is under way. A step is one optimizer update."""

    def __init__(self, name: str | None = None) -> None:
        self.run_name = name

    @guarded
    def __call__(self, trainer: Any) -> None:
        if not _Ultralytics.has_begun_fit():
            _begin_fit(trainer, self.run_name)


class _Ultralytics(Follower):
    def __init__(self, run: FrameworkRun) -> None:
        super().__init__(run)
        self._batches = 0  # of this epoch
        run.time_as(tables.VALIDATION, f"{_TRAINER}.validate")
        run.time_as(tables.TEST, f"{_TRAINER}.final_eval")
        run.time_as(tables.CHECKPOINT, f"{_TRAINER}.save_model")
        run.patch(f"{_TRAINER}.validate", lambda *_, **__: True, self._after_validation)

    def on_train_epoch_start(self, trainer: Any) -> None:
        self._batches = 0
        self.run.begin_epoch()

    def on_train_batch_end(self, trainer: Any) -> None:
        """The loss that it differentiates is the sum of the printed parts times the batch size."""
        self._batches += 1
        parts = _parts_of_loss(trainer)
        self.run.add_loss(sum_of(list(parts.values())))
        if len(parts) > 1:
            for name, part in parts.items():
                self.run.add_value(name, part, average=True)
        if self.run.has_updated:
            self.run.end_step(rate=_rate_of_weights(trainer))
            self.run.write_values()

    def on_train_epoch_end(self, trainer: Any) -> None:
        self.run.end_epoch(self._batches)

    def on_train_end(self, trainer: Any) -> None:
        self.run.end_fit()

    def _after_validation(self, _: bool, result: Any, error: type | None) -> None:
        """Only the first rank has metrics."""
        metrics = None if error else result[0]
        if metrics:
            values = {name.replace("metrics/", "val/"): value for name, value in metrics.items()}
            # All that it names `val/` are parts of the loss.
            parts = [value for name, value in metrics.items() if name.startswith("val/")]
            if len(parts) == 1:
                values.pop("val/loss", None)
            self.run.log({**values, "val_loss": sum_of(parts)})


def _parts_of_loss(trainer: Any) -> dict[str, Any]:
    items = trainer.loss_items
    if not isinstance(items, Mapping):  # older releases keep them in one tensor
        items = dict(zip(trainer.loss_names, items.reshape(-1), strict=False))
    return {name: part for name, value in items.items() if (part := own_copy(value)) is not None}


def _rate_of_weights(trainer: Any) -> Any:
    """The first group may hold the biases, whose rate warms up downward from a far higher one."""
    groups = trainer.optimizer.param_groups
    return next((group for group in groups if group.get("weight_decay")), groups[-1])["lr"]


def _count_updates(trainer: Any, first_epoch: int, end_epoch: int) -> int:
    """During the warm-up, the number of batches in an update rises from one."""
    settings = trainer.args
    batches = len(trainer.train_loader)
    if hasattr(trainer, "_get_warmup_iterations"):
        warm_up = trainer._get_warmup_iterations(batches)
    else:
        warm_up = max(round(settings.warmup_epochs * batches), 100) if settings.warmup_epochs > 0 else 0
    end = end_epoch * batches
    batch = first_epoch * batches
    last_update = -1
    updates = 0
    while batch < end:
        share = min(batch / warm_up, 1.0) if warm_up > 0 else 1.0
        if batch - last_update >= round(1 + (trainer.accumulate - 1) * share):
            last_update = batch
            updates += 1
            if share == 1.0:
                return updates + int((end - 1 - batch) // trainer.accumulate)
        batch += 1
    return updates


def _begin_fit(trainer: Any, name: str | None) -> None:
    done = _count_updates(trainer, 0, trainer.start_epoch)
    left = _count_updates(trainer, trainer.start_epoch, trainer.epochs)
    # With a limit in hours, it changes the number of epochs as it goes.
    _Ultralytics.begin_fit(name, done, None if trainer.args.time else done + left, model=trainer.model)


def dispatch(_: str, trainer: Any, event: str) -> None:
    """The trainer's calls of its callbacks come here first."""
    if event == "on_train_start":
        callbacks = [one for listed in trainer.callbacks.values() for one in listed]
        _begin_fit(trainer, frameworks.name_among(callbacks, WatchtrainCallback))
    else:
        _Ultralytics.hear(event, trainer)
