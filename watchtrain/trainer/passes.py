"""One pass over some data: times each fetch, and tells the recorder where epochs begin and end."""

from collections.abc import Callable
from typing import Any, TypeVar

from watchtrain.records import tables
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.phases import Phase
from watchtrain.trainer.recorder import Recorder

_Result = TypeVar("_Result")


class Pass:
    def __init__(self, recorder: Recorder, phase: str | None) -> None:
        self.phase = None if phase in (None, tables.TRAINING) else Phase(str(phase), of_pass=True)
        self.batches = 0
        self._recorder = recorder
        self._began = recorder.outbox.now()
        self._step_time = self._latest_step_time = recorder.step_time
        self._follows_epoch = recorder.phase == tables.BETWEEN_EPOCHS
        self._wait_seconds = self._first_wait_seconds = 0.0
        self._timed = False

    def open(self, make_iterator: Callable[[Any], _Result], source: Any) -> _Result:
        """Making the iterator starts the loader's workers, which is part of the first wait."""
        try:
            return self._timed_call(make_iterator, source, 0)
        finally:
            if self.phase:
                self._recorder.leave(self.phase, for_good=False)

    def fetch(self, next_batch: Callable[[Any], _Result], iterator: Any) -> _Result:
        try:
            return self._timed_call(next_batch, iterator, 1)
        except StopIteration:
            self.close(exhausted=True)
            raise

    def close(self, *, exhausted: bool = False) -> None:
        try:
            if self._timed:
                self._recorder.forget_batches()
            if self.phase:
                self._recorder.leave(self.phase)
            elif self._timed and self._recorder.active and self._recorder.phase == tables.TRAINING:
                self._end_epoch(exhausted)
        except Exception as error:
            warn_of_fault(error)
        self._timed = False

    def _timed_call(self, call: Callable[[Any], _Result], argument: Any, batches: int) -> _Result:
        try:
            began = self._recorder.begin_fetch(self.phase)
        except Exception as error:
            warn_of_fault(error)
            began = None
        if began is None:
            return call(argument)
        if self._recorder.step_time != self._latest_step_time:
            self._latest_step_time = self._recorder.step_time
            self._recorder.stepped_batches += 1
        try:
            return call(argument)
        finally:
            self.batches += batches
            self._timed = True
            try:
                self._wait_seconds += self._recorder.end_fetch(began, self.batches)
            except Exception as error:
                warn_of_fault(error)
            if self.batches <= 1:
                self._first_wait_seconds = self._wait_seconds

    def _end_epoch(self, exhausted: bool) -> None:
        recorder = self._recorder
        now, batches = recorder.outbox.now(), self.batches - exhausted
        if recorder.step_time != self._step_time:
            row = now, recorder.number, now - self._began, batches, self._first_wait_seconds
            recorder.outbox.row(tables.EPOCHS, "", tables.EPOCH_COLUMNS, row)
            recorder.steps_in_passes = True
            recorder.epochs += batches > 1
            recorder.enter(Phase(tables.BETWEEN_EPOCHS))
        elif exhausted:
            # Where other passes hold steps, one with none is an evaluation that was given no phase,
            # unless each step has one: then it goes over the parts of a batch.
            stepped, recorder.stepped_batches = recorder.stepped_batches, 0
            if stepped > 1 or (self._follows_epoch and recorder.steps_in_passes):
                recorder.steps_in_passes = True
                recorder.disown(now - self._began, self._wait_seconds)
                recorder.enter(Phase(tables.BETWEEN_EPOCHS))
