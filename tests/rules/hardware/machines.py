"""Made-up hardware readings, a second at a time."""

import numpy as np

from tests.support.streams import START, FakeHost
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.hardware import CudaDevice, Gpu
from watchtrain.records.observations import Loader
from watchtrain.rules.hardware import RULES

MIB, GIB = 2**20, 2**30
CARD = "GPU-aaaa"
STEPS_PER_SECOND = 10


class Machine(FakeHost):
    def __init__(self, kind, *, epoch_seconds=None, **options):
        super().__init__(run=Run(keep=2048), rules=[rule for rule in RULES if rule.kind == kind], **options)
        self.kind, self.epoch_seconds = kind, epoch_seconds
        self.batches = 0
        self.random = np.random.default_rng(0)
        if epoch_seconds:
            self.loader(tables.TRAINING, epoch_seconds * STEPS_PER_SECOND)

    @property
    def age(self):
        return round(self.now - START)

    @property
    def finding(self):
        return self.firing.get(self.kind)

    @property
    def onset(self):
        return self.fired[0].time - START

    def loader(self, phase, batches):
        self.add(Loader(0, phase, phase, batches, 32, 4, True, False, 2, "Images"))

    def train(self, seconds, readings, wait=0.0, steps_per_second=STEPS_PER_SECOND, **fields):
        """`readings` writes the rows for the run's age."""
        for _ in range(seconds):
            self.steps(steps_per_second, 1 / steps_per_second, wait)
            self.batches += steps_per_second
            if self.epoch_seconds and self.batches == self.epoch_seconds * STEPS_PER_SECOND:
                self.row(tables.EPOCHS, 0, step=self.step, seconds=self.epoch_seconds, batches=self.batches)
                self.batches = 0
            self.heartbeat(batches=self.batches, **fields)
            readings(self.age)
            self.judge()

    def spend(self, phase, seconds, readings):
        for second in range(1, seconds + 1):
            self.now += 1
            self.heartbeat(phase, phase_seconds=second, batches=second * STEPS_PER_SECOND)
            readings(self.age)
            self.judge()
        self.row(tables.PHASES, 0, phase, step=self.step, seconds=seconds)

    def memory(self, trainer, workers=0, limit=16 * GIB, others=0, shm=0, shm_limit=64 * GIB):
        used = trainer + workers + shm
        self.row(
            tables.HOST,
            memory_bytes=used,
            memory_limit_bytes=limit,
            memory_free_bytes=limit - used - others,
            shm_bytes=shm,
            shm_limit_bytes=shm_limit,
        )
        self.row(tables.PROCESSES, 0, memory_bytes=trainer, workers=4, worker_memory_bytes=workers)

    def claim(self, card=CARD, number=0, rank=0, fraction=1.0):
        self.add(Gpu(card, number, "A100", True), CudaDevice(rank, card, 40 * GIB, fraction))

    def card(self, card=CARD, **values):
        usual = {"utilization": 0.95, "memory_bytes": 0, "memory_limit_bytes": 40 * GIB, "processes": 1}
        self.row(tables.GPU, None, card, **usual | values)

    def allocator(
        self, allocated, peak, reserved=None, others=0, retries=0, ooms=0, card=CARD, rank=0, **values
    ):
        reserved = peak if reserved is None else reserved
        held = {"allocated_bytes": allocated, "reserved_bytes": reserved, "peak_bytes": peak}
        self.row(tables.ALLOCATOR, rank, card, **held, retries=retries, ooms=ooms)
        self.card(
            card, **{"memory_bytes": reserved + others + GIB / 2, "others_memory_bytes": others} | values
        )
