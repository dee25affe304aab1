"""Made-up runs for the dashboard to show."""

import os
import time

import numpy as np

from tests.support.streams import FakeHost
from watchtrain.records import tables
from watchtrain.records.findings import Excerpt, Finding, Forecast
from watchtrain.records.hardware import Gpu, GpuError, GpuUser
from watchtrain.records.lifecycle import Deadline, Failure
from watchtrain.records.stacks import Frame, Site, Stack, Stacks

GIB = 2**30
LOOP = Frame("/src/train.py", 58, "main", True, "for images, labels in watch.wrap(loader):")
DECODE = Frame("/src/train.py", 31, "__getitem__", True, 'image = Image.open(path).convert("RGB")')
BACKWARD = Frame("/src/train.py", 61, "main", True, "loss.backward()")
LIBRARY = Frame("/lib/PIL/Image.py", 993, "convert", False)
SOURCE = Excerpt(
    29,
    (
        "    def __getitem__(self, index):",
        "        path = self.paths[index]",
        f"        {DECODE.text}",
        "        return self.transform(image)",
    ),
)


def saved(fake, runs):
    """A made-up run counts as live by its file's age, so that is put off: a loaded machine takes its time."""
    folder = fake.save(runs)
    os.utime(folder / f"{fake.stream}.wt", (time.time() + 3600,) * 2)
    return folder


def empty(name="empty", **opening):
    return FakeHost(name, run_id=name, **opening)


def healthy(name="resnet50", gpus=0, epochs=8, wait=0.002, leak=0.0, seed=0, **options):
    fake = FakeHost(name, **{"run_id": name, "total_steps": 9000, "job": "81723", **options})
    random = np.random.default_rng(seed)
    cards = [f"GPU-{number}" for number in range(gpus)]
    fake.add(*(Gpu(card, number, "Test Card 11G", True) for number, card in enumerate(cards)))
    fake.add(GpuError("" if gpus else "no NVIDIA driver on this host"))
    for epoch in range(epochs):
        for _ in range(10):
            steps = fake.step + np.arange(1, 51)
            loss = (2.3 * np.exp(-steps / (900 + 400 * seed)) + 0.3) * random.lognormal(0, 0.07, 50)
            waits = wait * random.lognormal(0, 0.2, 50)
            lr = 1e-3 * np.minimum(steps / 300, np.cos(steps / 6000))
            seconds = waits + random.normal(0.038, 0.001, 50)
            fake.steps(50, seconds, waits, loss=loss, lr=lr, grad_norm=random.lognormal(0, 0.3, 50))
            _readings(fake, cards, random, used=(5 + leak * fake.step) * GIB, busy=0.036 / (0.038 + wait))
            fake.sample(Site(BACKWARD, "Tensor.backward", tables.TRAINING, False, False), 1.9)
            fake.sample(Site(DECODE, "Image.convert", tables.TRAINING, True, False), 50 * wait)
        fake.row(tables.EPOCHS, 0, step=fake.step, seconds=20, batches=500, first_wait_seconds=0.1)
        fake.log(val_loss=float(loss.mean() * 1.1 + 0.02 * epoch), val_accuracy=1 - float(loss.mean()) / 3)
        fake.phase(tables.VALIDATION, 1.5)
        if epoch % 3 == 2:
            fake.phase(tables.CHECKPOINT, 1.0)
    fake.steps(1, 0.04, wait, loss=0.4125, lr=lr[-1], grad_norm=1.0)
    return fake


def sick(name="starved", gpus=2, **options):
    fake = healthy(name, gpus, wait=0.06, leak=0.001, **options)
    onset = fake.opening.time
    stacks = (Stack(0, 100, False, (LOOP, DECODE, LIBRARY), "spinning"),)
    fake.add(
        Deadline(fake.now + 300),
        Stacks(fake.now - 20, "routine", stacks),
        Finding(
            "input-bound",
            "warning",
            "61% of the time goes to waiting for batches, most of it in Image.convert",
            "The loader has num_workers=0 and 14 idle cores: try num_workers=8.",
            DECODE,
            ("A step takes 98 ms, of which 60 ms is waiting.",),
            step=400,
            time=onset + 40,
            stacks=stacks,
            source=SOURCE,
        ),
        Finding("low-gpu", "warning", "The GPU is in use 37% of the time", "", step=600, time=onset + 60),
        Finding(
            "slowdown",
            "info",
            "Steps took twice as long",
            "",
            step=2000,
            time=onset + 200,
            cleared=onset + 230,
        ),
    )
    if gpus:
        forecast = Forecast(fake.now, 9 * GIB, fake.now + 200, 11 * GIB, 6000)
        fake.add(
            Gpu("GPU-0", 0, "Test Card 11G", True, (GpuUser(4242, "jupyter", GIB // 2),)),
            Finding(
                "gpu-oom-risk",
                "info",
                "GPU 0 will be full in about 3 min",
                "",
                subject="GPU-0",
                step=3000,
                time=onset + 300,
                forecast=forecast,
            ),
        )
    return fake


def dead(name="crashed", **options):
    fake = healthy(name, **options)
    fake.steps(120, loss=np.nan, lr=1e-4, grad_norm=np.inf)
    traceback = 'Traceback:\n  File "/src/train.py", line 31\nOSError: image file is truncated'
    fake.end(
        "failed", failure=Failure("OSError", "image file is truncated", (LOOP, DECODE, LIBRARY), traceback)
    )
    return fake


def _readings(fake, cards, random, used, busy):
    fake.heartbeat()
    fake.row(
        tables.HOST,
        memory_bytes=14 * GIB + fake.step * 2**17,
        memory_limit_bytes=32 * GIB,
        cpu_cores=random.normal(2, 0.1),
        cpu_limit_cores=16,
        shm_bytes=GIB / 8,
        shm_limit_bytes=GIB,
    )
    fake.row(
        tables.PROCESSES,
        0,
        cpu_cores=1,
        memory_bytes=6 * GIB,
        workers=4,
        worker_cpu_cores=random.normal(1, 0.1),
        worker_memory_bytes=8 * GIB,
    )
    for card in cards:
        fake.row(
            tables.GPU,
            None,
            card,
            utilization=min(busy * random.normal(1, 0.04), 1),
            memory_bytes=used + GIB / 2,
            memory_limit_bytes=11 * GIB,
            power_watts=250 * busy,
            power_limit_watts=250,
            temperature_celsius=random.normal(70, 1),
        )
        fake.row(tables.ALLOCATOR, 0, card, allocated_bytes=used - 2 * GIB, reserved_bytes=used)
