"""The public API. Nothing here raises into training or makes it wait."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from watchtrain.trainer import starting
from watchtrain.trainer.faults import warn_of_fault, warn_once

if TYPE_CHECKING:
    from watchtrain.trainer.session import Session

_Source = TypeVar("_Source", bound=Iterable[Any])


class Watch:
    """A run that is being watched; `start` makes one. After `finish` every call does nothing."""

    def __init__(self, session: "Session | None" = None) -> None:
        self._session = session
        if session:
            session.observers.hand_to_script()

    def step(self, /, loss: Any = None, *, step: int | None = None, **metrics: Any) -> None:
        """End one training step. In the validation phase, add to the pass's averages instead."""
        session = self._session
        if session is not None:
            try:
                if (hooks := session.observers.hooks) is None:
                    session.recorder.step(loss, step, metrics)
                else:
                    hooks.loop.script_steps(loss, step, metrics)
            except Exception as error:
                warn_of_fault(error, "some steps")

    def log(self, values: Mapping[str, Any] | None = None, /, **metrics: Any) -> None:
        """Attach values to the latest step."""
        if self._session is None:
            return
        try:
            if values is not None and not isinstance(values, Mapping):
                warn_once("log", f"log() takes a dict or keywords, not a {type(values).__name__}")
                values = None
            self._session.observers.log({**values, **metrics} if values and metrics else values or metrics)
        except Exception as error:
            warn_of_fault(error, "some logged values")

    def wrap(self, source: _Source, phase: str | None = None) -> _Source:
        """Time the waits for an iterable's items. With `phase`, the whole pass is in that phase."""
        if self._session is not None:
            try:
                return self._session.observers.wrap(source, phase)  # type: ignore[no-any-return]
            except Exception as error:
                warn_of_fault(error, "the waits for batches")
        return source

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Keep a stretch of time, such as `"validation"` or `"checkpoint"`, out of the steps' time."""
        session = self._session
        phase = None
        try:
            phase = session.observers.enter(name) if session else None
        except Exception as error:
            warn_of_fault(error, "some phases")
        try:
            yield
        finally:
            if session and phase:
                try:
                    session.recorder.leave(phase)
                except Exception as error:
                    warn_of_fault(error, "some phases")

    def finish(self) -> None:
        """End the run. From a `finally` block, it records the exception if that ends the script."""
        if self._session:
            self._session.finish()

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._session:
            self._session.end(error)

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process, as part of a dataset or a checkpoint, it does nothing."""
        return Watch, ()

    def __deepcopy__(self, memo: object) -> "Watch":
        return self


def start(
    name: str | None = None,
    total_steps: int | None = None,
    *,
    auto: bool = False,
    quiet: bool | None = None,
    mute: str | Iterable[str] | None = None,
    thresholds: Mapping[str, float] | None = None,
    on_finding: str | None = None,
    notify: str | Iterable[str] | None = None,
    stop_on: str | Iterable[str] | None = None,
) -> Watch:
    """Start a run, ending the one before it. Options left out are read from the environment.

    With `auto`, steps, losses and phases are found by hooks in torch. Under `watchtrain run` that is
    always so, and the first call takes over the run that may already have begun.
    """
    options = quiet, mute, thresholds, on_finding, notify, stop_on
    return Watch(starting.begin(name, total_steps, options, auto=auto, by_script=True))
