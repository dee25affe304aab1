"""One training process, across all attempts of the run."""

import math
from typing import NamedTuple

import numpy as np

from watchtrain.model.history import History
from watchtrain.model.host import Host
from watchtrain.model.profile import Profile, Sites
from watchtrain.model.states import STATE_WITHOUT_ENDING
from watchtrain.model.store import Store
from watchtrain.model.table import Table
from watchtrain.records import tables
from watchtrain.records.lifecycle import AtPrompt, Ending, State, Trainer
from watchtrain.records.observations import Hooked
from watchtrain.records.stacks import Stack, Stacks

COMPUTE_PARTS = ("forward", "backward", "optimizer")
# A judgement: a stack younger than this is shown as the present one, without its age.
_FRESH_STACK_SECONDS = 5.0


class Heartbeat(NamedTuple):
    """What the rank was doing at the latest look, which needs no help from its Python threads."""

    phase: str
    time: float
    step: int
    phase_seconds: float  # since the phase began
    idle_seconds: float  # since the last step, batch or change of phase
    fetching: bool  # waiting for a batch
    batches: int  # fetched in the current pass
    variety: int  # different stacks sampled in the last few seconds
    compiling: bool

    @property
    def progress_time(self) -> float:
        """When the last step, batch or change of phase was."""
        return self.time - self.idle_seconds


class Rank(Store):
    def __init__(self, number: int, host: Host, sites: Sites, keep: int | None) -> None:
        super().__init__(keep)
        self.number = number
        self.host = host
        self.history = History(keep)
        self.profile = Profile(sites, keep)
        self.attempts: list[tuple[Trainer, Host]] = []  # one for each attempt, oldest first
        # Added to the times in `history` alone, to keep steps in order when a later attempt's clock is
        # behind. `attempt_steps` and `attempt_pace` undo it, so their times match the other tables'.
        self.clock_shift = 0.0

    @property
    def trainer(self) -> Trainer | None:
        return self.attempts[-1][0] if self.attempts else None

    @property
    def started(self) -> float:
        """When the latest attempt began."""
        return self.trainer.time if self.trainer else self.host.opening.time

    @property
    def settings(self) -> dict[str, str]:
        """The versions and environment variables that the trainer stored."""
        return (self.trainer and self.trainer.settings) or {}

    @property
    def attempt_steps(self) -> Table:
        """The latest attempt's rows of `history.steps`, on its host's clock."""
        return self._of_attempt(self.history.steps)

    @property
    def attempt_pace(self) -> Table:
        """The latest attempt's rows of `history.pace`, on its host's clock."""
        return self._of_attempt(self.history.pace)

    def _of_attempt(self, table: Table) -> Table:
        return table.between(self.started + self.clock_shift).shifted(-self.clock_shift)

    @property
    def ending(self) -> Ending | None:
        ending = self.fact(Ending)
        prompt = self.fact(AtPrompt)
        if prompt is None or prompt.since is None:
            return ending
        if prompt.failed:
            return prompt.failed
        # Closing a notebook often kills its kernel. Once the training cell is over, that is no crash.
        is_killed = ending.state == "killed" if ending else self.host.presence.status == "gone"
        if is_killed and len(self.history.steps):
            return Ending(self.number, prompt.since, "finished")
        return ending

    @property
    def now(self) -> float:
        """The latest time at which the rank ran, on its host's clock."""
        return self.ending.time if self.ending else self.host.now

    @property
    def state(self) -> State:
        if self.ending:
            return self.ending.state
        return self.unstored_outcome or STATE_WITHOUT_ENDING[self.host.presence.status]

    @property
    def unstored_outcome(self) -> State | None:
        """How it ended by its host's summary, if the stream was cut off before its ending."""
        presence = self.host.presence
        return presence.outcome if presence.status == "gone" and self.ending is None else None

    @property
    def step(self) -> int:
        """The latest step's number."""
        steps = self.history.steps
        heartbeat = self.heartbeat
        if heartbeat and heartbeat.step and (not len(steps) or heartbeat.progress_time > steps.time[-1]):
            return heartbeat.step  # steps that a held GIL keeps from being sent
        return int(steps.last("step") or 0)

    @property
    def heartbeat(self) -> Heartbeat | None:
        phases = self.tables(tables.HEARTBEATS)
        phase = max(phases, key=lambda name: phases[name].time[-1], default=None)
        if phase is None or phases[phase].time[-1] < self.started:
            return None
        row = (phases[phase].last(column) or 0.0 for column in tables.HEARTBEAT_COLUMNS)
        time, step, phase_seconds, idle, fetching, batches, variety, compiling = (
            value if math.isfinite(value) else 0.0 for value in row
        )
        return Heartbeat(
            phase,
            time,
            int(step),
            phase_seconds,
            idle,
            bool(fetching),
            int(batches),
            int(variety),
            bool(compiling),
        )

    @property
    def is_hooked(self) -> bool:
        """Whether the hooks follow its loop."""
        if self.fact(Hooked):
            return True
        # Version 0.1 stored neither that fact nor `code_time`. Its hooks show by timing each part of a step.
        is_old = self.trainer is not None and self.trainer.code_time is None
        return is_old and all(f"{part}_seconds" in self.tables(tables.COUNTERS) for part in COMPUTE_PARTS)

    @property
    def has_waits(self) -> bool:
        """Whether the wait for a batch was measured."""
        return bool(np.isfinite(self.history.pace["wait_seconds"]).any())

    def stacks(self, since: float = -math.inf) -> list[Stack]:
        """The newest stacks of the trainer and its workers, if they were taken after `since`."""

        def worth(taken: Stacks) -> float:
            """Routine ones lack the workers, so they do not replace others that are still fresh."""
            return taken.time - (_FRESH_STACK_SECONDS if taken.reason == "routine" else 0.0)

        for taken in sorted(self.host.stacks.values(), key=worth, reverse=True):
            own = [stack for stack in taken.stacks if stack.rank == self.number]
            if own and taken.time > since:
                age = self.now - taken.time if self.now - taken.time > _FRESH_STACK_SECONDS else 0.0
                return [stack._replace(age_seconds=stack.age_seconds + age) for stack in own]
        return []

    def counter_total(self, label: str, start: float = -math.inf, end: float = math.inf) -> float | None:
        """What a counter gained in that time, or None if the rank does not keep it."""
        table = self.table(tables.COUNTERS, label)
        return table.between(start, end).total("amount") if len(table) else None

    def begin_attempt(self, trainer: Trainer, host: Host) -> None:
        if self.trainer and (self.trainer.pid, self.trainer.time) == (trainer.pid, trainer.time):
            self.attempts[-1] = trainer, host
        else:
            self.attempts.append((trainer, host))
            self._facts.pop(Ending, None)
            self._facts.pop(AtPrompt, None)
            self.clock_shift = max((self.history.steps.last("time") or -math.inf) - trainer.time, 0.0)
        self.host = host
