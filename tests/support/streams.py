"""Made-up runs on a fake clock, for testing rules and viewers."""

import os
from pathlib import Path

import numpy as np

from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.encoder import Encoder, one_row
from watchtrain.records.lifecycle import Ending, Opening, Plan, Trainer
from watchtrain.records.rows import Rows
from watchtrain.records.stacks import SiteNumber
from watchtrain.rules.engine import Engine
from watchtrain.runs.summary import StreamName

START = 1_800_000_000.0


class FakeHost:
    """Writes what one collector would, and applies it to `run`. Steps move the clock, `now`."""

    def __init__(
        self, name="demo", *, ranks=(0,), world_size=None, total_steps=None, run=None, rules=(), **opening
    ):
        opening = Opening(**{"run_id": "fake01", "host": "node0", "time": START, **opening})
        self.run = Run() if run is None else run
        self.engine = Engine(rules)
        self.stream = str(StreamName(opening.attempt, opening.node, "0"))
        self.opening, self.ranks, self.now, self.step = opening, ranks, opening.time, 0
        self.data = bytearray()
        self.fired = []  # every finding that the rules wrote
        self._encoder, self._sites = Encoder(), {}
        self._write(self._encoder.begin())
        self.add(opening)
        for rank in ranks:
            self.add(
                Trainer(rank, world_size or len(ranks), 100 + rank, self.now), Plan(rank, name, total_steps)
            )

    @property
    def host(self):
        return self.run.all_hosts[self.opening.attempt, self.opening.node, self.opening.host]

    @property
    def firing(self):
        return {kind: finding for (kind, _), finding in self.engine.firing.items()}

    def add(self, *records):
        self._write(self._encoder.encode(records))

    def row(self, table, rank=None, label="", **values):
        """One row of any table, at `now`."""
        self.add(one_row(table, rank, label, ("time", *values), (self.now, *values.values())))

    def steps(self, count=1, seconds=0.1, wait=0.0, **metrics):
        """Each value is a number, an array of `count`, or a dict of those by rank."""

        def column(value, rank):
            return np.broadcast_to(
                np.asarray(value[rank] if isinstance(value, dict) else value, float), count
            )

        times = self.now + np.cumsum(np.max([column(seconds, rank) for rank in self.ranks], axis=0))
        numbers = self.step + np.arange(1, count + 1)
        blocks = [
            Rows(
                tables.STEPS,
                rank,
                "",
                (*tables.STEP_COLUMNS, *metrics),
                np.stack(
                    [times, numbers, *(column(value, rank) for value in (seconds, wait, *metrics.values()))]
                ),
            )
            for rank in self.ranks
        ]
        self.add(*blocks)
        self.now, self.step = float(times[-1]), self.step + count

    def log(self, values=None, rank=0, **more):
        values = {**(values or {}), **more}
        time = self.run.ranks[rank].history.steps.last("time") or self.opening.time
        row = (time, self.step, len(self.data), *values.values())
        self.add(one_row(tables.VALUES, rank, "", (*tables.VALUE_COLUMNS, *values), row))

    def phase(self, name, seconds):
        self.now += seconds
        for rank in self.ranks:
            self.row(tables.PHASES, rank, name, step=self.step, seconds=seconds)

    def heartbeat(self, phase=tables.TRAINING, rank=None, **values):
        values = dict.fromkeys(tables.HEARTBEAT_COLUMNS[1:], 0) | {"step": self.step} | values
        for number in self.ranks if rank is None else [rank]:
            self.row(tables.HEARTBEATS, number, phase, **values)

    def sample(self, site, seconds, rank=0):
        if site not in self._sites:
            self._sites[site] = len(self._sites)
            self.add(SiteNumber(self._sites[site], site))
        self.row(tables.PROFILE, rank, site=self._sites[site], seconds=seconds)

    def end(self, state="finished", **details):
        self.add(*(Ending(rank, self.now, state, **details) for rank in self.ranks))

    def judge(self, **options):
        changes = self.engine.judge(self.run, self.host, self.now, **options)
        for error in self.engine.failures.values():
            raise error
        self.fired += changes
        self.add(*changes)

    def save(self, runs):
        """Write or update the run's folder under `runs`, and return it."""
        folder = Path(runs, self.opening.run_id)
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / f"{self.stream}.wt", "ab") as file:
            file.write(self.data[os.fstat(file.fileno()).st_size :])
        return folder

    def _write(self, data):
        self.data += data
        self.run.feed(self.stream, data)
