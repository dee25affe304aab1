"""The lines on which the time is spent."""

import math
from collections.abc import Callable
from typing import NamedTuple

from watchtrain.model.rank import Rank
from watchtrain.records.hardware import CudaDevice
from watchtrain.records.stacks import Frame, Site

_SYNCS = (".item()", ".cpu()", ".tolist()", ".numpy()", "synchronize(", "float(")


class HotLine(NamedTuple):
    frame: Frame
    call: str  # the library call that takes most of the line's time, or ""
    seconds: float
    share: float  # of all the time sampled in the trainer, or in the workers
    waits_for_gpu: bool  # the time is the GPU's work on what was queued before, not this line's

    @property
    def note(self) -> str:
        return "waiting for the GPU's work" if self.waits_for_gpu else self.call

    @property
    def label(self) -> str:
        """For use in a sentence."""
        return f"{self.call} at {self.frame.short_place}" if self.call else self.frame.short_place


def hot_lines(
    rank: Rank,
    start: float = -math.inf,
    end: float = math.inf,
    *,
    worker: bool = False,
    only: Callable[[Site], bool] = lambda site: True,
) -> list[HotLine]:
    """The hottest first."""
    sampled = {site: time for site, time in rank.profile.seconds(start, end).items() if site.worker == worker}
    total = sum(sampled.values())
    lines: dict[Frame, dict[str, float]] = {}
    for site, seconds in sampled.items():
        if only(site):
            calls = lines.setdefault(site.frame, {})
            calls[site.call] = calls.get(site.call, 0.0) + seconds
    on_gpu = not worker and bool(rank.facts(CudaDevice))
    found = []
    for frame, calls in lines.items():
        call = max(calls, key=calls.__getitem__)
        seconds = sum(calls.values())
        syncs = on_gpu and not call and any(sync in frame.text for sync in _SYNCS)
        found.append(HotLine(frame, call, seconds, seconds / total, syncs))
    return sorted(found, key=lambda line: -line.seconds)
