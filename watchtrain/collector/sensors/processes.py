"""The PROCESSES rows: each trainer, and the processes below it."""

import math
import os
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from watchtrain.collector.sensors import usage
from watchtrain.collector.sensors.budget import Budget
from watchtrain.collector.sensors.copy_on_write import SharedPages
from watchtrain.collector.sensors.usage import Usage

_MIN_RATE_SECONDS = 0.4  # CPU time is counted in hundredths of a second
# Each costs a file read, and a job may have hundreds of workers.
_MAX_THREADS_OF_A_WORKER = 4
_IDLE_CORES = 0.05  # a trainer that only waits uses less, with its sampler


class ProcessRow(NamedTuple):
    """The columns after `time`."""

    cpu_cores: float
    memory_bytes: float
    workers: int
    worker_cpu_cores: float
    worker_memory_bytes: float
    threads: int
    queued_cores: float
    storage_cores: float
    read_bytes_per_second: float
    written_bytes_per_second: float


class _Rate:
    """Of a total that falls for a moment when a child ends, until its parent has taken over its count."""

    def __init__(self) -> None:
        self.per_second = math.nan
        self._total = math.nan
        self._time = -math.inf
        self._fell = False

    def note(self, total: float) -> None:
        now = time.monotonic()
        if now - self._time < _MIN_RATE_SECONDS:
            return
        self._fell = total < self._total and not self._fell
        if not self._fell:
            if total >= self._total:
                self.per_second = (total - self._total) / (now - self._time)
            self._total = total
            self._time = now


class ProcessTree:
    """A trainer and the processes below it, all of which count as its workers."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.workers: dict[int, Usage] = {}
        self.shared_pages: dict[int, SharedPages] = {}  # the one sampled longest ago first
        self._trainer: Usage | None = None
        self._cpu = _Rate()
        self._worker_cpu = _Rate()
        self._read = _Rate()
        self._written = _Rate()
        self._forking_threads: list[int] = []  # the trainer's, beside its main thread
        self._scheduling: dict[int, tuple[int, int]] = {}
        self._queued_per_cpu_second = math.nan

    def look_at_trainer(self) -> None:
        self._trainer = usage.usage_of(self.pid)
        if self._trainer:
            self._cpu.note(self._trainer.cpu_seconds)

    def look_at_workers(self, excluded: Collection[int]) -> None:
        """`excluded` may be its children and are no workers: other ranks, and the collector."""
        if self._trainer is None:
            return
        found = dict(self._descendants(self.pid, self._trainer, excluded))
        self.workers = {pid: used for pid, used in found.items() if not used.ended}
        self.shared_pages = {
            pid: one for pid, one in self.shared_pages.items() if pid in self.workers and found[pid].forked
        }
        theirs = sum(used.cpu_seconds + used.reaped_cpu_seconds for used in found.values())
        self._worker_cpu.note(self._trainer.reaped_cpu_seconds + theirs)
        self._read.note(self._trainer.read_bytes + sum(_known(one.read_bytes) for one in found.values()))
        self._written.note(
            self._trainer.written_bytes + sum(_known(one.written_bytes) for one in found.values())
        )

    def look_at_threads(self) -> None:
        """A worker's first few threads stand for the rest, as only the ratio of the sums is used."""
        before = self._scheduling
        self._scheduling = {}
        self._forking_threads = []
        ran = 0
        queued = 0
        for pid in (self.pid, *self.workers):
            threads = usage.threads_of(pid)[: None if pid == self.pid else _MAX_THREADS_OF_A_WORKER]
            for thread in threads:
                if (now := usage.scheduling_of(pid, thread)) is not None:
                    earlier = before.get(thread, (0, 0))
                    ran += max(now[0] - earlier[0], 0)
                    queued += max(now[1] - earlier[1], 0)
                    self._scheduling[thread] = now
                if thread != pid and pid == self.pid and usage.children_of(pid, thread):
                    self._forking_threads.append(thread)
        if before and ran:
            self._queued_per_cpu_second = queued / ran

    def sample_shared_pages(self, pid: int) -> None:
        self.shared_pages[pid] = self.shared_pages.pop(pid)
        self.shared_pages[pid].sample(self.workers[pid].private_bytes)

    def row(self) -> ProcessRow | None:
        trainer = self._trainer
        workers = self.workers
        if trainer is None or trainer.ended:
            return None
        shared = {pid: one.shared_bytes for pid, one in self.shared_pages.items()}
        return ProcessRow(
            self._cpu.per_second,
            trainer.private_bytes + usage.shared_memory_bytes(self.pid),
            len(workers),
            self._worker_cpu.per_second,
            sum(max(used.private_bytes - shared.get(pid, 0), 0) for pid, used in workers.items()),
            trainer.threads,
            self._queued_per_cpu_second * (self._cpu.per_second + self._worker_cpu.per_second),
            trainer.awaits_storage + sum(used.awaits_storage for used in workers.values()),
            self._read.per_second,
            self._written.per_second,
        )

    def _threads_with_children(self, pid: int, used: Usage) -> list[int]:
        """The kernel lists children by thread. A trainer has many, so all are asked only while it waits."""
        if pid == self.pid and self._cpu.per_second > _IDLE_CORES:
            return [pid, *self._forking_threads]
        if used.threads == 1 or (pid != self.pid and used.forked):
            return [pid]
        return usage.threads_of(pid) or [pid]

    def _descendants(self, pid: int, parent: Usage, excluded: Collection[int]) -> Iterator[tuple[int, Usage]]:
        for thread in self._threads_with_children(pid, parent):
            for child in usage.children_of(pid, thread):
                if child not in excluded and (used := usage.usage_of(child)):
                    if used.forked and child not in self.shared_pages:
                        inherited = min(used.private_bytes, parent.private_bytes)
                        self.shared_pages[child] = SharedPages(child, inherited)
                    yield child, used
                    yield from self._descendants(child, used, excluded)


class Processes:
    """Trainers are read every time. The rest is read as often as it can be afforded, and stands between."""

    def __init__(self) -> None:
        self._trees: dict[int, ProcessTree] = {}
        self._workers = Budget(0.001, max_gap_seconds=20.0)
        self._threads = Budget(0.0004, max_gap_seconds=60.0)
        self._pages = Budget(0.0004, max_gap_seconds=20.0)
        self._turn = 0

    @property
    def pids(self) -> set[int]:
        return {pid for tree in self._trees.values() for pid in (tree.pid, *tree.workers)}

    def read(self, pids: dict[int, int]) -> dict[int, ProcessRow]:
        """Both by rank."""
        self._trees = {pid: self._trees.get(pid) or ProcessTree(pid) for pid in pids.values()}
        trees = list(self._trees.values())
        for tree in trees:
            tree.look_at_trainer()
        if self._workers.allows:
            with self._workers.spending():
                for tree in trees:
                    tree.look_at_workers({os.getpid(), *self._trees})
        if self._threads.allows:
            with self._threads.spending():
                for tree in trees:
                    tree.look_at_threads()
        forking = [tree for tree in trees if tree.shared_pages]
        if forking and self._pages.allows:
            with self._pages.spending():
                self._turn += 1
                tree = forking[self._turn % len(forking)]
                tree.sample_shared_pages(next(iter(tree.shared_pages)))
        return {rank: row for rank, pid in pids.items() if (row := self._trees[pid].row())}


def _known(amount: float) -> float:
    return 0.0 if math.isnan(amount) else amount
