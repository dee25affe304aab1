"""All that watches the script during one run: the probes, and the hooks if they are asked for."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from watchtrain.common.metric_names import is_held_out
from watchtrain.records.lifecycle import CheckFailed
from watchtrain.trainer import faults, wrapping
from watchtrain.trainer.events import Events
from watchtrain.trainer.logbook import Logbook
from watchtrain.trainer.models import Models
from watchtrain.trainer.passes import PassHistory
from watchtrain.trainer.phases import Phase, phase_name
from watchtrain.trainer.probes.gc_timer import GcTimer
from watchtrain.trainer.probes.growth import GrowthProbe
from watchtrain.trainer.probes.progress import ScriptProgressProbe
from watchtrain.trainer.probes.threads import ThreadsProbe
from watchtrain.trainer.probes.validation_values import ValidationValueProbe
from watchtrain.trainer.recorder import Recorder
from watchtrain.trainer.sampling import workers
from watchtrain.trainer.sampling.lineage import Address, Marker

if TYPE_CHECKING:
    from watchtrain.trainer.hooks.installer import Hooks


class Observers:
    def __init__(
        self,
        recorder: Recorder,
        events: Events,
        address: Address,
        begin_next: Callable[[], "Observers | None"],
    ) -> None:
        """`begin_next` ends the run and begins another."""
        self.hooks: Hooks | None = None
        self.has_watch = False  # the script has called `start` for this run
        self.models = Models()
        self._recorder = recorder
        self._events = events
        self._address = address
        self._begin_next = begin_next
        self._is_open = True
        self._marker = Marker(address)
        self._gc_timer = GcTimer(recorder.outbox)
        self._passes = PassHistory(recorder)
        self._logbook = Logbook(recorder)
        self._value_probe = ValidationValueProbe(recorder)
        events.subscribe(self.models, essential=True)
        for probe in (ThreadsProbe(recorder.outbox), GrowthProbe(recorder, self.models), self._value_probe):
            events.subscribe(probe)
        self._progress_probe = ScriptProgressProbe(recorder, self.models)
        if recorder.outbox.rank == 0:
            events.subscribe(self._progress_probe)
        faults.listeners[:] = [self._note_fault]

    def install_hooks(self) -> "Hooks":
        if self.hooks is None:
            from watchtrain.trainer.hooks.installer import Hooks  # the plain API starts quicker without it

            self._events.unsubscribe(self._value_probe)  # the hooks can tell whether a graph is used
            self._events.unsubscribe(self._progress_probe)  # and they see every step
            self.hooks = Hooks(self._passes, self._events, self.models, self._begin_trial)
            if self.has_watch:
                self.hooks.loop.steps.expect_script()
        return self.hooks

    def hand_to_script(self) -> None:
        self.has_watch = True
        if self.hooks:
            self.hooks.loop.steps.expect_script()

    def log(self, values: Mapping[str, Any]) -> None:
        if self.hooks:
            self.hooks.loop.steps.script_logs(values)
            return
        self._logbook.log(values)
        for name, value in values.items():
            if type(value) is not float and type(name) is str and is_held_out(name):
                self._events.on_validation_value(value)

    def wrap(self, source: Any, phase: object) -> Any:
        return wrapping.wrap(source, self._passes, None if phase is None else phase_name(phase))

    def enter(self, name: object) -> Phase:
        phase = Phase(phase_name(name))
        if self.hooks:
            self.hooks.loop.declare(phase)
        return self._recorder.enter(phase)

    def each_second(self) -> None:
        """On the sender's thread."""
        self._gc_timer.count()
        if self.hooks:
            self.hooks.torch.listen_again()

    def close(self, *, was_cut_short: bool) -> None:
        if not self._is_open:
            return
        self._is_open = False
        try:
            self._gc_timer.close()
            self._marker.close()
            if self.hooks:
                self.hooks.remove(was_cut_short=was_cut_short)
        except Exception as error:
            faults.warn_of_fault(error)
        if self._recorder.active:
            self._events.on_close()

    def leave_to_parent(self) -> None:
        """In a forked child."""
        if self._is_open:
            self.close(was_cut_short=True)
            workers.after_fork(self._address)

    def _begin_trial(self, optimizer: Any) -> None:
        """A script that calls `start`, and a framework, say themselves where runs begin."""
        built_at = self.models.built_at(optimizer)
        if (
            self.hooks
            and not (self.has_watch or self.hooks.loop.has_framework)
            and (following := self._begin_next())
        ):
            following.models.add(optimizer, built_at)
            following._events.on_optimizer_built(optimizer)

    def _note_fault(self, subject: str, error: str) -> None:
        outbox = self._recorder.outbox
        outbox.post(CheckFailed(outbox.rank, subject, error))
