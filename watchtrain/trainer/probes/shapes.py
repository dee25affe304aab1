"""Times the steps whose input has a shape not seen before, under `cudnn.benchmark` or `torch.compile`."""

import sys
from collections import deque
from time import monotonic
from typing import Any, NamedTuple

from watchtrain.common.user_code import users_line
from watchtrain.records.observations import ShapeCosts
from watchtrain.records.stacks import Frame
from watchtrain.trainer.events import Batch, Listener, ModelCall
from watchtrain.trainer.inspection import modules, objects
from watchtrain.trainer.inspection.tensors import Shapes, shapes_text
from watchtrain.trainer.recorder import Recorder

_MAX_SHAPES = 4096
_WINDOW_STEPS = 100
_POST_SECONDS = 1.0


class _Step(NamedTuple):
    seconds: float
    is_new: bool
    compile_seconds: float


class ShapeProbe(Listener):
    subject = "the check for changing shapes"

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._seen: dict[Shapes, None] = {}
        self._latest: Shapes = ()
        self._cudnn_tunes = False
        self._compiles = False
        self._where: Frame | None = None
        self._window: deque[_Step] = deque(maxlen=_WINDOW_STEPS)
        self._steps_left = 0  # until the latest new shape has left the window
        self._posted = 0.0
        # The step under way.
        self._began = 0.0
        self._is_new = False
        self._compile_seconds = 0.0

    def on_training_forward(self, call: ModelCall, batch: Batch | None) -> bool:
        """The model's own input counts, where it is a tensor: the loop may have resized the batch."""
        first: Any = call.inputs[0] if call.inputs else None
        is_plain = type(first) is sys.modules["torch"].Tensor and not first.is_nested
        shapes = (first.shape,) if is_plain else batch and batch.shapes
        self._began = self._began or monotonic()
        if shapes and shapes != self._latest:
            self._latest = shapes
            if shapes not in self._seen:
                self._note_new(shapes)
                self._cudnn_tunes = self._cudnn_tunes or (is_plain and _is_tuned_by_cudnn(call.module, first))
                self._where = users_line() if self._cudnn_tunes else self._where
        return False

    def on_compiled(self, seconds: float) -> None:
        self._compiles = True
        self._recorder.outbox.count("compile_seconds", seconds)
        if not self._recorder.evaluating:
            self._compile_seconds += seconds
            self._where = users_line()

    def on_training_update(self, optimizer: Any, discarded_batches: int) -> None:
        if self._is_new and (self._cudnn_tunes or self._compiles):
            self._steps_left = _WINDOW_STEPS + 1
        if self._steps_left and self._began:
            self._steps_left -= 1
            now = monotonic()
            self._window.append(_Step(now - self._began, self._is_new, self._compile_seconds))
            if self._compile_seconds or not self._steps_left or now - self._posted > _POST_SECONDS:
                self._posted = now
                self._post()
        self._began = 0.0
        self._is_new = False
        self._compile_seconds = 0.0

    def _note_new(self, shapes: Shapes) -> None:
        self._is_new = bool(self._seen)
        if len(self._seen) >= _MAX_SHAPES:
            del self._seen[next(iter(self._seen))]
        self._seen[shapes] = None

    def _post(self) -> None:
        new = [step for step in self._window if step.is_new]
        costs = ShapeCosts(
            self._recorder.outbox.rank,
            self._recorder.number + 1,
            shapes=len(self._seen),
            examples=tuple(map(shapes_text, list(self._seen)[-3:])),
            cudnn_tunes=self._cudnn_tunes,
            steps=len(self._window),
            seconds=sum(step.seconds for step in self._window),
            new_steps=len(new),
            new_seconds=sum(step.seconds for step in new),
            compiled_steps=sum(step.compile_seconds > 0 for step in new),
            compile_seconds=sum(step.compile_seconds for step in new),
            where=self._where,
        )
        self._recorder.outbox.post(costs)


def _is_tuned_by_cudnn(model: Any, first_input: Any) -> bool:
    torch = sys.modules["torch"]
    if not (first_input.is_cuda and torch.backends.cudnn.benchmark and torch.backends.cudnn.enabled):
        return False
    return any(objects.is_a(layer, torch.nn.modules.conv._ConvNd) for _, layer in modules.layers(model))
