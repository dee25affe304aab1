"""Keeps one rank's snapshots, and decides which total to believe."""

from collections.abc import Callable, Hashable

from watchtrain.collector.progress import rates
from watchtrain.collector.progress.counter_total import CounterTotal, counter_totals
from watchtrain.collector.progress.course import Course
from watchtrain.collector.progress.loop_total import LoopTotal
from watchtrain.collector.progress.nest import Nest, SourceFile, nest_of
from watchtrain.records.progress import InferredLength, LoopSnapshot

# The first show how a run begins, and the latest how it goes now.
_KEPT_FIRST = 24
_KEPT_LATEST = 24
_MAX_PLACES = 16
# `for step in range(10**9)` is a way to write a loop that the user will stop by hand.
_ENDLESS_STEPS = 10**9


class Estimator:
    def __init__(self, source_of: Callable[[str], SourceFile | None]) -> None:
        """`source_of` may block."""
        self._source_of = source_of
        self._by_place: dict[Hashable, list[LoopSnapshot]] = {}
        self._nests: dict[Hashable, Nest | None] = {}
        self._latest: LoopSnapshot | None = None

    def add(self, snapshot: LoopSnapshot) -> None:
        latest = self._latest
        if latest and latest.is_first and snapshot.step != latest.step + 1:
            # The first step's number was not yet known, as where the script resumes or passes its own.
            self._by_place = {_place_of(latest): [latest._replace(step=snapshot.step - 1)]}
        elif latest and (snapshot.is_first or snapshot.step < latest.step):
            self._by_place.clear()
        self._latest = snapshot
        kept = self._by_place.setdefault(_place_of(snapshot), [])
        if not kept or kept[-1].step < snapshot.step:
            kept.append(snapshot)
        del kept[_KEPT_FIRST:-_KEPT_LATEST]
        if len(self._by_place) > _MAX_PLACES:
            del self._by_place[min(self._by_place, key=lambda place: self._by_place[place][-1].step)]
            self._nests.clear()

    def estimate(self) -> InferredLength:
        latest = self._latest
        assert latest
        snapshots = self._snapshots_of_stage(latest)
        nest = self._nest(snapshots[-1], whole=self._spans_trials(snapshots))
        steps_elsewhere = len(self._places_of_stage(latest)) > 1
        loops = LoopTotal(nest, snapshots, steps_elsewhere=steps_elsewhere) if nest and nest.loops else None
        counters = counter_totals(snapshots, nest, loops.outer_rate if loops else None)
        chosen = None if nest and nest.has_later_stage else _choose(loops, counters)
        length = InferredLength(latest.rank)
        if chosen and latest.step <= chosen.steps < _ENDLESS_STEPS:
            length = InferredLength(latest.rank, chosen.steps, chosen.kind.replace("cycle", "schedule"))
        if loops and loops.start is not None and (epoch_steps := loops.epoch_steps()):
            length = length._replace(epoch_steps=epoch_steps, first_epoch_step=round(loops.start))
        return length

    def _snapshots_of_stage(self, latest: LoopSnapshot) -> list[LoopSnapshot]:
        """Of the places where steps end within the present outermost loop, the one seen most often."""
        snapshots = max(self._places_of_stage(latest), key=len)
        # Steps that have moved to another line for good, as after a warm-up, are followed there.
        at_latest = self._by_place[_place_of(latest)]
        later = [snapshot for snapshot in at_latest if snapshot.step > snapshots[-1].step]
        return at_latest if len(later) > rates.INTERVALS_FOR_A_PATTERN else snapshots

    def _places_of_stage(self, latest: LoopSnapshot) -> list[list[LoopSnapshot]]:
        outermost = self._outermost(latest)
        return [kept for kept in self._by_place.values() if self._outermost(kept[-1]) == outermost]

    def _outermost(self, snapshot: LoopSnapshot) -> Hashable:
        nest = self._nest(snapshot, whole=False)
        if not nest or not nest.loops:
            return _place_of(snapshot)
        return nest.loops[0].node, _place_of(snapshot)[: nest.loops[0].site.depth]

    def _spans_trials(self, snapshots: list[LoopSnapshot]) -> bool:
        """Whether a loop that was taken for a sweep has moved on, and the run with it."""
        trial = self._nest(snapshots[-1], whole=False)
        whole = self._nest(snapshots[-1], whole=True)
        outside = whole.loops[: len(whole.loops) - len(trial.loops)] if whole and trial else []
        if outside and trial and trial.loops:
            places = Course(trial, trial.loops[0], snapshots).places
            iterations = [place.iteration for place in places if place.iteration is not None]
            if iterations != sorted(iterations):
                return True
        return any(
            len({snapshot.scopes[loop.site.depth].values.get(target) for snapshot in snapshots}) > 1
            for loop in outside
            for target in loop.targets - loop.overwritten
        )

    def _nest(self, snapshot: LoopSnapshot, *, whole: bool) -> Nest | None:
        key = _place_of(snapshot), snapshot.origin, whole
        if self._nests.get(key) is None:  # a notebook's cell may arrive after its first steps
            self._nests[key] = nest_of(snapshot, self._source_of, whole=whole)
        return self._nests[key]


def _place_of(snapshot: LoopSnapshot) -> tuple[tuple[str, int], ...]:
    return tuple((scope.file, scope.line) for scope in snapshot.scopes)


def _choose(loops: LoopTotal | None, counters: list[CounterTotal]) -> CounterTotal | None:
    """The loops decide when the run ends. A schedule or a bar only states what its author expects."""
    by_loops = loops.total() if loops else None
    if loops and by_loops is not None:
        if not loops.may_end_early:
            return CounterTotal("loops", by_loops)
        # One that is far shorter than the loops is a warm-up or a cycle.
        return next((total for total in counters if rates.agree(total.steps, by_loops)), None)
    # While an epoch's length is unknown, a cycle may be just one epoch.
    has_epochs = bool(loops and loops.outer_length)
    return next((total for total in counters if total.kind != "cycle" or not has_epochs), None)
