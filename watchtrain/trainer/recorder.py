"""The training thread's account of its time: steps, waits for batches, and phases.

A step lasts from the end of the step before, less the phases in between. The API, the torch hooks
and the framework callbacks all report here.
"""

import math
import operator
import threading
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

from watchtrain.common.status_page import BATCHES, EPOCH, FETCHING, PROGRESS_TIME, STEP, StatusPage
from watchtrain.records import tables
from watchtrain.trainer.devices import Devices
from watchtrain.trainer.faults import warn_of_fault, warn_once
from watchtrain.trainer.metrics import Average, Metrics
from watchtrain.trainer.outbox import Outbox
from watchtrain.trainer.phases import EVALUATION_PREFIXES, IMPLICIT, STEP_PARTS, Phase
from watchtrain.trainer.sidelines import Sidelines

_CHORE_SECONDS = 0.1
# Two of a float's last digits at today's date: steps need distinct times, which identify them.
_TICK_SECONDS = 5e-7


class Recorder:
    def __init__(self, outbox: Outbox, status_page: StatusPage) -> None:
        self.outbox = outbox
        self.devices = Devices(outbox)
        self.metrics = Metrics(outbox, self.devices)
        self.active = True
        self.number = 0  # of the latest step
        self.step_time = outbox.now()  # when it ended
        self.thread = threading.get_ident()  # the one that makes the steps
        self.fetching = False
        self.script_steps = False  # the script has called `step` itself
        self.steps_in_passes = False  # a step has ended within a pass over the data
        self.stepped_batches = 0  # that a step followed, since the last pass without steps
        self.paused_seconds = 0.0  # at a prompt or in a debugger, and still in the current step
        self.evaluated: Callable[[Any], None] = lambda loss: None  # told of each validation batch's loss
        self.epochs = 0  # passes that held steps and have ended
        # Called with the time, on the training thread, up to ten times a second. Dropped if they raise.
        self.chores: list[Callable[[float], None]] = [self.devices.poll]

        self._status_page, self._slots, self._epoch = status_page, status_page.slots, outbox.epoch
        self._slots[EPOCH] = outbox.epoch
        self._began = self.step_time  # the current step's start, moved on by each phase's length
        self._wait = self._no_wait = math.nan  # unknown until a fetch has been timed
        self._phases: list[Phase] = []
        self._sidelines = Sidelines()
        self._stepping_thread = 0  # of the latest training step
        self._switched = self.step_time
        self._average: Average | None = None
        self._attention_due = self._chores_due = 0.0
        self._losses = outbox.row_format(tables.STEPS, "", (*tables.STEP_COLUMNS, "loss"))
        self.enter(Phase(tables.STARTUP))

    @property
    def phase(self) -> str:
        phases = self._phases[-1:]
        return phases[0].name if phases else tables.TRAINING

    @property
    def times_fetches(self) -> bool:
        return not math.isnan(self._no_wait)

    @property
    def evaluating(self) -> bool:
        return bool(self._phases) and any(phase.name in EVALUATION_PREFIXES for phase in self._phases)

    def step(self, loss: Any, step: Any, metrics: dict[str, Any]) -> None:
        """End a step. Takes over `metrics`. The common case is kept to the fewest operations."""
        now = monotonic() + self._epoch
        if now > self._attention_due and not self._attend(now, loss, metrics):
            return
        # No call from here to the end of the paragraph, so no other thread can take the same number.
        number = self.number + 1 if step is None else self._given_number(step)
        began, wait = self._began, self._wait
        if now <= began:
            now = began + _TICK_SECONDS
        self._began = self.step_time = self._slots[PROGRESS_TIME] = now
        self.number = self._slots[STEP] = number
        self._wait = self._no_wait

        if type(loss) is float and not metrics:
            losses = self._losses
            entry = losses.struct.pack(now, number, now - began, wait, loss, losses.mark)
            try:
                self.outbox.ring.block.write(entry)  # as `append` does, without the cost of calling it
            except ValueError:
                self.outbox.append(entry)
        else:
            self.metrics.add_step(
                now, number, now - began, wait, metrics if loss is None else {"loss": loss, **metrics}
            )

    def log(self, values: Mapping[str, Any]) -> None:
        if self.active:
            self.metrics.add_values(self.step_time, self.number, values)
            if self._phases and self._phases[-1].by_hand:
                self.leave(self._phases[-1])
            self._do_chores(self.outbox.now())

    def enter(self, phase: Phase) -> Phase:
        """Phases nest; the innermost gets the time."""
        if self.active and phase not in self._phases:
            now = self.outbox.now()
            phase.entered, phase.wait_before, phase.thread = now, self._wait, threading.get_ident()
            if phase.name not in STEP_PARTS:
                self._settle(now)
                self._phases.append(phase)
                self._slots[BATCHES] = 0.0
                self._announce(now)
        return phase

    def leave(self, phase: Phase, *, for_good: bool = True) -> None:
        """Unless `for_good`, its time so far is kept for when it is entered and left again."""
        if not self.active:
            return
        now = self.outbox.now()
        self._sidelines.leave(phase)
        if phase.name in STEP_PARTS:
            if not self.evaluating:
                self.outbox.tally(f"{phase.name}_seconds", now - phase.entered)
        elif phase in self._phases:
            self._settle(now)
            self._phases.remove(phase)
            self._announce(now)
            self._wait = phase.wait_before if phase.wait_before > 0 else self._no_wait
            if for_good:
                self._write_phase(phase.name, now, phase.seconds)
                phase.seconds = 0.0
            if self._average and phase.name in EVALUATION_PREFIXES:
                self._average.close()
                self._average = self._average if phase.by_hand or self.evaluating else None

    def begin_fetch(self, phase: Phase | None) -> float | None:
        """Returns the time, for `end_fetch`, or None if this fetch is not one that the loop waits for.

        `phase` is that of the pass, or None for one that belongs to whatever phase is under way.
        """
        if threading.get_ident() != self.thread:
            if phase is not None and self.active and phase not in self._phases:
                phase.thread = threading.get_ident()
                self._sidelines.setdefault(phase)
                self._attention_due = 0.0
            return None
        if self.fetching or not self.active:
            return None
        if phase is not None:
            self.enter(phase).batch_unused = True
        while phase is None and self._phases and (self._phases[-1].of_pass or self.phase in IMPLICIT):
            self.leave(self._phases[-1])
        self.fetching, self._slots[FETCHING] = True, 1.0
        if self.devices.active and not self._phases:
            self.devices.fetch_began()
        return monotonic() + self._epoch

    def end_fetch(self, began: float, batches: int) -> float:
        """Returns how long it took. `batches` is how many the pass has given so far."""
        now = self._slots[PROGRESS_TIME] = monotonic() + self._epoch
        self.fetching, self._slots[FETCHING], self._slots[BATCHES] = False, 0.0, batches
        if self._no_wait and not self.evaluating:  # NaN is true
            self._wait = self._no_wait = 0.0
        self._wait += now - began
        if self.devices.active and not self._phases:
            self.devices.fetch_ended()
        if now > self._chores_due:
            self._do_chores(now)
        return now - began

    def disown(self, seconds: float, wait_seconds: float) -> None:
        """Count time that has just passed as validation, not as part of the current step."""
        now = self.outbox.now()
        seconds = min(seconds, now - self._began)
        self._began += seconds
        self._wait = max(self._wait - wait_seconds, 0.0)
        self._write_phase(tables.VALIDATION, now, seconds)

    def enter_late(self, phase: Phase, since: float, wait_seconds: float) -> None:
        """Enter a phase that turns out to have begun at `since`, and to have waited that long so far."""
        if self.active and phase not in self._phases:
            self._wait = max(self._wait - wait_seconds, 0.0)
            self.enter(phase)
            seconds = max(min(phase.entered - since, phase.entered - self._began), 0.0)
            self._began += seconds
            phase.seconds += seconds

    def cancel(self, phase: Phase) -> None:
        """The phase was a wrong guess: its time is the current step's after all."""
        if self.active and phase in self._phases:
            self._phases.remove(phase)
            self._began, phase.seconds = self._began - phase.seconds, 0.0
            self._announce(self.outbox.now())

    def share_step(self, losses: list[Any]) -> None:
        """Steps with these losses were recognised late. They share the current step's time evenly."""
        seconds = (self.outbox.now() - self._began) / (len(losses) + 1)
        self._wait /= len(losses) + 1
        for loss in losses if self.active else ():
            self._began, self.number = self._began + seconds, self.number + 1
            self.metrics.add_step(self._began, self.number, seconds, self._wait, {"loss": loss})

    def end_start_up(self) -> None:
        """The first step begins, though no fetch says so."""
        if self.phase == tables.STARTUP:
            self.leave(self._phases[-1])

    def note_progress(self) -> None:
        """A batch that no fetch has brought."""
        self._slots[PROGRESS_TIME] = self.outbox.now()
        self._slots[BATCHES] += 1

    def forget_batches(self) -> None:
        """A pass is over, and what follows it need not keep its pace."""
        self._slots[BATCHES] = 0.0

    def close(self, seconds: float) -> None:
        """Record what is under way, wait that long at most for values on devices, and take no more."""
        for phase in self._phases[::-1]:
            self.leave(phase)
        self.abandon()
        self.devices.close(seconds)

    def abandon(self) -> None:
        self.active, self._attention_due = False, 0.0
        self._slots = memoryview(bytearray(self._slots)).cast("d")  # a forked child shares the page

    def _attend(self, now: float, loss: Any, metrics: dict[str, Any]) -> bool:
        """All that a step needs only now and then. Returns whether it is a training step."""
        if not self.active:
            return False
        if self._sidelines and self._sidelines.take_step(
            self.metrics, self.step_time, self.number, {"loss": loss, **metrics}
        ):
            return False
        self.thread = threading.get_ident()
        self._do_chores(now)
        if self._phases and self.thread == self._stepping_thread:
            self._sideline_other_threads()
        # Its loop was left, though the iterator lives on. A wrapped training loop tells so by fetching.
        spent = self._phases and self._phases[-1].of_pass and not self._phases[-1].batch_unused
        if spent and math.isnan(self._no_wait):
            self.leave(self._phases[-1])
        if self.evaluating:
            self._evaluation_step(now, {"loss": loss, **metrics})
            return False
        if self.phase == tables.CHECKPOINT:
            self._settle(now)
        elif self._phases:
            # What a step ends in is part of that step, whatever it is called.
            self._phases.clear()
            self._announce(now)
        self._skip_pause(now)
        self._stepping_thread = self.thread
        self._attention_due = 0.0 if self._phases or self._sidelines else self._chores_due
        return True

    def _sideline_other_threads(self) -> None:
        """Training has gone on, so it did not wait for them."""
        for phase in [
            phase for phase in self._phases if phase.thread != self.thread and phase.name not in IMPLICIT
        ]:
            self.cancel(phase)
            self._sidelines[phase] = None
            if phase.name in EVALUATION_PREFIXES:
                self._sidelines[phase], self._average = self._average, None

    def _skip_pause(self, now: float) -> None:
        seconds, self.paused_seconds = self.paused_seconds, 0.0
        if seconds and not self._phases:
            self._began = min(self._began + seconds, now)

    def _evaluation_step(self, now: float, values: dict[str, Any]) -> None:
        phase = next(phase for phase in reversed(self._phases) if phase.name in EVALUATION_PREFIXES)
        prefix = EVALUATION_PREFIXES[phase.name]
        if not self._average or (self._average.prefix, self._average.time) != (prefix, self.step_time):
            self._average = Average(self.metrics, prefix, self.step_time, self.number)
        self._average.add(values)
        self.evaluated(values["loss"])
        self._slots[PROGRESS_TIME], phase.batch_unused = now, False
        self._slots[BATCHES] += not phase.of_pass
        if phase.by_hand:
            self.leave(phase)

    def _do_chores(self, now: float) -> None:
        if now > self._chores_due and threading.get_ident() == self.thread:
            self._chores_due = now + _CHORE_SECONDS
            for chore in self.chores[:]:
                try:
                    chore(now)
                except Exception as error:
                    self.chores.remove(chore)
                    warn_of_fault(error)

    def _given_number(self, step: Any) -> int:
        try:
            if self.devices.holds(step):
                raise TypeError
            number = int(step) if isinstance(step, float) else operator.index(step)
            if abs(number) <= 2**53:
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        warn_once("step", "step= takes a whole number that lies on the CPU; counting on from the last step")
        return self.number + 1

    def _settle(self, now: float) -> None:
        """Give the time since the last switch to the innermost phase, and take it from the step."""
        self._skip_pause(now)
        if self._phases:
            seconds = max(now - max(self._switched, self.step_time), 0.0)
            self._phases[-1].seconds += seconds
            self._began += seconds
        self._switched = now

    def _announce(self, now: float) -> None:
        self._status_page.set_phase(self.phase, now)
        self.devices.phase_changed()
        self._attention_due = 0.0

    def _write_phase(self, name: str, now: float, seconds: float) -> None:
        self.outbox.row(tables.PHASES, name, tables.PHASE_COLUMNS, (now, self.number, seconds))
