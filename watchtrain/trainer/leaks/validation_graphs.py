"""Without hooks, the only sign of validation with autograd on is a value that comes with a graph."""

from collections.abc import Mapping
from typing import Any

from watchtrain.common.user_code import users_line
from watchtrain.records.observations import ValidationWithGrad
from watchtrain.trainer import graphs
from watchtrain.trainer.recorder import Recorder

_PREFIXES = ("val_", "val/", "valid", "eval", "test_", "test/")
# Weights that are copied or stepped within the graph are being adapted, as in meta-learning.
_ADAPTING_NODES = ("SubBackward", "CloneBackward")


class ValidationGraphCheck:
    def __init__(self, recorder: Recorder) -> None:
        self.done = False
        self._recorder = recorder

    def logged(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if type(value) is not float and isinstance(name, str) and name.startswith(_PREFIXES):
                self.evaluated(value)

    def evaluated(self, value: Any) -> None:
        node = None if self.done else getattr(value, "grad_fn", None)
        if node is not None:
            self.done = True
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
