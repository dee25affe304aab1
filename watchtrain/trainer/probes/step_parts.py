"""How long the forward pass, the backward pass and the update take.

Only on the CPU: for a GPU, the host's time is that of queueing the work.
"""

from time import monotonic
from typing import Any

from watchtrain.trainer.events import Batch, Evaluation, Listener, ModelCall
from watchtrain.trainer.recorder import Recorder


class StepPartsProbe(Listener):
    subject = "the parts of a step"

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._is_timed = False
        # Each is zero unless that part is under way. The fetch's end stands in for an unseen forward pass.
        self._fetched = 0.0
        self._forward_began = 0.0
        self._backward_began = 0.0
        self._update_began = 0.0

    def on_batch_fetched(self) -> None:
        self._fetched = monotonic()
        self._forward_began = 0.0

    def on_training_forward(self, call: ModelCall, batch: Batch | None) -> bool:
        self._forward_began = self._forward_began or monotonic()
        return False

    def on_evaluation_ended(self, evaluation: Evaluation) -> None:
        self._forget_forward()

    def on_save_began(self) -> None:
        self._forget_forward()

    def on_training_backward(self, loss: Any) -> None:
        self._is_timed = loss.is_cpu and not self._recorder.script_times_parts
        self._backward_began = self._count("forward_seconds", self._forward_began or self._fetched)
        self._fetched = 0.0
        self._forward_began = 0.0

    def on_backward_ended(self, loss: Any, value: Any) -> None:
        self._count("backward_seconds", self._backward_began)
        self._backward_began = 0.0

    def on_update_began(self) -> None:
        self._update_began = monotonic()

    def on_training_update(self, optimizer: Any, discarded_batches: int) -> None:
        self._count("optimizer_seconds", self._update_began)
        self._update_began = 0.0

    def on_framework_update(self) -> None:
        self._count("optimizer_seconds", self._update_began)
        self._update_began = 0.0

    def _forget_forward(self) -> None:
        self._fetched = 0.0
        self._forward_began = 0.0

    def _count(self, label: str, began: float) -> float:
        now = monotonic()
        if began and self._is_timed:
            self._recorder.outbox.count(label, now - began)
        return now
