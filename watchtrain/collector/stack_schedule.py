"""Decides when stacks are worth taking and storing."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Literal

from watchtrain.collector.stacks import last_sample, take_stacks
from watchtrain.collector.threads import in_background
from watchtrain.collector.trainer_state import TrainerState
from watchtrain.model.rank import Rank
from watchtrain.records.registry import Record
from watchtrain.records.stacks import Stack, Stacks
from watchtrain.rules.stall_timeout import standstill
from watchtrain.rules.thresholds import Thresholds

# A job that is killed whole leaves only what was stored before: the user's lines and the innermost few.
_ROUTINE_SECONDS = 30.0
_ROUTINE_INNERMOST_FRAMES = 3
# Of the time after which a stall fires: early enough for the finding to have its stacks.
_FIRST_TIMEOUT_RATIO = 0.6


class StackSchedule:
    def __init__(self, post: Callable[[Iterable[Record]], None], now: Callable[[], float]) -> None:
        self._post = post
        self._now = now
        self._taking: Future[None] | None = None
        self._next_timeout_ratio = _FIRST_TIMEOUT_RATIO
        self._routine_at = -math.inf
        self._first_at: float | None = None

    @property
    def is_free(self) -> bool:
        return self._taking is None or self._taking.done()

    def take(self, reason: Literal["idle", "request"], trainers: list[TrainerState]) -> None:
        processes = [process for one in trainers for process in (one.process, *one.workers.values())]

        def work() -> None:
            stacks = take_stacks(processes)
            self._post([Stacks(self._now(), reason, stacks)])

        self._taking = in_background(work)

    def look(self, trainers: list[TrainerState], ranks: list[Rank], thresholds: Thresholds) -> None:
        worst = max((standstill(rank, thresholds).timeout_ratio for rank in ranks), default=0.0)
        if worst < _FIRST_TIMEOUT_RATIO:
            self._next_timeout_ratio = _FIRST_TIMEOUT_RATIO
        elif worst >= self._next_timeout_ratio and self.is_free:
            self._next_timeout_ratio = worst * 1.5
            self.take("idle", trainers)
        sampled = [one.process for one in trainers if one.process.samples]
        if sampled:
            now = self._now()
            self._first_at = self._first_at or now
            # Often at first, so that a job that dies young has left its loop's lines.
            if now - self._routine_at >= min(now - self._first_at, _ROUTINE_SECONDS * 2) / 2:
                self._routine_at = now
                self._post(
                    [Stacks(now, "routine", tuple(_brief(last_sample(process)) for process in sampled))]
                )


def _brief(stack: Stack) -> Stack:
    cut = max(len(stack.frames) - _ROUTINE_INNERMOST_FRAMES, 0)
    return stack._replace(frames=(*(frame for frame in stack.frames[:cut] if frame.own), *stack.frames[cut:]))
