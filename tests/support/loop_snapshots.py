"""Runs a loop under the hooks in this process, and shows its snapshots to the estimator one by one."""

import ast
import functools
import runpy
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from watchtrain.collector.progress.estimator import Estimator
from watchtrain.collector.progress.nest import SourceFile
from watchtrain.common.status_page import StatusPage
from watchtrain.records.lifecycle import CheckFailed
from watchtrain.records.progress import LoopSnapshot
from watchtrain.trainer.events import Events
from watchtrain.trainer.observers import Observers
from watchtrain.trainer.recorder import Recorder
from watchtrain.trainer.sampling.lineage import Address
from watchtrain.trainer.transport.outbox import Outbox

SET_UP = """
import io, itertools, math, random, sys, time, types
import torch
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset
from tqdm import tqdm, trange

random.seed(0)
data = torch.randn(96, 4)
loader = DataLoader(TensorDataset(data), 4, shuffle=True)  # 24 batches
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)

def learn(x=data):
    model(x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

def batches(count):
    for _ in range(count):
        yield data
"""


class Watched(NamedTuple):
    steps: int
    snapshots: list
    lengths: dict  # what was inferred at each step that was looked at

    @property
    def totals(self):
        return {step: length.total_steps for step, length in self.lengths.items() if length.total_steps}


class _KeepingOutbox(Outbox):
    def __init__(self):
        super().__init__(0)
        self.posted = []

    def post(self, item):
        self.posted.append(item)
        super().post(item)


def watch_loop(folder, source):
    path = folder / "loop.py"
    path.write_text(SET_UP + textwrap.dedent(source))
    with ThreadPoolExecutor(1) as thread:  # so that pytest's own loops are not on the stack
        steps, posted = thread.submit(_run, path).result()
    assert not [item for item in posted if isinstance(item, CheckFailed)]
    snapshots = [item for item in posted if isinstance(item, LoopSnapshot)]
    return Watched(steps, snapshots, replay(snapshots))


def replay(snapshots):
    estimator = Estimator(functools.cache(lambda file: SourceFile(ast.parse(Path(file).read_text()))))
    lengths = {}
    for snapshot in snapshots:
        estimator.add(snapshot)
        lengths[snapshot.step] = estimator.estimate()
    return lengths


def _run(path):
    import torch  # noqa: F401  (the hooks need it loaded)

    outbox = _KeepingOutbox()
    events = Events()
    status_page = StatusPage()
    recorder = Recorder(outbox, status_page, events)
    observers = Observers(recorder, events, Address(0, ""), begin_next=lambda: None)
    observers.install_hooks()
    try:
        runpy.run_path(str(path), run_name="__main__")
    finally:
        observers.close(was_cut_short=False)
        recorder.close(0.0)
        outbox.ring.close()
        status_page.close()
    return recorder.number, outbox.posted
