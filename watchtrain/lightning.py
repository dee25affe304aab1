"""`Trainer(callbacks=[WatchtrainCallback()])`, for `lightning` and for `pytorch_lightning`."""

import importlib
import importlib.util
import sys
import weakref
from typing import Any

from watchtrain.records import tables
from watchtrain.trainer import frameworks
from watchtrain.trainer.frameworks import guarded
from watchtrain.trainer.phases import Phase

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_PREFIXES = {tables.VALIDATION: "val_", tables.TEST: "test_"}


def _callback_classes() -> tuple[type, ...]:
    """Each package has its own. Importing one takes seconds, so those that the script has come first."""
    names = [name for name in _PACKAGES if name in sys.modules]
    names = names or [name for name in _PACKAGES if importlib.util.find_spec(name.partition(".")[0])]
    return tuple(importlib.import_module(name).Callback for name in names or _PACKAGES)


class WatchtrainCallback(*_callback_classes()):  # type: ignore[misc]
    """Starts a run, or joins the one that is under way. A step is one optimizer update."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self._updates_made = 0
        self._phase: Phase | None = None
        self._metrics_before: dict[str, Any] = {}
        self._evaluation_names: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return WatchtrainCallback, (self.name,)

    @guarded
    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        frameworks.join(self.name)

    @guarded
    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        # Under manual optimization `global_step` counts each optimizer, and the hooks count better.
        automatic = pl_module.automatic_optimization
        done = trainer.global_step if automatic else trainer.fit_loop.epoch_loop._batches_that_stepped
        knows_total = automatic or trainer.max_steps < 0
        total = trainer.estimated_stepping_batches if knows_total else None
        self._updates_made = trainer.global_step
        if run := frameworks.run_for_fit(self.name, done):
            run.begin_fit(self.name, done, total, ends_steps=automatic)
            run.note_model(pl_module)

    @guarded
    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if run := frameworks.current():
            if isinstance(outputs, dict):  # Lightning has divided the loss for accumulation
                run.add_loss(outputs.get("loss"), float(trainer.accumulate_grad_batches))
            if trainer.global_step != self._updates_made:
                self._updates_made = trainer.global_step
                run.end_step(average=True)

    @guarded
    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if run := frameworks.current():
            logged = trainer.callback_metrics
            run.log({name: logged[name] for name in logged if name not in self._evaluation_names})

    @guarded
    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        if run := frameworks.current():
            run.end_fit()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._leave()
        self.on_train_end(trainer, pl_module)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self._enter(trainer, tables.VALIDATION)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        self._leave()
        self._log_evaluation(trainer, tables.VALIDATION)

    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        self._enter(trainer, tables.TEST)

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        self._leave()
        self._log_evaluation(trainer, tables.TEST)

    @guarded
    def _enter(self, trainer: Any, phase: str) -> None:
        if run := frameworks.current():
            self._phase = run.enter(phase)
            self._metrics_before = dict(trainer.callback_metrics)

    @guarded
    def _leave(self) -> None:
        phase = self._phase
        self._phase = None
        if phase and (run := frameworks.current()):
            run.leave(phase)

    @guarded
    def _log_evaluation(self, trainer: Any, phase: str) -> None:
        before = self._metrics_before
        self._metrics_before = {}
        if trainer.sanity_checking or not (run := frameworks.current()):
            return
        fresh = {
            name: value for name, value in trainer.callback_metrics.items() if value is not before.get(name)
        }
        self._evaluation_names.update(fresh)
        named = {_PREFIXES[phase] + name if name == "loss" else name: value for name, value in fresh.items()}
        run.log(named)


_unlisted: weakref.WeakKeyDictionary[Any, WatchtrainCallback] = weakref.WeakKeyDictionary()


def dispatch(trainer: Any, hook: str, *args: Any, monitoring_callbacks: Any = None, **kwargs: Any) -> None:
    """Under the hooks, Lightning's calls of its callbacks come here first. Some come twice, in two rounds."""
    if hook == "setup" and kwargs.get("stage") == "fit":
        if any(isinstance(callback, WatchtrainCallback) for callback in trainer.callbacks):
            _unlisted.pop(trainer, None)
        else:
            _unlisted.setdefault(trainer, WatchtrainCallback())
    if hook in vars(WatchtrainCallback) and not monitoring_callbacks and trainer in _unlisted:
        getattr(_unlisted[trainer], hook)(trainer, trainer.lightning_module, *args, **kwargs)
