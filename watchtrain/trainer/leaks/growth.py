"""Compares the user's variables from one look to the next, and decides which of them leak."""

import sys
import time
from collections import deque
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from watchtrain.records.observations import Leak
from watchtrain.trainer import graphs
from watchtrain.trainer.leaks import contents, sources, variables
from watchtrain.trainer.leaks.variables import Variable

# A graph that outlives this many updates is in no later backward pass.
_MIN_STEPS_KEPT = 5
_MIN_ITEMS = 12
# Where only the mean size of a step's graph is known: episodes and sequences differ in length.
_LARGEST_TO_MEAN_STEP = 3
_MIN_GRAPH_LOOKS = 2
_MIN_GROWING_LOOKS = 4
_MIN_GROWING_SECONDS = 2.0
_MIN_BYTES_PER_STEP = 4 * 2**10
_MIN_WORKER_BYTES_PER_SECOND = 256 * 2**10
# Less often than this, it is a sample or a snapshot that the script means to keep.
_MIN_ITEMS_PER_STEP = 0.2
_LARGE_BYTES_PER_STEP = 2**20
_LARGE_BYTES = 2**30
# A cache under random access slows down as it fills.
_STEADY_SHARE = 0.7
_CLEAR_LOOKS = 8
_CLEAR_STEPS = 200
_MAX_TRACKS = 2000
_MAX_LEAKS = 4


class _Sighting(NamedTuple):
    clock: float  # steps in the trainer, seconds in a worker
    seconds: float
    epoch: int
    size: int


@dataclass
class _Track:
    identity: int = 0
    growing: deque[_Sighting] = field(default_factory=lambda: deque(maxlen=8))  # since it last shrank
    first: _Sighting | None = None
    has_shrunk: bool = False
    graph_looks: int = 0
    look: int = 0


