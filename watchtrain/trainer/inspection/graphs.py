"""Looks at autograd graphs without running them or unpacking what they have saved."""

import sys
from collections.abc import Iterator
from typing import Any

# A node takes about a microsecond to visit, and the largest models have some thousands.
MAX_NODES = 10_000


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


def leaf_of(node: Any) -> Any:
    """The tensor whose gradient this node accumulates, or None."""
    return node.variable if type(node).__name__ == "AccumulateGrad" else None


def is_weight(leaf: Any) -> bool:
    return issubclass(type(leaf), sys.modules["torch"].nn.Parameter)


def weights_in(start: Any) -> Iterator[Any]:
    """The parameters that a backward pass from this node reaches."""
    return filter(is_weight, map(leaf_of, nodes(start)))
