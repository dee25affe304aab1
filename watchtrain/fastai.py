"""`learn.fit(cbs=WatchtrainCallback())`, for fastai."""

import math
from typing import Any

from fastai.callback.core import Callback

from watchtrain.records import tables
from watchtrain.trainer import frameworks
from watchtrain.trainer.frameworks import Follower, FrameworkRun, guarded, own_copy
from watchtrain.trainer.inspection import objects

_unfrozen_epochs: dict[int, int] = {}  # that `fine_tune` will fit after the frozen ones, by the learner's id


class WatchtrainCallback(Callback):  # type: ignore[misc]
    """Starts a run, or joins the one that is under way. A step is one optimizer update."""

    def __init__(self, name: str | None = None) -> None:
        self.run_name = name

    @guarded
    def before_fit(self) -> None:
        if not _Fastai.has_begun_fit():
            _begin_fit(self.learn)


class _Fastai(Follower):
    def __init__(self, run: FrameworkRun) -> None:
        super().__init__(run)
        run.time_as(tables.CHECKPOINT, "fastai.learner:save_model")

    def before_backward(self, learn: Any) -> None:
        self.run.add_loss(own_copy(learn.loss))  # `loss_grad` is the one that is scaled

    def before_step(self, learn: Any) -> None:
        self.run.begin_update()

    def after_step(self, learn: Any) -> None:
        """Accumulation cancels the batch before this. An overflow only cancels the step, and comes here."""
        if self.is_fitting:
            self.run.end_update()
            self.run.end_step(rate=learn.opt.hypers[-1].get("lr"))  # the group that fastai itself records

    def after_batch(self, learn: Any) -> None:
        self.run.note_progress()

    def before_validate(self, learn: Any) -> None:
        if not self.run.is_searching_rate:
            self.run.enter(tables.VALIDATION)

    def after_validate(self, learn: Any) -> None:
        self.run.leave(tables.VALIDATION)

    def after_epoch(self, learn: Any) -> None:
        """The row that fastai is about to print: the epoch, the training metrics, the validation metrics."""
        recorder = _callback_of(learn, "Recorder")
        if recorder is None or not self.is_fitting or recorder.cancel_train:
            return
        values = {}
        for name, value in list(zip(recorder.metric_names, recorder.log, strict=False))[1:]:
            values[name if name.startswith("train_") else f"val_{name.removeprefix('valid_')}"] = value
        self.run.log(values)

    def after_fit(self, learn: Any) -> None:
        if not _is_predicting(learn):
            self.run.end_fit()


def _callback_of(learn: Any, class_name: str) -> Any:
    for callback in learn.cbs:
        if class_name in map(objects.class_name, objects.bases(type(callback))):
            return callback
    return None


def _is_predicting(learn: Any) -> bool:
    """`validate`, `get_preds` and `predict` send a fit's first and last events too. They hold this lock."""
    return bool(learn.lock.locked())


def _count_steps(learn: Any, epochs: int) -> int:
    """Zero if the loader has no length."""
    loader = learn.dls.train
    try:
        batches = len(loader)
    except TypeError:
        return 0
    accumulation = _callback_of(learn, "GradientAccumulation")
    if accumulation is None:
        return epochs * batches
    size = getattr(loader, "bs", None) or getattr(loader, "batch_size", None)
    return epochs * batches // math.ceil(accumulation.n_acc / size) if size else 0


def _begin_fit(learn: Any) -> None:
    name = frameworks.name_among(learn.cbs, WatchtrainCallback)
    if _callback_of(learn, "LRFinder") is not None:
        if run := frameworks.join(name):
            run.begin_rate_search()
    elif not _is_predicting(learn):
        skip = _callback_of(learn, "SkipToEpoch")
        done = 0 if skip is None else _count_steps(learn, skip._skip_to)
        total = _count_steps(learn, learn.n_epoch) + _count_steps(learn, _unfrozen_epochs.pop(id(learn), 0))
        _Fastai.begin_fit(name, done, total, model=learn.model, trains_on=True)


def _note_fine_tuning(learn: Any, epochs: int, *_: Any, **__: Any) -> None:
    _unfrozen_epochs[id(learn)] = epochs


def dispatch(function: str, learn: Any, *args: Any, **kwargs: Any) -> None:
    """A learner's calls of its callbacks come here first, and so does `fine_tune`."""
    if function == "fine_tune":
        _note_fine_tuning(learn, *args, **kwargs)
    elif args[0] == "before_fit":
        _begin_fit(learn)
    else:
        _Fastai.hear(args[0], learn)
