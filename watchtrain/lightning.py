"""`Trainer(callbacks=[WatchtrainCallback()])`, for `lightning` and for `pytorch_lightning`."""

import importlib
import importlib.util
import sys
from typing import Any

from watchtrain.records import tables
from watchtrain.trainer import frameworks
from watchtrain.trainer.frameworks import Follower, FrameworkRun, guarded, own_copy
from watchtrain.trainer.inspection import objects
from watchtrain.trainer.phases import EVALUATION_PREFIXES

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_LOGGING = "trainer.connectors.logger_connector"


def _callback_classes() -> tuple[type, ...]:
    """Each package has its own. Importing one takes seconds, so those that the script has come first."""
    names = [name for name in _PACKAGES if name in sys.modules]
    names = names or [name for name in _PACKAGES if importlib.util.find_spec(name.partition(".")[0])]
    return tuple(importlib.import_module(name).Callback for name in names or _PACKAGES)


class WatchtrainCallback(*_callback_classes()):  # type: ignore[misc]
    """Starts a run, or joins the one that is under way. A step is one optimizer update."""

    def __init__(self, name: str | None = None) -> None:
        self.run_name = name

    @guarded
    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        frameworks.join(self.run_name)


class _Lightning(Follower):
    """Logged values are read where Lightning has just worked them out.

    Its `callback_metrics` would work them out anew, which may take a collective.
    """

    def __init__(self, run: FrameworkRun) -> None:
        super().__init__(run)
        self.updates_made = 0
        self._is_accumulating = False
        self._training_names = {"loss", "loss_epoch"}
        for package in _PACKAGES:
            results = f"{package}.{_LOGGING}.result:_ResultCollection"
            connector = f"{package}.{_LOGGING}.logger_connector:_LoggerConnector"
            run.patch(f"{results}.update_metrics", self._before_log, self._after_log)
            run.patch(f"{connector}.on_batch_end", lambda found: found, self._after_batch)
            run.patch(f"{connector}.on_epoch_end", lambda found: found, self._after_epoch)

    def on_before_optimizer_step(self, trainer: Any, *_: Any) -> None:
        self.run.begin_update()  # the optimizer's own `step` holds the forward and backward pass too

    def on_train_batch_end(self, trainer: Any, outputs: Any, *_: Any, **__: Any) -> None:
        if not self.is_fitting:
            self.run.note_progress()
            return
        if isinstance(outputs, dict):  # Lightning has divided the loss for accumulation
            self.run.add_loss(own_copy(outputs.get("loss"), float(trainer.accumulate_grad_batches)))
        self._is_accumulating = trainer.global_step == self.updates_made
        if not self._is_accumulating:
            self.updates_made = trainer.global_step
            self.run.end_step()

    def on_train_end(self, trainer: Any) -> None:
        self.run.end_fit()

    def on_exception(self, trainer: Any, *_: Any) -> None:
        self.run.end_fit()

    def on_validation_start(self, trainer: Any) -> None:
        self.run.enter(tables.VALIDATION)

    def on_validation_end(self, trainer: Any) -> None:
        self.run.leave(tables.VALIDATION)

    def on_test_start(self, trainer: Any) -> None:
        self.run.enter(tables.TEST)

    def on_test_end(self, trainer: Any) -> None:
        self.run.leave(tables.TEST)

    def _before_log(self, results: Any, key: str, *_: Any, **__: Any) -> tuple[Any, str] | None:
        return (results, key) if results.training and self.is_fitting else None

    def _after_log(self, logged: tuple[Any, str], _: Any, error: type | None) -> None:
        results, key = logged
        metric = results[key]
        self._training_names.add(metric.meta.name)
        if error is None and metric.meta.on_step:
            name = results._forked_name(metric, on_step=True)[1]
            self.run.add_value(name, own_copy(metric._forward_cache))

    def _after_batch(self, connector: Any, *_: Any) -> None:
        """The module's own `on_train_batch_end`, which may log too, comes after the callbacks'."""
        if connector.trainer.training and not self._is_accumulating:
            self.run.write_values()

    def _after_epoch(self, connector: Any, _: Any, error: type | None) -> None:
        trainer = connector.trainer
        results = trainer._results
        if error or results is None or trainer.sanity_checking or (results.training and not self.is_fitting):
            return
        values = {}
        for __, metric in results.valid_items():
            if metric.meta.on_epoch:
                name, forked_name = results._forked_name(metric, on_step=False)
                if results.training:
                    name = forked_name
                elif metric.meta.name in self._training_names:
                    name = EVALUATION_PREFIXES[tables.TEST if trainer.testing else tables.VALIDATION] + name
                values[name] = metric._computed
        self.run.log(values)


def _begin_fit(trainer: Any) -> None:
    name = frameworks.name_among(trainer.callbacks, WatchtrainCallback)
    if any(objects.class_name(type(one)) == "_LRCallback" for one in trainer.callbacks):
        if run := frameworks.join(name):
            run.begin_rate_search()
        return
    # Under manual optimization `global_step` counts each optimizer, and the hooks count better.
    model = trainer.lightning_module
    automatic = model.automatic_optimization
    done = trainer.global_step if automatic else trainer.fit_loop.epoch_loop._batches_that_stepped
    knows_total = automatic or trainer.max_steps < 0
    total = trainer.estimated_stepping_batches if knows_total else None
    if follower := _Lightning.begin_fit(name, done, total, model=model, ends_steps=automatic):
        follower.updates_made = trainer.global_step


def dispatch(
    _: str, trainer: Any, hook: str, *args: Any, monitoring_callbacks: Any = None, **kwargs: Any
) -> None:
    """Lightning's calls of its callbacks come here first. Some come twice, in two rounds."""
    if hook == "setup" and kwargs.get("stage") == "fit":
        frameworks.join(frameworks.name_among(trainer.callbacks, WatchtrainCallback))
    elif hook == "on_train_start":
        _begin_fit(trainer)
    elif not monitoring_callbacks:
        _Lightning.hear(hook, trainer, *args, **kwargs)
