"""The public API. Nothing here raises into training or makes it wait."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from watchtrain.trainer.warn import warn_of_fault, warn_once

if TYPE_CHECKING:
    from watchtrain.trainer.session import Session

_Source = TypeVar("_Source", bound=Iterable[Any])


class Watch:
    """A run that is being watched; `start` makes one. After `finish` every call does nothing."""

    def __init__(self, session: "Session | None" = None) -> None:
        self._session = session
        self._recorder = session.recorder if session else None

    def step(self, loss: Any = None, *, step: int | None = None, **metrics: Any) -> None:
        """End one training step. In the validation phase, add to the pass's averages instead."""
        recorder = self._recorder
        if recorder is not None:
            try:
                recorder.script_steps = True
                recorder.step(loss, step, metrics)
            except Exception as error:
                warn_of_fault(error)

    def log(self, values: Mapping[str, Any] | None = None, /, **metrics: Any) -> None:
        """Attach values to the latest step."""
        if self._recorder is None:
            return
        try:
            if values is not None and not isinstance(values, Mapping):
                warn_once("log", f"log() takes a dict or keywords, not a {type(values).__name__}")
                values = None
            self._recorder.log({**values, **metrics} if values and metrics else values or metrics)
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
                phase = self._recorder.enter(Phase(phase_name(name)))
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
        """End the run. Called while an exception is on its way out, as in `finally`, it records that."""
        self.__exit__(*sys.exc_info())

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
    """Start a run, ending the one before it. Options left out are read from the environment."""
    try:
        from watchtrain.trainer.options import gather_options, is_set

        if is_set("WATCHTRAIN_DISABLE"):
            return Watch()
        if sys.platform not in ("linux", "darwin"):
            raise OSError("watchtrain needs Linux or macOS")
        from watchtrain.trainer import session, workers

        if workers.is_helper_process():
            return Watch()
        options = gather_options(quiet, mute, thresholds, on_finding, notify, stop_on)
        if earlier := session.current():
            earlier.end(wait=False)
        return Watch(session.Session(name, total_steps, options))
    except Exception as error:
        warn_once("unwatched", f"cannot start ({error}); training goes on unwatched")
        return Watch()
