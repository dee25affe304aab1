"""The public API. Nothing here raises into training or makes it wait."""

import contextlib
import gc
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from watchtrain.trainer.faults import warn_of_fault, warn_once

if TYPE_CHECKING:
    from watchtrain.trainer.session import Session

_Source = TypeVar("_Source", bound=Iterable[Any])


class Watch:
    """A run that is being watched; `start` makes one. After `finish` every call does nothing."""

    def __init__(self, session: "Session | None" = None) -> None:
        self._session = session
        self._recorder = session.recorder if session else None
        if session:
            session.has_watch = True

    def step(self, /, loss: Any = None, *, step: int | None = None, **metrics: Any) -> None:
        """End one training step. In the validation phase, add to the pass's averages instead."""
        session = self._session
        if session is not None:
            try:
                if session.hooks is not None:
                    loss = session.hooks.script_steps(loss, metrics)
                session.recorder.step(loss, step, metrics)
            except Exception as error:
                warn_of_fault(error)

    def log(self, values: Mapping[str, Any] | None = None, /, **metrics: Any) -> None:
        """Attach values to the latest step."""
        if self._session is None:
            return
        try:
            if values is not None and not isinstance(values, Mapping):
                warn_once("log", f"log() takes a dict or keywords, not a {type(values).__name__}")
                values = None
            values = {**values, **metrics} if values and metrics else values or metrics
            hooks = self._session.hooks
            (hooks.updates.script_logs if hooks else self._session.recorder.log)(values)
            self._session.validation_graphs.logged(values)
        except Exception as error:
            warn_of_fault(error)

    def wrap(self, source: _Source, phase: str | None = None) -> _Source:
        """Time the waits for an iterable's items. With `phase`, the whole pass is in that phase."""
        if self._session is None:
            return source
        from watchtrain.trainer import phases, wrapping

        self._session.invitation.extend()
        name = None if phase is None else phases.phase_name(phase)
        return wrapping.wrap(source, self._session.recorder, name)  # type: ignore[return-value]

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Keep a stretch of time, such as `"validation"` or `"checkpoint"`, out of the steps' time."""
        phase = None
        if self._recorder:
            from watchtrain.trainer.phases import Phase, phase_name

            try:
                phase = Phase(phase_name(name))
                if self._session and self._session.hooks:
                    self._session.hooks.loop.script_enters(phase)
                self._recorder.enter(phase)
            except Exception as error:
                warn_of_fault(error)
        try:
            yield
        finally:
            if self._recorder and phase:
                try:
                    self._recorder.leave(phase)
                except Exception as error:
                    warn_of_fault(error)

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
    return Watch(begin(name, total_steps, options, auto=auto, by_script=True))


def begin(
    name: str | None = None,
    total_steps: int | None = None,
    options: tuple[Any, ...] = (),
    *,
    auto: bool,
    by_script: bool = False,
) -> "Session | None":
    """Returns None where training goes on unwatched."""
    # Our imports would bring on a full collection, which takes a tenth of a second once torch is loaded.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        from watchtrain.trainer.options import gather_options, is_set

        if is_set("WATCHTRAIN_DISABLE"):
            return None
        if sys.platform not in ("linux", "darwin"):
            raise OSError("watchtrain needs Linux or macOS")
        from watchtrain.trainer import session, workers

        if workers.is_helper_process():
            return None
        standby = sys.modules.get("watchtrain.trainer.hooks.standby")
        launched = standby is not None and standby.is_launched()
        with standby.starting if standby else contextlib.nullcontext():
            if standby and launched:
                name, total_steps = standby.plan(name, total_steps)
                standby.stand_down()
            earlier = session.current()
            if earlier and by_script and not earlier.has_watch:
                earlier.plan(name, total_steps)
                earlier.configure(gather_options(*options))
                return earlier
            if earlier:
                earlier.end(wait=False)
            started = session.Session(name, total_steps, gather_options(*options))
            if auto or launched:
                from watchtrain.trainer.hooks.attachment import Attachment

                started.hooks = Attachment(started)
            return started
    except Exception as error:
        warn_once("unwatched", f"cannot start ({error}); training goes on unwatched")
        return None
    finally:
        if was_collecting:
            gc.enable()