class Growth:
    def __init__(self, rank: int, *, worker: bool) -> None:
        self._rank, self._worker = rank, worker
        self._tracks: dict[str, _Track] = {}
        self._leaks: dict[str, tuple[Leak, int, float]] = {}  # with the look and clock of the latest evidence
        self._looks = self._nodes = 0
        self._clock = self._nodes_per_step = self._step_nodes = 0.0  # the mean step, and the largest

    def look(
        self, top: FrameType | None, selves: list[Any], clock: float, epoch: int, most_step_nodes: int = 0
    ) -> list[Leak]:
        """The leaks that are new, have grown or have ended."""
        self._looks += 1
        self._count_nodes(clock)
        self._step_nodes = most_step_nodes or self._nodes_per_step * _LARGEST_TO_MEAN_STEP
        passed: set[Any] = set()
        found: list[Leak] = []
        now = _Sighting(clock, time.monotonic(), epoch, 0)
        with variables.plain_tensors():
            for variable in variables.walk(top, selves):
                if leak := self._examine(variable, now, passed):
                    found.append(leak)
        if len(self._tracks) > _MAX_TRACKS:
            self._tracks = {name: track for name, track in self._tracks.items() if track.look == self._looks}
        return self._news(found, clock)

    def _count_nodes(self, clock: float) -> None:
        if not self._worker and hasattr(sys.modules.get("torch"), "Tensor"):
            nodes, steps = graphs.nodes_built(), clock - self._clock
            self._nodes_per_step = (nodes - self._nodes) / steps if self._looks > 1 and steps > 0 else 0.0
            self._nodes = nodes
        self._clock = clock

    def _examine(self, variable: Variable, now: _Sighting, passed: set[Any]) -> Leak | None:
        name, value, kind, _ = variable
        if kind == "tensor" and value.grad_fn is not None:
            return self._chain(variable, passed)
        if kind in contents.CONTAINERS:
            is_bounded = kind == "deque" and deque.maxlen.__get__(value) is not None
            count = 0 if is_bounded else variables.length(value, kind)
        elif kind == "tensor":
            count = 0 if value.is_nested else value.numel()
        else:
            count = sys.modules["numpy"].ndarray.size.__get__(value) if kind == "array" else 0
        if not count and name not in self._tracks:
            return None
        track = self._track(name)
        before = track.growing[-1].size if track.growing else None
        if before is not None and (
            count < before or (kind in contents.CONTAINERS and id(value) != track.identity)
        ):
            track.growing.clear()
            track.first, track.has_shrunk = None, True
        track.identity = id(value)
        if count == before and track.growing:
            return None
        track.growing.append(now._replace(size=count))
        track.first = track.first or track.growing[-1]
        if before is None or count == before or count < _MIN_ITEMS:
            return None
        held = contents.contents(value, kind)
        if held.newest_node is not None and kind in contents.CONTAINERS:
            return self._kept_graphs(variable, track, held)
        return self._kept_memory(variable, track, held)

    def _track(self, name: str) -> _Track:
        track = self._tracks.get(name) or self._tracks.setdefault(name, _Track())
        track.look = self._looks
        return track

    def _is_recent(self, node: int) -> bool:
        return self._nodes_per_step > 0 and self._nodes - node <= 2 * self._step_nodes

    def _chain(self, variable: Variable, passed: set[Any]) -> Leak | None:
        node = variable.value.grad_fn
        if not self._is_recent(node._sequence_nr()):
            return None
        if contents.steps_reached(node, self._step_nodes, _MIN_STEPS_KEPT, passed) < _MIN_STEPS_KEPT:
            return None
        track = self._track(variable.name)
        track.graph_looks += 1
        if track.graph_looks < _MIN_GRAPH_LOOKS:
            return None
        device = variable.value.device.type
        return self._leak(variable, "chain", 0, 0.0, 0.0, self._nodes_per_step, device)

    def _kept_graphs(self, variable: Variable, track: _Track, held: contents.Contents) -> Leak | None:
        value, kind, count = variable.value, variable.kind, track.growing[-1].size
        if not self._nodes_per_step or held.newest_node is None:
            return None
        oldest = contents.graph_of(variables.oldest(value, kind))
        span = 0 if oldest is None else held.newest_node - oldest._sequence_nr()
        # A list that each validation fills anew is the matter of another finding.
        is_current = self._is_recent(held.newest_node) or len(track.growing) > 2
        if span < _MIN_STEPS_KEPT * self._step_nodes or not is_current:
            return None
        track.graph_looks += 1
        if track.graph_looks < _MIN_GRAPH_LOOKS or self._usage(variable).is_trimmed:
            return None
        rate = _rate(track.growing[0], track.growing[-1]) or count * self._nodes_per_step / span
        nodes = contents.graph_size(contents.graph_of(variables.newest(value, kind, 1)[0]))
        return self._leak(variable, "graphs", count, rate, rate * held.item_bytes, rate * nodes, held.device)

    def _kept_memory(self, variable: Variable, track: _Track, held: contents.Contents) -> Leak | None:
        growing, first, latest = track.growing, track.first, track.growing[-1]
        if (
            not first
            or len(growing) < _MIN_GROWING_LOOKS
            or latest.seconds - first.seconds < _MIN_GROWING_SECONDS
        ):
            return None
        is_container = variable.kind in contents.CONTAINERS
        item_bytes = held.item_bytes if is_container else held.item_bytes / latest.size
        rate = _rate(growing[-3], latest)
        if rate < _STEADY_SHARE * _rate(first, latest) or not self._is_large_enough(rate, rate * item_bytes):
            return None
        usage = self._usage(variable)
        if usage.is_trimmed or not (is_container or usage.where):
            return None
        # Two ends of an epoch have gone by, and it has not been emptied or come to rest.
        outlives_epochs = growing[-2].epoch - first.epoch >= 2 and not track.has_shrunk
        is_store = usage.is_capped or usage.is_conditional or sources.is_named_as_cache(variable.name)
        if usage.is_capped and variable.kind != "dict":
            return None
        is_plain = not is_store and not usage.is_emptied and not track.has_shrunk and usage.where is not None
        is_large = not is_store and latest.size * item_bytes >= _LARGE_BYTES
        if not (outlives_epochs or is_large or (is_plain and not _may_be_cache(variable, usage))):
            return None
        holds = "tensors" if held.has_tensors else "arrays"
        count, items = (latest.size, rate) if is_container else (0, 0.0)
        return self._leak(variable, holds, count, items, rate * item_bytes, 0.0, held.device)

    def _is_large_enough(self, items: float, size_bytes: float) -> bool:
        if self._worker:
            return size_bytes >= _MIN_WORKER_BYTES_PER_SECOND
        return size_bytes >= (_MIN_BYTES_PER_STEP if items >= _MIN_ITEMS_PER_STEP else _LARGE_BYTES_PER_STEP)

    def _usage(self, variable: Variable) -> sources.Usage:
        return sources.usage_of(variable.name, variable.files, is_tensor=variable.kind == "tensor")

    def _leak(self, variable: Variable, holds: Any, count: int, *figures: Any) -> Leak:
        usage, step = self._usage(variable), None if self._worker else int(self._clock)
        items, size, nodes, device = figures
        name = variable.name[:200]
        return Leak(
            self._rank,
            name,
            holds,
            self._worker,
            count,
            items,
            size,
            nodes,
            device,
            step,
            usage.where,
            usage.written,
        )

    def _news(self, found: list[Leak], clock: float) -> list[Leak]:
        news = []
        # An average that is worked out from a growing sum carries the same graph.
        if any(leak.holds == "chain" and leak.written for leak in found):
            found = [leak for leak in found if leak.holds != "chain" or leak.written]
        for leak in found:
            earlier = self._leaks.get(leak.subject)
            if earlier or len(self._leaks) < _MAX_LEAKS:
                news.append(leak._replace(step=earlier[0].step) if earlier else leak)
                self._leaks[leak.subject] = news[-1], self._looks, clock
        for name, (leak, look, then) in list(self._leaks.items()):
            if self._looks - look >= _CLEAR_LOOKS and abs(clock - then) >= _CLEAR_STEPS:
                del self._leaks[name]
                news.append(leak._replace(active=False))
        return news


def _rate(first: _Sighting, last: _Sighting) -> float:
    return (last.size - first.size) / (last.clock - first.clock) if last.clock > first.clock else 0.0


def _may_be_cache(variable: Variable, usage: sources.Usage) -> bool:
    """A dict that is filled under a sample's index comes to rest when each has been seen."""
    line = usage.where.text if usage.where else ""
    return variable.kind == "dict" and not any(
        word in line for word in ("step", "iter", "len(", "time", "count")
    )
