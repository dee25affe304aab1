"""Looks at autograd graphs without running them or unpacking what they have saved."""

import sys
from collections.abc import Iterator
from typing import Any

MAX_NODES = 20_000


def nodes_built() -> int:
    """How many autograd nodes this thread has made; each node's `_sequence_nr()` is its place among them."""
    count: int = sys.modules["torch"]._C._autograd._get_sequence_nr()
    return count


def nodes(start: Any, most: int = MAX_NODES) -> Iterator[Any]:
    """From a `grad_fn` towards the inputs, the nearest first."""
    seen = {start}
    queue = [] if start is None else [start]
    for node in queue:
        yield node
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen and len(seen) < most:
                seen.add(earlier)
                queue.append(earlier)


def leaf_of(node: Any) -> Any:
    """The tensor whose gradient this node accumulates, or None."""
    return node.variable if type(node).__name__ == "AccumulateGrad" else None


def leaves(start: Any) -> Iterator[Any]:
    return (leaf for node in nodes(start) if (leaf := leaf_of(node)) is not None)


def is_weight(leaf: Any) -> bool:
    return isinstance(leaf, sys.modules["torch"].nn.Parameter)


def is_capturing(tensor: Any) -> bool:
    """Whether work on this tensor would become part of a CUDA graph."""
    return bool(tensor.is_cuda and sys.modules["torch"].cuda.is_current_stream_capturing())
