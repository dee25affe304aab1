"""The training thread's account of its time: steps, waits for batches, and phases.

The API, the hooks and the frameworks' callbacks all report here, so nothing counts twice.

At any moment the time goes to the innermost of a stack of phases, or to the current step if the stack is
empty. A step lasts from the end of the step before, less the phases in between.

    start-up        is on the stack at first; ends at the first fetch or step
    between epochs  is entered when a pass that held steps ends; ends at the next fetch or step
    a named phase   lasts from `enter` to `leave`
    a pass's phase  is entered by each fetch of that pass; ends with the pass, or at another pass's fetch

A step that ends in validation or test is no training step, and only adds to that phase's averages. One
that ends in a checkpoint leaves it open. Any other phase in which a step ends was part of that step.
"""

import contextlib
import math
import operator
import threading
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

from watchtrain.common.status_page import BATCHES, CLOCK_OFFSET, FETCHING, PROGRESS_TIME, STEP, StatusPage
from watchtrain.records import tables
from watchtrain.trainer.devices import Devices
from watchtrain.trainer.events import Events
from watchtrain.trainer.faults import warn_once
from watchtrain.trainer.inspection import tensors
from watchtrain.trainer.metrics import Average, Metrics
from watchtrain.trainer.phases import EVALUATION_PREFIXES, IMPLICIT, STEP_PARTS, BackgroundPhases, Phase
from watchtrain.trainer.transport.outbox import Outbox

_TICK_SECONDS = 0.1
# Two of a float's last digits at today's date: steps need distinct times, which identify them.
MIN_STEP_SECONDS = 5e-7


