"""`model.fit(callbacks=[WatchtrainCallback()])`, for Keras 3."""

import contextlib
from typing import Any

import keras

from watchtrain.records import tables
from watchtrain.trainer import frameworks
from watchtrain.trainer.frameworks import Follower, FrameworkRun, guarded, own_copy
from watchtrain.trainer.inspection import objects, tensors


class WatchtrainCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Starts a run, or joins the one that is under way.

    It has no method for a batch's end, for which Keras would wait for the device.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.run_name = name

    @guarded
    def on_train_begin(self, logs: Any = None) -> None:
        frameworks.join(self.run_name)


class _BatchLosses:
    """Keras gives only the epoch's mean so far. A batch's loss is what it has added to that mean's sums."""

    def __init__(self) -> None:
        self._total: Any = 0.0
        self._count: Any = 0.0

    def next(self, model: Any) -> Any:
        own = vars(model)
        if own.get("_jax_state"):  # JAX takes the values out of the variables while it trains
            sums = own["_jax_state"]["metrics_variables"][:2]
        else:
            sums = own["_loss_tracker"].total._value, own["_loss_tracker"].count._value
        total, count = map(own_copy, sums)
        if total is None or count is None:
            return None
        with tensors.unobserved() if tensors.is_tensor(total) else contextlib.nullcontext():
            loss = (total - self._total) / (count - self._count)
        self._total = total
        self._count = count
        return loss


class _Keras(Follower):
    def __init__(self, run: FrameworkRun) -> None:
        super().__init__(run)
        self._is_torch = keras.backend.backend() == "torch"
        self._times_updates = False
        self._batch_losses = _BatchLosses()
        self._rate: Any = None
        self._step_names: set[str] = set()  # of the metrics that each step has
        self._batches = 0  # of this epoch
        self._accumulated = 0  # batches since the latest update
        for saver in ("save_model", "save_weights"):
            run.time_as(tables.CHECKPOINT, f"keras.src.saving.saving_api:{saver}")
        # It tries the model on a batch to learn its shapes, which would look like validation.
        run.overlook("keras.src.models.model:Model._symbolic_build")

    def begin_epoch(self, model: Any) -> None:
        self._batch_losses = _BatchLosses()
        self._batches = 0
        self.run.begin_epoch()
        # A patch within a compiled step would break its graph.
        if self._is_torch and not model.jit_compile and not self._times_updates:
            self._times_updates = True
            self._patch_optimizers()

    def on_train_batch_begin(self, callbacks: Any, *_: Any, **__: Any) -> None:
        if self.is_fitting:
            self.run.begin_batch()
            self._read_rate(_optimizer_of(callbacks.model))

    def on_train_batch_end(self, callbacks: Any, batch: int, logs: Any = None) -> None:
        if not self.is_fitting:
            return
        model = callbacks.model
        logs = logs or {}
        # With `steps_per_execution` several batches end at once, and Keras may count past the epoch's last.
        done = min(batch + 1, callbacks.params.get("steps") or batch + 1)
        batches = max(done - self._batches, 1)
        self._batches += batches
        self.run.add_loss(self._loss(model, logs, batches))
        steps, self._accumulated = divmod(self._accumulated + batches, _batches_per_update(model))
        if steps:
            for name, value in logs.items():
                if name != "loss" and (copy := own_copy(value)) is not None:
                    self._step_names.add(name)
                    self.run.add_value(name, copy)
            self.run.end_step(rate=self._rate, steps=steps)
            self.run.write_values()

    def on_test_begin(self, callbacks: Any, *_: Any, **__: Any) -> None:
        self._end_epoch()
        self.run.enter(tables.VALIDATION if self.is_fitting else tables.TEST)

    def on_test_batch_end(self, callbacks: Any, *_: Any, **__: Any) -> None:
        self.run.note_progress()

    def on_test_end(self, callbacks: Any, logs: Any = None) -> None:
        if not self.is_fitting:
            self.run.log({f"test_{name}": value for name, value in (logs or {}).items()})
        self.run.leave(tables.VALIDATION if self.is_fitting else tables.TEST)

    def on_epoch_end(self, callbacks: Any, epoch: int, logs: Any = None) -> None:
        self._end_epoch()
        names = [name for name in logs or () if name not in self._step_names]
        self.run.log({"epoch_loss" if name == "loss" else name: logs[name] for name in names})

    def on_train_end(self, callbacks: Any, *_: Any, **__: Any) -> None:
        self._rate = None
        self._accumulated = 0
        self.run.end_fit()

    def _end_epoch(self) -> None:
        if self._batches and not self._is_torch:  # there the hooks see the loader
            self.run.end_epoch(self._batches)
            self._batches = 0

    def _loss(self, model: Any, logs: Any, batches: int) -> Any:
        from_backward = self.run.take_backward_loss()
        is_custom = not type(model).train_step.__module__.startswith("keras.")
        optimizer = vars(model).get("optimizer")
        is_scaled = optimizer is not _optimizer_of(model) or getattr(optimizer, "loss_scale_factor", None)
        if from_backward is not None and not is_scaled and model.steps_per_execution == 1:
            return from_backward  # which loses no digits, however long the epoch
        # A `train_step` of the script's own need not keep the sums.
        return own_copy(logs.get("loss")) if is_custom else self._batch_losses.next(model)

    def _read_rate(self, optimizer: Any) -> None:
        """A callback may have changed it. JAX has it in its variable only before an epoch's first batch."""
        rate: Any = getattr(optimizer, "_learning_rate", None)
        if objects.is_a(rate, keras.Variable):
            if rate._value is not None:
                self._rate = own_copy(rate._value)
        elif not self._is_torch:
            is_built_in = objects.module_name(type(rate)).startswith("keras.")
            # A schedule is worked out inside the compiled step, so this costs a few operations of its own.
            self._rate = own_copy(optimizer.learning_rate) if is_built_in and not self._batches else None

    def _patch_optimizers(self) -> None:
        def before_update(*_: Any, **__: Any) -> bool:
            self.run.begin_update()
            return True

        def before_rate(optimizer: Any) -> bool | None:
            return None if objects.is_a(optimizer._learning_rate, keras.Variable) else True

        def after_rate(_: bool, rate: Any, __: type | None) -> None:
            self._rate = own_copy(rate)

        owner = "keras.src.optimizers.base_optimizer:BaseOptimizer"
        self.run.patch(f"{owner}.apply", before_update, lambda *_: self.run.end_update())
        self.run.patch(f"{owner}._get_current_learning_rate", before_rate, after_rate)


