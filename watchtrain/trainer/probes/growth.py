"""Compares the user's variables from one look to the next, and measures those that grow."""

import contextlib
import sys
import time
from collections import deque
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from watchtrain.common.user_code import shown_name
from watchtrain.records.observations import VariableGrowth
from watchtrain.trainer.events import Listener
from watchtrain.trainer.inspection import graphs, tensors
from watchtrain.trainer.models import Models
from watchtrain.trainer.probes import contents, variables
from watchtrain.trainer.probes.variables import Variable
from watchtrain.trainer.recorder import Recorder

# Looks come often enough to name a leak within seconds, and take about a thousandth of the time.
_MIN_PAUSE_SECONDS = 0.4
_MAX_PAUSE_SECONDS = 10.0
_PAUSE_SHARE_OF_AGE = 0.05
_PAUSE_TIMES_COST = 800
_MIN_STEPS_BETWEEN_LOOKS = 3

# Where only the mean size of a step's graph is known: episodes and sequences differ in length.
_LARGEST_TO_MEAN_STEP = 3
# An ordinary loss reaches two steps, if a view was made before the loop. The walk stops at the second.
_MIN_STEPS_REACHED = 3
_MAX_STEPS_REACHED = 8
# Below this, as for a list of numbers, growth is not worth a record.
_MIN_BYTES_PER_STEP = 1024
_MAX_TRACKS = 2000
_MAX_MEASURED_NAMES = 64
_MAX_NAME_LENGTH = 200


class GrowthProbe(Listener):
    """In the trainer, on the training thread, where no variable changes under it."""

    subject = "the search for memory leaks"

    def __init__(self, recorder: Recorder, models: Models) -> None:
        self._recorder = recorder
        self._models = models
        self._search = GrowthSearch(recorder.outbox.rank, worker=False)
        self._step = 0  # of the latest look
        self._last_update: tuple[int, int] | None = None  # the step, and the nodes built by then
        self._largest_step_nodes = 0  # since the latest look; only the hooks tell

    def on_training_update(self, optimizer: Any, discarded_batches: int) -> None:
        step = self._recorder.number
        nodes = graphs.nodes_built()
        if self._last_update:
            size = (nodes - self._last_update[1]) // (abs(step - self._last_update[0]) or 1)
            if size > self._largest_step_nodes:
                self._largest_step_nodes = size
        self._last_update = step, nodes

    def on_pass_ended(self) -> None:
        self._last_update = None  # what an epoch's end builds is no part of a step

    def on_tick(self, now: float) -> None:
        recorder = self._recorder
        has_stepped = abs(recorder.number - self._step) >= _MIN_STEPS_BETWEEN_LOOKS
        if self._search.is_due() and has_stepped and not recorder.evaluating:
            self._step = recorder.number
            selves = self._models.owners()
            found = self._search.look(sys._getframe(1), selves, self._step, now, self._largest_step_nodes)
            self._largest_step_nodes = 0
            for growth in found:
                recorder.outbox.post(growth)


class _Size(NamedTuple):
    clock: float  # steps in the trainer, seconds in a worker
    time: float
    size: int


class _Track:
    """One variable over the looks."""

    def __init__(self) -> None:
        self.identity = 0
        self.look = 0  # the latest that has seen it
        self.has_shrunk = False
        # Since it last shrank.
        self.first: _Size | None = None
        self.latest: deque[_Size] = deque(maxlen=3)
        self.looks = 0
        self.steps_reached = 0.0

    def add(self, size: _Size, identity: int) -> bool:
        """Returns whether it has grown. Another container under the same name starts afresh."""
        before = self.latest[-1].size if self.latest else None
        if before is not None and (size.size < before or identity != self.identity):
            self.has_shrunk = True
            self.first = None
            self.latest.clear()
            self.looks = 0
        elif size.size == before:
            return False
        self.identity = identity
        self.first = self.first or size
        self.latest.append(size)
        self.looks += 1
        return before is not None

    def lasting_reach(self, steps: float) -> float:
        """The lesser of this look's figure and the one before."""
        lasting = min(steps, self.steps_reached)
        self.steps_reached = steps
        return lasting