class Recorder:
    """Others read its public attributes, and change them only through its methods."""

    def __init__(self, outbox: Outbox, status_page: StatusPage, events: Events) -> None:
        self.outbox = outbox
        self.devices = Devices(outbox)
        self.metrics = Metrics(outbox, self.devices)
        self.active = True
        self.number = 0  # of the latest step
        self.step_time = outbox.now()  # when it ended
        self.thread = threading.get_ident()  # the one that makes the steps
        self.fetching = False
        self.evaluating = False  # a validation or test phase is on the stack
        self.times_fetches = False  # until then, a step's wait is unknown
        self.script_times_parts = False  # it has entered a phase such as "backward" itself

        self._events = events
        self._status_page = status_page
        self._slots = status_page.slots
        self._epoch = outbox.epoch
        self._slots[CLOCK_OFFSET] = outbox.epoch
        self._began = self.step_time  # the current step's start, moved on by each phase's length
        self._wait = math.nan  # the current step's so far
        self._no_wait = math.nan  # what a step's wait starts from: zero once fetches are timed
        self._paused_seconds = 0.0  # at a prompt or in a debugger, and not yet taken from the step
        self._phases: list[Phase] = []
        self._background = BackgroundPhases()
        self._stepping_thread = 0  # of the latest training step
        self._switched = self.step_time  # when the stack of phases last changed
        self._average: Average | None = None
        self._slow_path_due = 0.0
        self._tick_due = 0.0
        self._is_step_requested = False
        self._losses = outbox.row_format(tables.STEPS, "", (*tables.STEP_COLUMNS, "loss"))
        events.subscribe(self.devices)
        self.enter(Phase(tables.STARTUP))

    @property
    def phase(self) -> str:
        phases = self._phases[-1:]  # a copy, since the sampler's thread asks too
        return phases[0].name if phases else tables.TRAINING

    @property
    def evaluation_phase(self) -> Phase | None:
        return next((phase for phase in reversed(self._phases) if phase.name in EVALUATION_PREFIXES), None)

    # Steps and values

    def step(self, loss: Any, step: Any, metrics: dict[str, Any]) -> None:
        """End a step. Takes over `metrics`. The common case is kept to the fewest operations."""
        now = monotonic() + self._epoch
        if now > self._slow_path_due and not self._prepare_step(now, loss, metrics):
            return
        # Python switches threads at a call, and 3.10 also at a branch that is taken. This paragraph has
        # neither, so no other thread can take the same number or time.
        number = self.number + 1 if step is None else self._given_number(step)
        began = self._began
        wait = self._wait
        now = (now, began + MIN_STEP_SECONDS)[now <= began]
        self._began = now
        self.step_time = now
        self.number = number
        self._slots[PROGRESS_TIME] = now
        self._slots[STEP] = number
        self._wait = self._no_wait

        if type(loss) is not float and (plain := tensors.quick_number(loss)) is not None:
            loss = plain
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

    def add_earlier_steps(self, losses: list[Any]) -> None:
        """Steps with these losses were recognised late. They share the current step's time evenly."""
        seconds = (self.outbox.now() - self._began) / (len(losses) + 1)
        self._wait /= len(losses) + 1
        for loss in losses if self.active else ():
            self._began += seconds
            self.number += 1
            self.metrics.add_step(self._began, self.number, seconds, self._wait, {"loss": loss})

    def request_next_step(self) -> None:
        """Emit `on_requested_step` once. An event at every step would cost more than the step itself."""
        self._is_step_requested = True
        self._slow_path_due = 0.0

    def resume_after(self, steps: int) -> None:
        self.number = max(self.number, steps)

    def log(self, values: Mapping[str, Any]) -> None:
        if self.active:
            self.metrics.add_values(self.step_time, self.number, values)
            self.note_log()

    def note_log(self) -> None:
        if self._phases and self._phases[-1].by_hand:
            self.leave(self._phases[-1])
        self._tick(self.outbox.now())

    def read(self, value: Any, deliver: Callable[[float], None]) -> None:
        """Hand over a probe's own float now, or its tensor once the GPU has it; never, on other devices."""
        if type(value) is float:
            deliver(value)
        else:
            with contextlib.suppress(TypeError, ValueError):
                self.devices.read_later(value, deliver)

    # Phases

    def enter(self, phase: Phase) -> Phase:
        """Phases nest; the innermost gets the time."""
        if self.active and phase not in self._phases:
            now = self.outbox.now()
            phase.entered = now
            phase.wait_before = self._wait
            phase.thread = threading.get_ident()
            if phase.name in STEP_PARTS:
                self.script_times_parts = True
            else:
                self._credit_phase(now)
                self._phases.append(phase)
                self._slots[BATCHES] = 0.0
                self._phase_changed(now)
        return phase

    def enter_late(self, phase: Phase, since: float, wait_seconds: float) -> None:
        """Enter a phase that turns out to have begun at `since`, and to have waited that long so far."""
        if self.active and phase not in self._phases:
            self._wait = max(self._wait - wait_seconds, 0.0)
            self.enter(phase)
            seconds = max(min(phase.entered - since, phase.entered - self._began), 0.0)
            self._began += seconds
            phase.seconds += seconds

    def leave(self, phase: Phase, *, for_good: bool = True) -> None:
        """Unless `for_good`, its time so far is kept for when it is entered and left again."""
        if not self.active:
            return
        now = self.outbox.now()
        self._background.leave(phase)
        if phase.name in STEP_PARTS:
            if not self.evaluating:
                self.outbox.count(f"{phase.name}_seconds", now - phase.entered)
        elif phase in self._phases:
            self._credit_phase(now)
            self._phases.remove(phase)
            self._phase_changed(now)
            self._wait = phase.wait_before if phase.wait_before > 0 else self._no_wait
            if for_good:
                row = now, self.number, phase.seconds
                self.outbox.row(tables.PHASES, phase.name, tables.PHASE_COLUMNS, row)
                phase.seconds = 0.0
            if self._average and phase.name in EVALUATION_PREFIXES:
                self._average.close()
                self._average = self._average if phase.by_hand or self.evaluating else None

    def carry_over(self, guessed: Phase, declared: Phase) -> None:
        """The script is about to enter the phase that the hooks had guessed. Its time so far carries over."""
        self.leave(guessed, for_good=False)
        declared.seconds = guessed.seconds

    def rename(self, phase: Phase, name: str) -> None:
        """A phase that was guessed turns out to be another."""
        phase.name = name
        if self.active and phase in self._phases:
            self._phase_changed(self.outbox.now())

    def cancel(self, phase: Phase) -> None:
        """The phase was a wrong guess: its time is the current step's after all."""
        if self.active and phase in self._phases:
            self._phases.remove(phase)
            self._began -= phase.seconds
            phase.seconds = 0.0
            self._phase_changed(self.outbox.now())

    def end_start_up(self) -> None:
        """The first step begins, though no fetch says so."""
        if self._phases and self._phases[-1].name == tables.STARTUP:
            self.leave(self._phases[-1])

    # Fetches

    def begin_fetch(self, phase: Phase | None, *, by_hand: bool = False) -> float | None:
        """Returns the time, for `end_fetch`, or None if this fetch is not one that the loop waits for.

        `phase` is that of the pass, or None for one that belongs to whatever phase is under way.
        """
        if phase is not None:
            phase.by_hand = by_hand
        if threading.get_ident() != self.thread:
            if phase is not None and self.active and phase not in self._phases:
                phase.thread = threading.get_ident()
                self._background.setdefault(phase)
                self._slow_path_due = 0.0
            return None
        if self.fetching or not self.active:
            return None
        if phase is not None:
            self.enter(phase).batch_unused = True
        while phase is None and self._phases and (self._phases[-1].of_pass or self.phase in IMPLICIT):
            self.leave(self._phases[-1])
        self.fetching = True
        self._slots[FETCHING] = 1.0
        if self.devices.active and not self._phases:
            self.devices.fetch_began()
        return monotonic() + self._epoch

    def end_fetch(self, began: float, batches: int) -> float:
        """Returns how long it took. `batches` is how many the pass has given so far."""
        now = monotonic() + self._epoch
        self.fetching = False
        self._slots[PROGRESS_TIME] = now
        self._slots[FETCHING] = 0.0
        self._slots[BATCHES] = batches
        if not self.times_fetches and not self.evaluating:
            self.times_fetches = True
            self._wait = 0.0
            self._no_wait = 0.0
        self._wait += now - began
        if self.devices.active and not self._phases:
            self.devices.fetch_ended()
        if now > self._tick_due:
            self._tick(now)
        return now - began

    def abandon_fetch(self) -> None:
        self.fetching = False
        self._slots[FETCHING] = 0.0

    # What the collector judges stalls by

    def note_progress(self, batches: int = 0) -> None:
        """Work that is neither a step nor a fetch. `batches` are those that no fetch has brought."""
        self._slots[PROGRESS_TIME] = monotonic() + self._epoch
        self._slots[BATCHES] += batches

    def forget_batches(self) -> None:
        """A pass is over, and what follows it need not keep its pace."""
        self._slots[BATCHES] = 0.0

    def note_pause(self, seconds: float) -> None:
        """From the sampler: the script has been at a prompt or in a debugger, which is no step's time."""
        self._paused_seconds += seconds

    def follow_thread(self, thread: int) -> None:
        self.thread = thread

    # The end

    def close(self, seconds: float) -> None:
        """Record what is under way, wait that long at most for values on devices, and take no more."""
        for phase in self._phases[::-1]:
            self.leave(phase)
        self.abandon()
        self.devices.close(seconds)

    def abandon(self) -> None:
        self.active = False
        self._slow_path_due = 0.0
        self._slots = memoryview(bytearray(self._slots)).cast("d")  # a forked child shares the page

    def _prepare_step(self, now: float, loss: Any, metrics: dict[str, Any]) -> bool:
        """All that a step needs only now and then. Returns whether it is a training step."""
        if not self.active:
            return False
        if self._background and self._background.take_step(
            self.metrics, self.step_time, self.number, {"loss": loss, **metrics}
        ):
            return False
        self.thread = threading.get_ident()
        self._tick(now)
        if self._phases and self.thread == self._stepping_thread:
            self._move_other_threads_phases_aside()
        # A second step on one batch of a wrapped pass means that the script has broken out of that loop
        # and kept its iterator. Where the training loop is wrapped too, its next fetch ends the phase.
        was_left = self._phases and self._phases[-1].of_pass and not self._phases[-1].batch_unused
        if was_left and not self.times_fetches:
            self.leave(self._phases[-1])
        if self.evaluating:
            self._add_to_averages(now, {"loss": loss, **metrics})
            return False
        if self.phase == tables.CHECKPOINT:
            self._credit_phase(now)
        elif self._phases:
            self._phases.clear()
            self._phase_changed(now)
        self._skip_pause(now)
        self._stepping_thread = self.thread
        self._slow_path_due = 0.0 if self._phases or self._background else self._tick_due
        if self._is_step_requested:
            self._is_step_requested = False
            self._events.on_requested_step()
        return True

    def _move_other_threads_phases_aside(self) -> None:
        """Training has gone on, so it did not wait for them."""
        for phase in self._phases[:]:
            if phase.thread != self.thread and phase.name not in IMPLICIT:
                self.cancel(phase)
                self._background[phase] = None
                if phase.name in EVALUATION_PREFIXES:
                    self._background[phase] = self._average
                    self._average = None

    def _skip_pause(self, now: float) -> None:
        seconds = self._paused_seconds
        self._paused_seconds = 0.0
        if seconds and not self._phases:
            self._began = min(self._began + seconds, now)

    def _add_to_averages(self, now: float, values: dict[str, Any]) -> None:
        phase = self.evaluation_phase
        assert phase
        prefix = EVALUATION_PREFIXES[phase.name]
        if not self._average or (self._average.prefix, self._average.time) != (prefix, self.step_time):
            self._average = Average(self.metrics, prefix, self.step_time, self.number)
        self._average.add(values, phase.samples)
        self._events.on_validation_value(values["loss"])
        self.note_progress(0 if phase.of_pass else 1)
        phase.batch_unused = False
        if phase.by_hand:
            self.leave(phase)

    def _tick(self, now: float) -> None:
        if now > self._tick_due and threading.get_ident() == self.thread:
            self._tick_due = now + _TICK_SECONDS
            self._events.on_tick(now)

    def _given_number(self, step: Any) -> int:
        if type(step) is int and abs(step) <= 2**53:
            return step
        with contextlib.suppress(Exception):  # it may be anything
            if not self.devices.holds(step):
                number = int(step) if isinstance(step, float) else operator.index(step)
                if abs(number) <= 2**53:
                    return number
        warn_once("step", "step= takes a whole number that lies on the CPU; counting on from the last step")
        return self.number + 1

    def _credit_phase(self, now: float) -> None:
        """Give the time since the last switch to the innermost phase, and take it from the step."""
        self._skip_pause(now)
        if self._phases:
            seconds = max(now - max(self._switched, self.step_time), 0.0)
            self._phases[-1].seconds += seconds
            self._began += seconds
        self._switched = now

    def _phase_changed(self, now: float) -> None:
        self.evaluating = any(phase.name in EVALUATION_PREFIXES for phase in self._phases)
        self._status_page.set_phase(self.phase, now)
        self.devices.phase_changed()
        self._slow_path_due = 0.0
