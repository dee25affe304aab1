"""Tells a policy that acts from a model that is trained or validated.

It acts on fresh observations, fewer at a time than it is trained on. No loss is computed from such a call,
and no backward pass uses its graph. Once calls of one shape have shown that, the later ones are rollouts.
"""

import sys
from typing import Any

from watchtrain.records import tables
from watchtrain.trainer.events import ModelCall
from watchtrain.trainer.inspection import graphs, tensors
from watchtrain.trainer.inspection.tensors import Shapes
from watchtrain.trainer.phases import Phase
from watchtrain.trainer.recorder import Recorder

# Each look walks a graph, so a loop in which they find nothing gets only so many.
_MAX_LOOKS = 8
_FIRST_LOOKS = 2
_MAX_SHAPES = 16

CallShape = tuple[Any, bool]  # of the first input, and whether autograd is on


class Rollouts:
    def __init__(self, recorder: Recorder) -> None:
        self.training_rows = 0  # of the latest batch that was trained on
        self.are_known = False
        self.is_looking = False  # at the step under way
        self._recorder = recorder
        self._phase = Phase(tables.ROLLOUT, of_pass=True)
        self._acting: set[CallShape] = set()
        self._looks_left = _MAX_LOOKS
        self._checksums: dict[CallShape, list[float]] = {}  # of the inputs that were looked at

        # The step under way, if it is looked at: its first call with autograd on.
        self._first: CallShape = (), False
        self._first_time = 0.0
        self._first_nodes = range(0)

    def is_acting(self, call: ModelCall) -> bool:
        return shape_of(call) in self._acting

    def is_training(self, call: ModelCall) -> bool:
        """A call on the training batch ends a rollout, also that of a target network."""
        return rows_of(shape_of(call)) == self.training_rows or call.grad_enabled

    def learn(self, shape: CallShape) -> bool:
        """Of calls that gave no loss. Returns whether they may be a policy's."""
        if self.training_rows and rows_of(shape) >= self.training_rows:
            return False
        if self.training_rows and len(self._acting) < _MAX_SHAPES:
            self._acting.add(shape)
            self.are_known = True
        return True

    def enter(self) -> None:
        self._recorder.end_start_up()
        self._recorder.enter(self._phase)

    def leave(self) -> None:
        self._recorder.leave(self._phase)

    def note_further_forward(self, call: ModelCall) -> bool:
        if not self._first_nodes:
            self._first_nodes = range(self._first_nodes.start, graphs.nodes_built())
        self.training_rows = max(self.training_rows, rows_of(shape_of(call)))
        return True

    def note_first_forward(self, call: ModelCall, shapes: Shapes) -> bool:
        """A step's first call with autograd on, without a loader. Returns whether to hear the next."""
        self.is_looking = False
        rows = tensors.rows_of(shapes)
        is_early = self._looks_left > _MAX_LOOKS - _FIRST_LOOKS
        if self._looks_left and (is_early or rows < self.training_rows) and is_observation(call):
            self.is_looking = True
            self._note_checksum(call)
            self._first = shape_of(call)
            self._first_time = self._recorder.outbox.now()
            self._first_nodes = range(graphs.nodes_built(), 0)
            self.training_rows = rows
            return True
        self.training_rows = rows
        return False

    def note_backward(self, loss: Any) -> None:
        first = self._first
        self.is_looking = False
        self._looks_left -= 1
        if rows_of(first) >= self.training_rows:
            return
        checksums = self._checksums.get(first, ())
        if any(node._sequence_nr() in self._first_nodes for node in graphs.nodes(loss.grad_fn)):
            self.training_rows = rows_of(first)
        elif (rows_of(first) == 1 or len(set(checksums)) > 1) and self.learn(first):
            self._recorder.enter_late(self._phase, self._first_time, 0.0)
            self.leave()

    def _note_checksum(self, call: ModelCall) -> None:
        """Validation that forgets `no_grad` also has unused graphs, but the same batch each time."""
        checksums = self._checksums.setdefault(shape_of(call), [])

        def add(checksum: float) -> None:
            checksums.append(checksum)
            if (
                len(checksums) == 2 and checksums[0] != checksum
            ):  # from a GPU, it may come after the last look
                self._looks_left = max(self._looks_left, 1)

        if len(checksums) < 2 and (found := tensors.checksum(tensors.tensors_in(call.inputs)[0])) is not None:
            self._recorder.read(found, add)


def shape_of(call: ModelCall) -> CallShape:
    shapes = tensors.shapes_of(tensors.tensors_in(call.inputs))
    return shapes[:1], call.grad_enabled


def rows_of(shape: CallShape) -> int:
    return tensors.rows_of(shape[0])


def is_observation(call: ModelCall) -> bool:
    """A slice of a larger tensor is a data set's, and whole numbers in rows are the tokens of a text."""
    for first in tensors.tensors_in(call.inputs)[:1]:
        is_slice = first._base is not None and first._base.numel() > first.numel()
        is_text = first.dtype is sys.modules["torch"].int64 and first.dim() > 1
        return not (is_slice or is_text or first.is_nested)
    return False
