"""What a container's latest items hold, and how many steps a graph reaches back."""

import heapq
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from watchtrain.trainer.inspection import graphs, objects
from watchtrain.trainer.probes.variables import Kind, graph_node, kind_of, newest

CONTAINERS = ("list", "dict", "deque", "set")

_SAMPLED_ITEMS = 6
_MAX_PARTS = 16
_MAX_VISITED_PARTS = 64
_MAX_DEPTH = 3
_MAX_HOPS = 300
_MAX_COUNTED_NODES = 500
_MAX_BYTES_BEHIND_A_NUMBER = 2**20


class Contents(NamedTuple):
    item_bytes: float = 0.0  # the mean, of memory that the items do not share with each other
    device: str = "cpu"
    has_tensors: bool = False
    newest_node: int | None = None  # the sequence number of the latest graph's last node


def contents(value: Any, kind: Kind) -> Contents:
    items = newest(value, kind, _SAMPLED_ITEMS) if kind in CONTAINERS else [value]
    sizes: dict[int, int] = {}
    owners: dict[int, set[int]] = {}
    device = "cpu"
    has_tensors = False
    nodes = []
    for index, item in enumerate(items):
        for part, part_kind in _buffers(item):
            key, size = _memory(part, part_kind)
            sizes[key] = size
            owners.setdefault(key, set()).add(index)
            if part_kind == "tensor":
                has_tensors = True
                device = device if part.is_cpu else part.device.type
                if (node := graph_node(part)) is not None:
                    nodes.append(node._sequence_nr())
    # Two neighbours may share a state, as transitions do; what more of them share was there before.
    own = sum(size for key, size in sizes.items() if len(owners[key]) <= 2)
    return Contents(own / max(len(items), 1), device, has_tensors, max(nodes, default=None))


def graph_of(item: Any) -> Any:
    """The `grad_fn` of the first tensor in an item that has one."""
    found = (graph_node(part) for part, kind in _buffers(item) if kind == "tensor")
    return next((node for node in found if node is not None), None)


def graph_size(node: Any) -> int:
    return sum(1 for _ in graphs.nodes(node, _MAX_COUNTED_NODES))


def steps_reached(start: Any, step_nodes: float, enough: int, passed: set[Any]) -> int:
    """In how many different steps the nodes on the way back from this one were made, the oldest first.

    An ordinary loss stays within one. One old node, such as a view made before the loop, adds only one.
    `passed` are the nodes that have led nowhere for another variable.
    """
    latest = start._sequence_nr()
    steps = set()
    seen = {start}
    waiting = [(latest, id(start), start)]
    while waiting and len(seen) < _MAX_HOPS and start not in passed:
        number, _, node = heapq.heappop(waiting)
        steps.add((latest - number) // step_nodes)
        if len(steps) >= enough:
            return enough
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen and graphs.leaf_of(earlier) is None:
                seen.add(earlier)
                heapq.heappush(waiting, (earlier._sequence_nr(), id(earlier), earlier))
    passed |= seen
    return len(steps)


def _buffers(item: Any) -> Iterator[tuple[Any, Kind]]:
    """The tensors, arrays and bytes near the top of an item."""
    queue = [(item, 0)]
    for part, depth in queue:
        kind = kind_of(part)
        if kind in ("tensor", "array", "bytes"):
            yield part, kind
        elif depth < _MAX_DEPTH and len(queue) < _MAX_VISITED_PARTS and kind == "object":
            queue += [(inner, depth + 1) for _, inner in objects.attributes(part, _MAX_PARTS)]
        elif depth < _MAX_DEPTH and len(queue) < _MAX_VISITED_PARTS and kind not in ("", "code"):
            queue += [(inner, depth + 1) for inner in newest(part, kind, _MAX_PARTS)]


def _memory(part: Any, kind: Kind) -> tuple[int, int]:
    """What tells its memory from others', and the size of it."""
    if kind == "bytes":
        return id(part), (bytes if objects.is_a(part, bytes) else bytearray).__len__(part)
    if kind == "array":
        array = sys.modules["numpy"].ndarray
        base = array.base.__get__(part)
        whole = base if kind_of(base) == "array" else part
        return id(whole), array.nbytes.__get__(whole)
    if (
        part._python_dispatch
        or part.layout is not sys.modules["torch"].strided
        or part.is_meta
        or part.is_nested
    ):
        return id(part), 0
    try:
        storage = part.untyped_storage()
        # On the CPU some losses keep the storage of their unreduced values; a list of those is harmless.
        is_number = part.numel() == 1 and storage.nbytes() < _MAX_BYTES_BEHIND_A_NUMBER
        # Not by `data_ptr`, which would make a copy-on-write tensor copy its memory.
        return storage._cdata, part.element_size() if is_number else storage.nbytes()
    except (RuntimeError, NotImplementedError):  # it wraps other tensors, or its device has no storage
        return id(part), 0