def _optimizer_of(model: Any) -> Any:
    """Under mixed precision, the one inside that which scales the loss."""
    optimizer = vars(model).get("optimizer")
    return objects.instance_dict(optimizer).get("inner_optimizer", optimizer)


def _batches_per_update(model: Any) -> int:
    return objects.instance_dict(_optimizer_of(model)).get("gradient_accumulation_steps") or 1


def _begin_epoch(callbacks: Any, epoch: int, *_: Any, **__: Any) -> None:
    """Only the first epoch's number tells where a fit resumes."""
    model = callbacks.model
    if not _Keras.has_begun_fit():
        batches = callbacks.params.get("steps") or 0
        done = epoch * batches // _batches_per_update(model)
        total = (callbacks.params.get("epochs") or 0) * batches // _batches_per_update(model)
        name = frameworks.name_among(callbacks.callbacks, WatchtrainCallback)
        _Keras.begin_fit(name, done, total, model=model, trains_on=True)
    if follower := _Keras.current():
        follower.begin_epoch(model)


def dispatch(event: str, owner: Any, /, *args: Any, **kwargs: Any) -> None:
    """A model's `fit` comes here first, and so do the calls of a list of callbacks, with raw values."""
    if event == "fit":
        frameworks.join(None)
        if follower := _Keras.current():
            follower.run.end_fit()
    elif not hasattr(owner.model, "_loss_tracker"):
        return  # a loop of the script's own borrows the callbacks, for a model that it has not compiled
    elif event == "on_epoch_begin":
        _begin_epoch(owner, *args, **kwargs)
    else:
        _Keras.hear(event, owner, *args, **kwargs)
