"""The trainers of one host: takes in what they send, and notices when they die."""

import os
from collections.abc import Callable

import numpy as np

from watchtrain.collector.sensors.usage import is_suspended
from watchtrain.collector.server import Client
from watchtrain.collector.site_numbers import SiteNumbers
from watchtrain.collector.stacks import last_sample
from watchtrain.collector.trainer_state import SampledProcess, TrainerState
from watchtrain.records import tables
from watchtrain.records.hardware import Suspended
from watchtrain.records.lifecycle import Ending, Trainer
from watchtrain.records.registry import Record, encode, is_fact
from watchtrain.records.rows import Rows
from watchtrain.records.stacks import Stacks
from watchtrain.records.wire import Leaving, Samples, Sync, Worker


class TrainerRegistry:
    def __init__(self, now: Callable[[], float], recent_oom_kill: Callable[[], bool]) -> None:
        self.trainers: dict[int, TrainerState] = {}
        self._now = now
        self._recent_oom_kill = recent_oom_kill
        self._by_client: dict[Client, TrainerState] = {}
        self._sites = SiteNumbers()
        self._early_workers: dict[Client, Worker] = {}

    @property
    def running(self) -> list[TrainerState]:
        return [trainer for trainer in self.trainers.values() if not trainer.has_ended]

    @property
    def headcount(self) -> tuple[int, int]:
        """Changes when a trainer joins or ends."""
        return len(self.trainers), len(self.running)

    @property
    def awaits_exit(self) -> bool:
        """A trainer is on its way out, and how it ended is yet to be learnt."""
        return any(trainer.is_about_to_exit for trainer in self.trainers.values())

    @property
    def has_outcome(self) -> bool:
        """All have ended, and no exit status that is still to come can turn success into failure."""
        trainers = self.trainers.values()
        if not trainers or self.running:
            return False
        has_failed = any(trainer.ending and trainer.ending.state != "finished" for trainer in trainers)
        return has_failed or all(trainer.has_outcome for trainer in trainers)

    def receive(self, client: Client, records: list[Record]) -> tuple[list[Record], int | None]:
        """Returns what is to be stored, and the position in the trainer's ring that it reaches."""
        stored: list[Record] = []
        sync = None
        for item in records:
            if isinstance(item, Trainer):
                self._join(client, item)
            elif isinstance(item, Worker):
                self._early_workers[client] = item
            trainer = self._by_client.get(client) or self._adopt_worker(client)
            if trainer is None:
                continue
            if isinstance(item, Samples):
                trainer.note_samples(trainer.workers.get(client, trainer.process), item)
            elif isinstance(item, Sync):
                sync = item.position
            elif isinstance(item, Leaving):
                trainer.note_leaving(item)
            elif isinstance(item, Ending):
                stored.append(self._end(trainer, item))
            elif isinstance(item, Rows) or is_fact(item):
                stored.append(item)
        if not client.is_open:
            self._early_workers.pop(client, None)
            if trainer := self._by_client.pop(client, None):
                trainer.workers.pop(client, None)
        return stored, sync

    def trainer_at(self, client: Client) -> TrainerState:
        return next(trainer for trainer in self.trainers.values() if trainer.client is client)

    def deaths(self, *, thorough: bool) -> list[Record]:
        """A forked child may keep a dead trainer's socket open, so `thorough` checks open ones too."""
        records: list[Record] = []
        last_stacks = []
        for trainer in self.trainers.values():
            if trainer.done or not (thorough or trainer.may_have_ended):
                continue
            was_running = not trainer.has_ended
            ending = trainer.exit_ending(self._now())
            if ending and was_running:
                last_stacks.append(last_sample(trainer.process))
            if ending and ending != trainer.ending:
                records.append(self._end(trainer, ending))
        return [Stacks(self._now(), "last", tuple(last_stacks)), *records] if last_stacks else records

    def end_all(self) -> list[Record]:
        """The trainers are about to be killed together with the collector, which cannot record it then."""
        endings: list[Record] = []
        for trainer in self.trainers.values():
            if not trainer.has_ended:
                trainer.ending = Ending(trainer.rank, self._now(), "killed", signal="SIGKILL")
                endings.append(trainer.ending)
            trainer.done = True
        return endings

    def suspensions(self) -> list[Record]:
        return [Suspended(one.rank, self._now()) for one in self.running if is_suspended(one.trainer.pid)]

    def heartbeats(self) -> list[Record]:
        return [heartbeat for trainer in self.running if (heartbeat := trainer.heartbeat(self._now()))]

    def profiles(self) -> list[Record]:
        records: list[Record] = []
        for trainer in self.trainers.values():
            new_sites, seconds = self._sites.numbered(trainer.seconds)
            trainer.seconds = {}
            records += new_sites
            rows = [(self._now(), number, time) for number, time in seconds.items()]
            if rows:
                records.append(
                    Rows(tables.PROFILE, trainer.rank, "", tables.PROFILE_COLUMNS, np.array(rows).T)
                )
        return records

    def _join(self, client: Client, trainer: Trainer) -> None:
        if client not in self._by_client:
            state = TrainerState(trainer, client)
            self.trainers[trainer.rank] = state
            self._by_client[client] = state
            client.send(encode(Sync(0, os.getpid())))

    def _adopt_worker(self, client: Client) -> TrainerState | None:
        worker = self._early_workers.get(client)
        if worker is None or worker.rank not in self.trainers:
            return None
        trainer = self.trainers[worker.rank]
        self._by_client[client] = trainer
        trainer.workers[client] = SampledProcess(worker.rank, worker.pid, worker=True)
        return trainer

    def _end(self, trainer: TrainerState, ending: Ending) -> Ending:
        # A loader worker that the kernel kills takes the trainer with it, by an exception.
        worker_killed = ending.failure is not None and "DataLoader worker" in ending.failure.message
        suspect = worker_killed or (ending.state == "killed" and ending.signal in (None, "SIGKILL"))
        trainer.ending = ending._replace(oom_kill=ending.oom_kill or (suspect and self._recent_oom_kill()))
        return trainer.ending
