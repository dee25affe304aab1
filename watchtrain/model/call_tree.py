"""The sampled time as a tree: the user's lines, and the library functions below each."""

import functools
import math
from collections.abc import Hashable, Iterator

from watchtrain.model.hot_lines import HotLine, hot_lines
from watchtrain.model.rank import Rank
from watchtrain.records.stacks import Call, Frame, Site

_Samples = list[tuple[Site, float]]

# A judgement. A function that gets this share of its caller's time, and hands as much of it to one other,
# is only a link in a chain. Frameworks have so many that they would fill the screen.
_LINK_SHARE = 0.9


class Node:
    """A line or a function, with all the time that is spent in it and below it."""

    def __init__(self, samples: _Samples, total: float, depth: int, line: HotLine | None = None) -> None:
        """The samples, most first, share the first `depth` calls of their paths."""
        self.line = line
        self.seconds = sum(seconds for _, seconds in samples)
        self.share = self.seconds / total  # of all the time sampled in the trainer, or in the workers
        self.via: tuple[str, ...] = ()  # the links that were left out between it and its parent
        self._samples = samples
        self._total = total
        self._depth = depth

    @property
    def site(self) -> Site:
        """The one at which most of its time is spent."""
        return self._samples[0][0]

    @functools.cached_property
    def main_site(self) -> Site:
        """One from the phase in which it takes longest, which need not be that of its hottest path."""
        by_phase: dict[tuple[str, bool], _Samples] = {}
        for site, seconds in self._samples:
            by_phase.setdefault((site.phase, site.fetching), []).append((site, seconds))
        return max(by_phase.values(), key=lambda samples: sum(seconds for _, seconds in samples))[0][0]

    @property
    def call(self) -> Call | None:
        return self.site.path[self._depth - 1] if self._depth else None

    @property
    def name(self) -> str:
        return self.call.name if self.call else self.site.frame.short_place

    @property
    def key(self) -> Hashable:
        """The same for this node in the tree of any other period."""
        return self.site.worker, _root_of(self.site), self.site.path[: self._depth]

    @functools.cached_property
    def children(self) -> list["Node"]:
        """The hottest first. A line that makes one call and no more has none, since its note names it."""
        found = list(self._without_links())
        if self.line and [(child.name, child.children) for child in found] == [(self.line.call, [])]:
            return []
        return sorted(found, key=lambda child: -child.seconds)

    def _without_links(self) -> Iterator["Node"]:
        for callee in self._callees:
            if callee.seconds >= _LINK_SHARE * self.seconds and callee._only_hands_on():
                for child in callee._without_links():
                    child.via = (callee.name, *child.via)
                    yield child
            else:
                yield callee

    def _only_hands_on(self) -> bool:
        is_transform = self.name.partition(".")[0] == self.site.transform
        return not is_transform and any(one.seconds >= _LINK_SHARE * self.seconds for one in self._callees)

    @functools.cached_property
    def _callees(self) -> list["Node"]:
        by_call: dict[Call, _Samples] = {}
        for site, seconds in self._samples:
            if len(site.path) > self._depth:
                by_call.setdefault(site.path[self._depth], []).append((site, seconds))
        return [Node(samples, self._total, self._depth + 1) for samples in by_call.values()]


def call_trees(
    rank: Rank, start: float = -math.inf, end: float = math.inf, *, worker: bool = False
) -> list[Node]:
    """A tree for each line, the hottest first."""
    by_root: dict[Frame | Call, _Samples] = {}
    total = 0.0
    for site, seconds in rank.profile.seconds(start, end, paths=True).items():
        if site.worker == worker:
            by_root.setdefault(_root_of(site), []).append((site, seconds))
            total += seconds
    lines = {line.frame: line for line in hot_lines(rank, start, end, worker=worker)}
    roots = [
        Node(samples, total, 0, lines[root]) if isinstance(root, Frame) else Node(samples, total, 1)
        for root, samples in by_root.items()
    ]
    return sorted(roots, key=lambda root: -root.seconds)


def _root_of(site: Site) -> Frame | Call:
    """A stack without a line of the user's, as under a library's own command, goes by its outermost call."""
    return site.frame if site.frame.own or not site.path else site.path[0]
