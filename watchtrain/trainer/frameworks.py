"""What following any framework takes: finding its run, and telling that of steps, phases and values.

`hooks/framework_patches.py` passes a framework's own events to its module, such as `watchtrain.keras`, which
has a `Follower`. A framework may copy, pickle or replace its callbacks, so ours only start and name the run.
"""

import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from watchtrain.records import tables
from watchtrain.trainer import session, starting
from watchtrain.trainer.events import Listener
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.hooks.patching import Function
from watchtrain.trainer.hooks.scalars import log_scalars
from watchtrain.trainer.inspection import objects, tensors
from watchtrain.trainer.phases import Phase

_Method = TypeVar("_Method", bound=Callable[..., None])
_Follower = TypeVar("_Follower", bound="Follower")
_SUBJECT = "some of the framework's values"


class FrameworkRun(Listener):
    """A run as the frameworks see it. It may hold several fits, and two frameworks, one on the other."""

    subject = _SUBJECT

    def __init__(self, running: session.Session) -> None:
        hooks = running.observers.install_hooks()
        self.session = running
        self.followers: dict[type, Any] = {}
        self.fitter: Follower | None = None  # whose fit is under way
        self.has_fitted = False
        self.has_updated = False  # an optimizer has stepped since the latest step ended
        self._recorder = running.recorder
        self._loop = hooks.loop
        self._events = hooks.events
        self._patches = hooks.patches
        self._planned_steps: int | None = None
        self._losses: list[Any] = []
        self._values: dict[str, list[Any]] = {}
        self._phases: dict[str, Phase] = {}
        self._epoch_began = 0.0
        self._resume_events: Callable[[], None] | None = None
        self._events.subscribe(self)

    @property
    def is_searching_rate(self) -> bool:
        return self._resume_events is not None

    def on_training_update(self, optimizer: Any, discarded_batches: int) -> None:
        self.has_updated = True

    # Fits

    def begin_fit(self, fitter: "Follower", done_steps: int, total_steps: Any, *, ends_steps: bool) -> None:
        """With `ends_steps` the follower calls `end_step`. Otherwise the hooks go by the optimizers."""
        self.end_fit()
        self.fitter = fitter
        self.has_fitted = True
        self._loop.let_framework_end_steps(ends_steps)
        if not self._loop.steps.script_counts:
            self._recorder.resume_after(done_steps)
        running = self.session
        if running.total_steps is None or running.total_steps == self._planned_steps:
            is_known = isinstance(total_steps, int) and total_steps > 0
            self._planned_steps = self._recorder.number - done_steps + total_steps if is_known else None
            running.plan(total_steps=self._planned_steps or 0)

    def begin_rate_search(self) -> None:
        """It drives the loss up on purpose and then puts the weights back, so it has no steps."""
        self.end_fit()
        self._recorder.end_start_up()
        self.enter("lr_find")
        self._resume_events = self._events.pause()

    def end_fit(self) -> None:
        """Also after an exception, which may have cut a step or a phase short."""
        if self._resume_events:
            self._resume_events()
            self._resume_events = None
        for name in list(self._phases):
            self.leave(name)
        self.fitter = None
        self.has_updated = False
        self._losses = []
        self._values = {}
        self._loop.let_framework_end_steps(False)

    def note_model(self, model: Any) -> None:
        if objects.is_a(model, getattr(sys.modules.get("torch.nn"), "Module", ())):
            self.session.observers.models.note_framework_model(model)

    def note_progress(self) -> None:
        """A batch is done that is no step, and that the hooks may not have seen."""
        self._recorder.note_progress()

    # Steps

    def begin_batch(self) -> None:
        """For a framework whose batches may come from no DataLoader, or whose step holds several updates."""
        self._recorder.end_start_up()
        self.leave(tables.BETWEEN_EPOCHS)
        self._loop.steps.close_offer()
        self._loop.let_framework_end_steps(True)

    def add_loss(self, loss: Any) -> None:
        """A batch's loss, as `own_copy` gives it."""
        if loss is not None and self._loop.framework_ends_steps:
            self._losses.append(loss)

    def take_backward_loss(self) -> Any:
        """What the backward passes have differentiated since this was last asked."""
        return self._loop.steps.take_loss()

    def add_value(self, name: str, value: Any, *, average: bool = False) -> None:
        """For the step under way, as `own_copy` gives it. The batches' mean is kept, or the last value."""
        if value is None:
            return
        if average:
            self._values.setdefault(name, []).append(value)
        else:
            self._values[name] = [value]

    def begin_update(self) -> None:
        self._events.on_update_began()

    def end_update(self) -> None:
        self.has_updated = True
        self._events.on_framework_update()

    def end_step(self, *, average: bool = True, rate: Any = None, steps: int = 1) -> None:
        """Its loss is the mean or the sum of those added. With none, or no `rate`, the hooks' own stands.

        Of several `steps` that the framework has made in one go, only the last has values.
        """
        losses = self._losses
        self._losses = []
        self.has_updated = False
        if self._loop.framework_ends_steps:
            if steps > 1 and not self._loop.steps.script_counts:
                self._recorder.add_earlier_steps([None] * (steps - 1))
            self._loop.end_step(mean_of(losses) if average else sum_of(losses))
            if rate is not None:
                self._loop.steps.log({"lr": rate})

    def write_values(self) -> None:
        """Those added so far belong to the latest step."""
        values = self._values
        if values:
            self._values = {}
            self.log({name: mean_of(each) for name, each in values.items()})

    def log(self, values: Mapping[str, Any]) -> None:
        log_scalars(self._loop.steps, values)

    # Epochs, for a framework that never uses up a DataLoader

    def begin_epoch(self) -> None:
        self._epoch_began = self._recorder.outbox.now()

    def end_epoch(self, batches: int) -> None:
        recorder = self._recorder
        if recorder.phase == tables.TRAINING:
            self._loop.steps.flush()
            now = recorder.outbox.now()
            row = now, recorder.number, now - self._epoch_began, batches, 0.0
            recorder.outbox.row(tables.EPOCHS, "", tables.EPOCH_COLUMNS, row)
            self.enter(tables.BETWEEN_EPOCHS)

    # Phases

    def enter(self, name: str) -> bool:
        """Returns False if that phase is under way already."""
        phase = self._loop.enter(name)
        if phase:
            self._phases[name] = phase
        return phase is not None

    def leave(self, name: str) -> None:
        if phase := self._phases.pop(name, None):
            self._recorder.leave(phase)

    # Further patches, which last until the run ends

    def patch(self, target: str, before: Function, after: Function | None = None) -> None:
        """As `Patches.around`, for `module:function` or `module:Class.method`, once that is imported."""
        module, _, path = target.partition(":")
        owner, _, name = path.rpartition(".")

        def attempt(found: Any) -> None:
            self._patches.around(getattr(found, owner) if owner else found, name, before, after)

        self._patches.on_import(module, _SUBJECT, attempt)

    def time_as(self, phase: str, target: str) -> None:
        self.patch(target, lambda *_, **__: self.enter(phase) or None, lambda *_: self.leave(phase))

    def overlook(self, target: str) -> None:
        """The hooks make nothing of the batches and forward passes within it."""
        self.patch(target, lambda *_, **__: self._events.pause(), lambda resume, *_: resume())


