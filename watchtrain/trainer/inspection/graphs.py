"""Looks at autograd graphs without running them."""

import sys
from collections.abc import Iterator
from typing import Any

from watchtrain.trainer.inspection import tensors

# A node takes about a microsecond to visit, and the largest models have some thousands.
MAX_NODES = 10_000
_KEEPING_THE_VALUE = ("ToCopyBackward0", "CloneBackward0", "ViewBackward0", "SqueezeBackward0")


def nodes_built() -> int:
    """How many autograd nodes this thread has made; each node's `_sequence_nr()` is its place among them."""
    count: int = sys.modules["torch"]._C._autograd._get_sequence_nr()
    return count


def nodes(start: Any, limit: int = MAX_NODES) -> Iterator[Any]:
    """From a `grad_fn` towards the inputs, the nearest first."""
    seen = {start}
    queue = [] if start is None else [start]
    for node in queue:
        yield node
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen and len(seen) < limit:
                seen.add(earlier)
                queue.append(earlier)


def scaling_of(node: Any) -> tuple[float | None, Any] | None:
    """If this node multiplies one earlier node by a constant: the factor, and that node.

    The factor is None if it lies on a GPU. Ask before the backward pass, which frees it.
    """
    kind = type(node).__name__
    earlier = [found for found, _ in node.next_functions]
    if kind in ("NegBackward0", "RsubBackward1"):
        return -1.0, earlier[0]
    if kind in _KEEPING_THE_VALUE:
        return 1.0, earlier[0]
    is_product = kind in ("MulBackward0", "MulBackward1")
    if is_product and earlier[0] is None:
        return _constant(node, "self"), earlier[1]
    if not (is_product or kind in ("DivBackward0", "DivBackward1")) or any(earlier[1:]):
        return None
    constant = _constant(node, "other")
    return (constant if is_product or not constant else 1 / constant), earlier[0]


def summands_of(node: Any) -> list[tuple[float, Any]]:
    """If this node adds or subtracts: the earlier nodes, each with its factor."""
    kind = type(node).__name__
    if kind not in ("AddBackward0", "AddBackward1", "SubBackward0", "SubBackward1"):
        return []
    factors = 1.0, float(node._saved_alpha) * (1 if kind.startswith("Add") else -1)
    pairs = zip(factors, node.next_functions, strict=False)
    return [(factor, earlier) for factor, (earlier, _) in pairs if earlier is not None]


def _constant(node: Any, name: str) -> float | None:
    if getattr(getattr(node, f"_raw_saved_{name}", None), "unpack_hook", None):
        return None  # reading it would run the script's hook
    try:
        saved = getattr(node, f"_saved_{name}")
    except RuntimeError:  # it was freed or overwritten, as the script's own backward pass is about to say
        return None
    if not tensors.is_tensor(saved):
        return float(saved)
    value = tensors.value_of(saved)
    return value if type(value) is float else None


def leaf_of(node: Any) -> Any:
    """The tensor whose gradient this node accumulates, or None."""
    return node.variable if type(node).__name__ == "AccumulateGrad" else None


def is_weight(leaf: Any) -> bool:
    return issubclass(type(leaf), sys.modules["torch"].nn.Parameter)


def weights_in(start: Any) -> Iterator[Any]:
    """The parameters that a backward pass from this node reaches."""
    return filter(is_weight, map(leaf_of, nodes(start)))
