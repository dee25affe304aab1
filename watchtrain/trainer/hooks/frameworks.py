"""What the Lightning and Hugging Face callbacks share: finding their run, and ending its steps."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from watchtrain.trainer import session, watch
from watchtrain.trainer.faults import warn_of_fault

if TYPE_CHECKING:
    from watchtrain.trainer.hooks.attachment import Attachment

_Method = TypeVar("_Method", bound=Callable[..., None])


def guarded(method: _Method) -> _Method:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> None:
        try:
            method(*args, **kwargs)
        except Exception as error:
            warn_of_fault(error)

    return call  # type: ignore[return-value]


def current() -> "Attachment | None":
    running = session.current()
    return running.hooks if running else None


def join(name: str | None) -> "Attachment | None":
    """The run that is under way, with hooks; or a new one."""
    running = session.current() or watch.begin(name, auto=True)
    if running and running.hooks is None:
        from watchtrain.trainer.hooks.attachment import Attachment

        running.hooks = Attachment(running)
    return running.hooks if running else None


def begin_training(name: str | None, done_steps: int, total_steps: Any) -> "Attachment | None":
    """Training that starts over is a run of its own, unless the script has started the run."""
    hooks = join(name)
    if (
        hooks
        and hooks.has_fitted
        and not hooks.session.has_watch
        and done_steps < hooks.session.recorder.number
    ):
        started = watch.begin(name, auto=True)
        hooks = started.hooks if started else None
    if hooks:
        hooks.has_fitted, recorder = True, hooks.session.recorder
        if done_steps > recorder.number and not recorder.script_steps:
            recorder.number = done_steps
        earlier = recorder.number - done_steps
        if hooks.session.total_steps is None or hooks.session.total_steps == hooks.planned_steps:
            known = isinstance(total_steps, int) and total_steps > 0
            hooks.planned_steps = earlier + total_steps if known else None
            hooks.session.plan(total_steps=hooks.planned_steps)
        hooks.session.plan(name)
    return hooks


def mean(losses: list[Any]) -> Any:
    return sum(losses[1:], losses[0]) / len(losses) if losses else None


def own_copy(loss: Any) -> Any:
    """A float, or a tensor that stays on its device and that nobody else changes."""
    return loss.item() if loss.is_cpu else loss.detach().reshape(()).float().clone()
