"""What the frameworks' callbacks share: finding their run, and telling it of steps and phases.

A framework may copy, pickle or replace its callbacks, so what must last is kept here and not on them.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from watchtrain.trainer import session, starting
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.hooks.patching import Patches
from watchtrain.trainer.hooks.scalars import log_scalars
from watchtrain.trainer.inspection import tensors
from watchtrain.trainer.phases import Phase

_Method = TypeVar("_Method", bound=Callable[..., None])


class FrameworkRun:
    def __init__(self, running: session.Session) -> None:
        self.session = running
        self.has_fitted = False
        hooks = running.observers.install_hooks()
        self._loop = hooks.loop
        self._patches = hooks.patches
        self._planned_steps: int | None = None
        self._losses: list[Any] = []
        self._patched: set[object] = set()

    def begin_fit(self, name: str | None, done_steps: int, total_steps: Any, *, ends_steps: bool) -> None:
        """With `ends_steps` the callback calls `end_step`. Otherwise the hooks go by the optimizers."""
        running = self.session
        self.has_fitted = True
        self._losses = []
        self._loop.let_framework_end_steps(ends_steps)
        if not self._loop.steps.script_counts:
            running.recorder.resume_after(done_steps)
        if running.total_steps is None or running.total_steps == self._planned_steps:
            is_known = isinstance(total_steps, int) and total_steps > 0
            self._planned_steps = running.recorder.number - done_steps + total_steps if is_known else None
            running.plan(total_steps=self._planned_steps)
        running.plan(name)

    def end_fit(self) -> None:
        self._loop.let_framework_end_steps(False)

    def add_loss(self, loss: Any, weight: float = 1.0) -> None:
        value = (
            tensors.weighted_copy(loss, weight)
            if self._loop.framework_ends_steps and tensors.is_tensor(loss)
            else None
        )
        if value is not None:
            self._losses.append(value)

    def end_step(self, *, average: bool) -> None:
        """Its loss is the mean or the sum of those added. With none, the hooks' own stands."""
        losses = self._losses
        self._losses = []
        if self._loop.framework_ends_steps:
            total = functools.reduce(tensors.add, losses) if losses else None
            self._loop.end_step(tensors.divide(total, float(len(losses))) if average else total)

    def note_model(self, module: Any) -> None:
        self.session.observers.models.note_framework_model(module)

    def enter(self, phase: str) -> Phase | None:
        return self._loop.enter(phase)

    def leave(self, phase: Phase) -> None:
        self.session.recorder.leave(phase)

    def log(self, values: Any) -> None:
        log_scalars(self._loop.steps, values)

    def patch_once(self, patch: Callable[["FrameworkRun", Patches], None]) -> None:
        """The patches are undone when the run ends."""
        if patch not in self._patched:
            self._patched.add(patch)
            patch(self, self._patches)


_latest: FrameworkRun | None = None


def current() -> FrameworkRun | None:
    return _latest if _latest and _latest.session is session.current() else None


def join(name: str | None) -> FrameworkRun | None:
    """The run that is under way, or a new one."""
    return current() or _follow(session.current() or starting.begin(name, auto=True))


def run_for_fit(name: str | None, done_steps: int) -> FrameworkRun | None:
    """Training that starts over is a run of its own, unless the script has started the run."""
    run = join(name)
    if run is None or not run.has_fitted or run.session.observers.has_watch:
        return run
    return _follow(starting.begin(name, auto=True)) if done_steps < run.session.recorder.number else run


def guarded(method: _Method) -> _Method:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> None:
        try:
            method(*args, **kwargs)
        except Exception as error:
            warn_of_fault(error, "some of the framework's values")

    return call  # type: ignore[return-value]


def _follow(running: session.Session | None) -> FrameworkRun | None:
    global _latest
    _latest = FrameworkRun(running) if running else None
    return _latest
