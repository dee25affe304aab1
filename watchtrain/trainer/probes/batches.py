"""The shapes and sizes of batches."""

from collections import deque

from watchtrain.records import tables
from watchtrain.records.observations import BatchShape, LargestBatch
from watchtrain.trainer.events import Batch, Evaluation, Listener
from watchtrain.trainer.inspection.tensors import shapes_text
from watchtrain.trainer.recorder import Recorder

_USUAL_BATCHES = 64


class BatchProbe(Listener):
    subject = "the sizes of batches"

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._described: set[str] = set()
        self._sizes: deque[int] = deque(maxlen=_USUAL_BATCHES)
        self._count = 0
        self._largest = Batch((), 0)
        self._largest_step = 0
        self._first_evaluated: Batch | None = None

    def on_training_batch(self, batch: Batch) -> None:
        """It comes before the forward pass, which an outsized batch may not survive."""
        self._count += 1
        self._sizes.append(batch.size_bytes)
        if batch.size_bytes > self._largest.size_bytes:
            self._describe(tables.TRAINING, batch)
            self._largest = batch
            self._largest_step = self._recorder.number + 1
        elif self._count & (self._count - 1) or not self._largest.size_bytes:
            return  # the usual size is brought up to date only when the count has doubled
        usual = sorted(self._sizes)[(len(self._sizes) - 1) // 2]
        shape = shapes_text(self._largest.shapes)
        outbox = self._recorder.outbox
        outbox.post(LargestBatch(outbox.rank, shape, self._largest.size_bytes, usual, self._largest_step))

    def on_evaluation_batch(self, evaluation: Evaluation, batch: Batch) -> None:
        if evaluation.batches == 1:
            self._first_evaluated = batch

    def on_evaluation_ended(self, evaluation: Evaluation) -> None:
        if self._first_evaluated and evaluation.batches:
            self._describe(tables.VALIDATION, self._first_evaluated)

    def _describe(self, phase: str, batch: Batch) -> None:
        if batch.shapes and phase not in self._described:
            self._described.add(phase)
            outbox = self._recorder.outbox
            outbox.post(BatchShape(outbox.rank, phase, shapes_text(batch.shapes)))
