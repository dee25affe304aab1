"""The shapes and sizes of batches."""

import sys
from collections import deque
from collections.abc import Mapping
from typing import Any

from watchtrain.records.observations import BatchShape, LargestBatch
from watchtrain.trainer.recorder import Recorder

Shapes = tuple[Any, ...]

_MAX_TENSORS = 8
_MAX_DEPTH = 3
_USUAL_BATCHES = 64


def tensors_in(batch: Any, tensor_type: type, depth: int = _MAX_DEPTH) -> list[Any]:
    """The first few tensors in a tuple, a dict or an object, however nested."""
    if isinstance(batch, tensor_type):
        return [batch]
    if isinstance(batch, (list, tuple)):
        parts: Any = batch
    elif isinstance(batch, dict):
        parts = dict.values(batch)
    elif isinstance(batch, (str, int, float, type, sys.modules["torch"].nn.Module)):
        return []
    else:
        fields = getattr(batch, "__dict__", None)
        parts = fields.values() if isinstance(fields, Mapping) else ()
    found = []
    for index, part in enumerate(parts):
        if isinstance(part, tensor_type):
            found.append(part)
        elif depth > 1:
            found += tensors_in(part, tensor_type, depth - 1)
        if len(found) >= _MAX_TENSORS or index >= 2 * _MAX_TENSORS:
            break
    return found


def shapes_of(tensors: list[Any]) -> Shapes:
    try:
        return tuple([tensor.shape for tensor in tensors])
    except RuntimeError:  # a nested tensor has none
        return ()


def shapes_text(shapes: Shapes) -> str:
    return ", ".join("×".join(map(str, shape)) for shape in shapes if shape)


def size_of(tensors: list[Any]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


class Batches:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._described: set[str] = set()
        self._sizes: deque[int] = deque(maxlen=_USUAL_BATCHES)
        self._largest: tuple[int, Shapes, int] = 0, (), 0  # its size, shapes and step
        self._count = 0

    def describe(self, phase: str, shapes: Shapes) -> None:
        if shapes and phase not in self._described:
            self._described.add(phase)
            self._recorder.outbox.post(BatchShape(self._recorder.outbox.rank, phase, shapes_text(shapes)))

    def add_training_batch(self, shapes: Shapes, size_bytes: int) -> None:
        """Called before the forward pass, which an outsized batch may not survive."""
        self._count += 1
        self._sizes.append(size_bytes)
        if size_bytes > self._largest[0]:
            self._largest = size_bytes, shapes, self._recorder.number + 1
        elif self._count & (self._count - 1) or not self._largest[0]:
            return  # the usual size is brought up to date ever more rarely
        largest, shapes, step = self._largest
        usual = sorted(self._sizes)[(len(self._sizes) - 1) // 2]
        outbox = self._recorder.outbox
        outbox.post(LargestBatch(outbox.rank, shapes_text(shapes), largest, usual, step))
