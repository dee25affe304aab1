"""One pass over some data: times each fetch, and tells the recorder where epochs begin and end."""

from watchtrain.records import tables
from watchtrain.trainer.phases import Phase
from watchtrain.trainer.recorder import Recorder


class PassHistory:
    """What a run's earlier passes were like. It tells an evaluation that was given no phase."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.has_epochs = False  # a pass has held steps
        self.stepped_batches = 0  # batches that a step followed, since the last pass without steps


class Pass:
    def __init__(self, history: PassHistory, phase: str | None) -> None:
        recorder = history.recorder
        self.phase = None if phase is None or phase == tables.TRAINING else Phase(phase, of_pass=True)
        self.batches = 0
        self._history = history
        self._recorder = recorder
        self._began = recorder.outbox.now()
        self._step_time_before = recorder.step_time
        self._latest_step_time = recorder.step_time
        self._follows_epoch = recorder.phase == tables.BETWEEN_EPOCHS
        self._wait_seconds = 0.0
        self._first_wait_seconds = 0.0
        self._is_timed = False
        self._weighed: Phase | None = None

    def begin_fetch(self, *, by_hand: bool = False) -> float | None:
        """Also before the iterator is made, which starts the workers. Pass the result to the next two."""
        began = self._recorder.begin_fetch(self.phase, by_hand=by_hand)
        if began is not None and self._recorder.step_time != self._latest_step_time:
            self._latest_step_time = self._recorder.step_time
            self._history.stepped_batches += 1
        return began

    def end_opening(self, began: float | None) -> None:
        self._add_wait(began)
        if self.phase:  # the script may not use the iterator for a while
            self._recorder.leave(self.phase, for_good=False)

    def end_fetch(self, began: float | None, *, gave_batch: bool) -> None:
        self.batches += gave_batch
        self._add_wait(began)

    def weigh(self, samples: int) -> None:
        """Values that the script gives next, in validation or test, are those of so many samples."""
        self._weighed = self.phase or self._recorder.evaluation_phase
        if self._weighed:
            self._weighed.samples = samples

    def close(self, *, exhausted: bool = False) -> None:
        if self._weighed:
            self._weighed.samples = 0
        was_timed = self._is_timed
        self._is_timed = False
        if was_timed:
            self._recorder.forget_batches()
        if self.phase:
            self._recorder.leave(self.phase)
        elif was_timed and self._recorder.active and self._recorder.phase == tables.TRAINING:
            self._end_epoch(exhausted)

    def enter_late(self, phase: Phase) -> None:
        """Give the phase all that the pass has taken, unless it has held a step."""
        if self._held_steps():
            self._recorder.enter(phase)
        else:
            self._recorder.enter_late(phase, self._began, self._wait_seconds)

    def _held_steps(self) -> bool:
        return self._recorder.step_time != self._step_time_before

    def _add_wait(self, began: float | None) -> None:
        if began is not None:
            self._is_timed = True
            self._wait_seconds += self._recorder.end_fetch(began, self.batches)
            if self.batches <= 1:
                self._first_wait_seconds = self._wait_seconds

    def _end_epoch(self, exhausted: bool) -> None:
        recorder = self._recorder
        history = self._history
        if self._held_steps():
            now = recorder.outbox.now()
            row = now, recorder.number, now - self._began, self.batches, self._first_wait_seconds
            recorder.outbox.row(tables.EPOCHS, "", tables.EPOCH_COLUMNS, row)
        elif not exhausted:
            return
        else:
            # A pass with no step is an evaluation if other passes hold steps. But where each step has
            # such a pass, it goes over the parts of one batch.
            stepped_batches = history.stepped_batches
            history.stepped_batches = 0
            if stepped_batches <= 1 and not (self._follows_epoch and history.has_epochs):
                return
            validation = Phase(tables.VALIDATION)
            self.enter_late(validation)
            recorder.leave(validation)
        history.has_epochs = True
        recorder.enter(Phase(tables.BETWEEN_EPOCHS))
