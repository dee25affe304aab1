"""Without the hooks, the only sign of validation with autograd on is a value that comes with a graph."""

from typing import Any

from watchtrain.common.user_code import users_line
from watchtrain.records.observations import ValidationWithGrad
from watchtrain.trainer.events import Listener
from watchtrain.trainer.inspection import graphs, tensors
from watchtrain.trainer.recorder import Recorder

# Weights that are copied or stepped within the graph are being adapted, as in meta-learning.
_ADAPTING_NODES = ("SubBackward", "CloneBackward")


class ValidationValueProbe(Listener):
    subject = "the check for validation with autograd on"

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._has_looked = False

    def on_validation_value(self, value: Any) -> None:
        if self._has_looked or not tensors.is_tensor(value):
            return
        with tensors.without_overrides():
            node = value.grad_fn
        if node is not None:
            self._has_looked = True
            if _is_needless(node):
                outbox = self._recorder.outbox
                outbox.post(ValidationWithGrad(outbox.rank, self._recorder.number, users_line()))


def _is_needless(start: Any) -> bool:
    """Not so if an input needs its gradient, as for a physical law's residual or an attack."""
    has_weights = False
    for node in graphs.nodes(start):
        for earlier, _ in node.next_functions:
            if (leaf := graphs.leaf_of(earlier)) is not None:
                if not graphs.is_weight(leaf) or type(node).__name__.startswith(_ADAPTING_NODES):
                    return False
                has_weights = True
    return has_weights