class Follower:
    """Hears one framework during one run. A subclass names its methods after the framework's events."""

    def __init__(self, run: FrameworkRun) -> None:
        self.run = run

    @property
    def is_fitting(self) -> bool:
        return self.run.fitter is self

    @classmethod
    def current(cls: type[_Follower]) -> _Follower | None:
        """That of the run under way, if there is one."""
        run = current()
        if run is None:
            return None
        if cls not in run.followers:
            run.followers[cls] = cls(run)
        follower: _Follower = run.followers[cls]
        return follower

    @classmethod
    def has_begun_fit(cls) -> bool:
        """Our callback begins the fit itself if the patches were not there yet."""
        follower = cls.current()
        return follower is not None and follower.is_fitting

    @classmethod
    def hear(cls, event: str, *args: Any, **kwargs: Any) -> None:
        if event in vars(cls) and (follower := cls.current()):
            getattr(follower, event)(*args, **kwargs)

    @classmethod
    def begin_fit(
        cls: type[_Follower],
        name: str | None,
        done_steps: int,
        total_steps: Any,
        *,
        model: Any = None,
        trains_on: bool = False,
        ends_steps: bool = True,
    ) -> _Follower | None:
        """Training that starts over is a run of its own, unless the script has started the run.

        With `trains_on`, a further fit of a model does not start over, though the framework counts from zero.
        """
        run = join(name)
        if run is None:
            return None
        goes_on = done_steps >= run.session.recorder.number or (trains_on and id(model) in _fitted)
        if run.has_fitted and not goes_on and not run.session.observers.has_watch:
            run.end_fit()
            starting.begin(name, auto=True)
        follower = cls.current()
        if follower:
            if trains_on:
                _fitted[id(model)] = model
            follower.run.begin_fit(follower, done_steps, total_steps, ends_steps=ends_steps)
            follower.run.note_model(model)
            follower.run.session.plan(name)
        return follower


_latest: FrameworkRun | None = None
# By id, since a script's classes may define equality.
_fitted: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def current() -> FrameworkRun | None:
    global _latest
    running = session.current()
    if running is None:
        return None
    if _latest is None or _latest.session is not running:
        _latest = FrameworkRun(running)
    return _latest


def join(name: str | None) -> FrameworkRun | None:
    """The run that is under way, or a new one."""
    starting.begin_unless(session.current, name)
    return current()


def abandon_fit() -> None:
    """A fit has raised an exception, and the script may go on without the framework."""
    if _latest and _latest.session is session.current():
        _latest.end_fit()


def name_among(callbacks: Iterable[Any], ours: type) -> str | None:
    """The name that the script has given to our callback, if it has added one."""
    return next((one.run_name for one in callbacks if objects.is_a(one, ours)), None)


def own_copy(value: Any, weight: float = 1.0) -> Any:
    """One number times a weight, without a wait: a float, a new value on its device, or None."""
    if tensors.is_tensor(value):
        return tensors.weighted_copy(value, weight)
    if objects.is_a(value, (int, float)):
        return float(value) * weight
    library = objects.module_name(type(value)).partition(".")[0]
    if library in ("jax", "jaxlib"):  # a copy, since JAX gives an array's memory to the next step
        return (value.copy() if weight == 1.0 else value * weight) if value.ndim == 0 else None
    is_on_host = library == "numpy" or (library == "tensorflow" and "CPU" in value.device)
    return float(value) * weight if is_on_host and len(value.shape) == 0 else None


def sum_of(values: list[Any]) -> Any:
    """Of values that `own_copy` has given; None if there are none."""
    if not values:
        return None
    return functools.reduce(tensors.add, values) if any(map(tensors.is_tensor, values)) else sum(values)


def mean_of(values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    return own_copy(sum_of(values), 1 / len(values)) if values else None


def guarded(method: _Method) -> _Method:
    """For the methods of our callbacks, which no patch guards."""

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> None:
        try:
            method(*args, **kwargs)
        except Exception as error:
            warn_of_fault(error, _SUBJECT)

    return call  # type: ignore[return-value]