class GrowthSearch:
    def __init__(self, rank: int, *, worker: bool) -> None:
        self._rank = rank
        self._worker = worker
        self._tracks: dict[str, _Track] = {}
        self._measured_names: set[str] = set()
        self._began = time.monotonic()
        self._due = 0.0
        self._looks = 0
        self._now = _Size(0.0, 0.0, 0)
        self._nodes = 0
        self._mean_step_nodes = 0.0
        self._largest_step_nodes = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def look(
        self, top: FrameType | None, selves: Iterable[Any], clock: float, now: float, step_nodes: int = 0
    ) -> list[VariableGrowth]:
        """`step_nodes` is the size of the largest step's graph since the last look, if it is known."""
        began = time.thread_time()
        self._looks += 1
        self._count_nodes(clock, step_nodes)
        self._now = _Size(clock, now, 0)
        dead_ends: set[Any] = set()
        found = []
        with tensors.without_overrides():
            for variable in variables.walk(top, selves):
                # Some tensors refuse to be read, and one that does must not end the search.
                with contextlib.suppress(RuntimeError, NotImplementedError):
                    if (growth := self._examine(variable, dead_ends)) and self._admit(growth.subject):
                        found.append(growth)
        if len(self._tracks) > _MAX_TRACKS:
            self._tracks = {name: track for name, track in self._tracks.items() if track.look == self._looks}
        pause = max(
            (time.monotonic() - self._began) * _PAUSE_SHARE_OF_AGE,
            (time.thread_time() - began) * _PAUSE_TIMES_COST,
            _MIN_PAUSE_SECONDS,
        )
        self._due = time.monotonic() + min(pause, _MAX_PAUSE_SECONDS)
        return found

    def _count_nodes(self, clock: float, step_nodes: int) -> None:
        if not self._worker and hasattr(sys.modules.get("torch"), "Tensor"):
            nodes = graphs.nodes_built()
            steps = clock - self._now.clock
            self._mean_step_nodes = (nodes - self._nodes) / steps if self._looks > 1 and steps > 0 else 0.0
            self._largest_step_nodes = step_nodes or self._mean_step_nodes * _LARGEST_TO_MEAN_STEP
            self._nodes = nodes

    def _admit(self, name: str) -> bool:
        if len(self._measured_names) < _MAX_MEASURED_NAMES:
            self._measured_names.add(name)
        return name in self._measured_names

    def _examine(self, variable: Variable, dead_ends: set[Any]) -> VariableGrowth | None:
        name, value, kind, _ = variable
        if kind == "tensor" and (node := variables.graph_node(value)) is not None:
            return self._measure_chain(variable, node, dead_ends)
        size = _size_of(variable)
        if not size and name not in self._tracks:
            return None
        track = self._track(name)
        identity = id(value) if kind in contents.CONTAINERS else 0  # a tensor grows by being replaced
        if not track.add(self._now._replace(size=size), identity) or not size:
            return None
        held = contents.contents(value, kind)
        if held.newest_node is not None and kind in contents.CONTAINERS:
            return self._measure_graphs(variable, track, held, held.newest_node)
        growth = self._measure(variable, track, held)
        return growth if growth.items_per_step * growth.item_bytes >= _MIN_BYTES_PER_STEP else None

    def _track(self, name: str) -> _Track:
        track = self._tracks.get(name) or self._tracks.setdefault(name, _Track())
        track.look = self._looks
        return track

    def _is_recent(self, node: int) -> bool:
        return self._mean_step_nodes > 0 and self._nodes - node <= 2 * self._largest_step_nodes

    def _measure_chain(self, variable: Variable, node: Any, dead_ends: set[Any]) -> VariableGrowth | None:
        if not self._is_recent(node._sequence_nr()):
            return None
        steps = contents.steps_reached(node, self._largest_step_nodes, _MAX_STEPS_REACHED, dead_ends)
        if steps < _MIN_STEPS_REACHED:
            return None
        return self._growth(variable, "chain", variable.value.device.type)._replace(
            nodes_per_step=self._mean_step_nodes,
            steps_reached=self._track(variable.name).lasting_reach(steps),
        )

    def _measure_graphs(
        self, variable: Variable, track: _Track, held: contents.Contents, newest_node: int
    ) -> VariableGrowth | None:
        oldest = contents.graph_of(variables.oldest(variable.value, variable.kind))
        # A list that each validation fills anew is the matter of another probe.
        is_current = self._is_recent(newest_node) or track.looks > 2
        if oldest is None or not self._mean_step_nodes or not is_current:
            return None
        span = newest_node - oldest._sequence_nr()
        if span < _MIN_STEPS_REACHED * self._largest_step_nodes:
            return None
        growth = self._measure(variable, track, held)
        rate = growth.mean_items_per_step or growth.size * self._mean_step_nodes / span
        nodes = contents.graph_size(contents.graph_of(variables.newest(variable.value, variable.kind, 1)[0]))
        return growth._replace(
            holds="graphs",
            items_per_step=rate,
            nodes_per_step=rate * nodes,
            steps_reached=track.lasting_reach(span / self._largest_step_nodes),
        )

    def _measure(self, variable: Variable, track: _Track, held: contents.Contents) -> VariableGrowth:
        assert track.first
        latest = track.latest[-1]
        is_container = variable.kind in contents.CONTAINERS
        return self._growth(variable, "tensors" if held.has_tensors else "arrays", held.device)._replace(
            size=latest.size,
            item_bytes=held.item_bytes if is_container else held.item_bytes / latest.size,
            items_per_step=_rate(track.latest[0], latest),
            has_shrunk=track.has_shrunk,
            looks=track.looks,
            seconds=latest.time - track.first.time,
            mean_items_per_step=_rate(track.first, latest),
            first_step=int(track.first.clock),
            previous_step=int(track.latest[-min(len(track.latest), 2)].clock),
        )

    def _growth(self, variable: Variable, holds: Any, device: str) -> VariableGrowth:
        name = variable.name[:_MAX_NAME_LENGTH]
        files = tuple(dict.fromkeys(map(shown_name, variable.files)))
        step = None if self._worker else int(self._now.clock)
        return VariableGrowth(self._rank, name, self._now.time, variable.kind, holds, files, device, step)


def _size_of(variable: Variable) -> int:
    """Zero for what cannot grow without end."""
    _, value, kind, _ = variable
    if kind in contents.CONTAINERS:
        is_bounded = kind == "deque" and deque.maxlen.__get__(value) is not None
        return 0 if is_bounded else variables.length(value, kind)
    if kind == "tensor":
        return 0 if value._python_dispatch or value.is_nested else int(value.numel())
    return int(sys.modules["numpy"].ndarray.size.__get__(value)) if kind == "array" else 0


def _rate(first: _Size, last: _Size) -> float:
    return (last.size - first.size) / (last.clock - first.clock) if last.clock > first.clock else 0.0
