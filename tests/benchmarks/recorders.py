"""One measurement of what a tool costs the training process: `recorders.py TOOL WORKLOAD DRIVER_PID`.

A forked twin runs the same loop bare. The two take turns on one core, so that the machine's changes of speed
hit both alike. The figures are left in `result.json`.
"""

import contextlib
import functools
import itertools
import json
import multiprocessing
import os
import random
import sys
import time
from pathlib import Path

import psutil
import torch
from torch import nn

# Each tool is a context manager that gives `record(number, batch)`, which trains on the batch and records it.


def bare(train, model):
    yield lambda number, batch: train(batch)


def watchtrain_api(train, model):
    import watchtrain

    with watchtrain.start("bench") as watch:
        yield lambda number, batch: watch.step(**train(batch))


def watchtrain_hooks(train, model):
    import watchtrain

    with watchtrain.start("bench", auto=True):
        yield lambda number, batch: train(batch)


def tqdm_update(train, model):
    from tqdm import tqdm

    with tqdm(total=10**9) as bar:
        yield lambda number, batch: (train(batch), bar.update())


def tqdm_without_redraw(train, model):
    from tqdm import tqdm

    with tqdm(total=10**9) as bar:
        yield lambda number, batch: (bar.set_postfix(train(batch), refresh=False), bar.update())


def tensorboard(train, model):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter() as writer:
        yield lambda number, batch: [writer.add_scalar(*item, number) for item in train(batch).items()]


def trackio(train, model):
    import trackio

    trackio.init(project="bench")
    yield lambda number, batch: trackio.log(train(batch))
    trackio.finish()


def wandb(train, model):
    import wandb

    with wandb.init(project="bench") as run:
        yield lambda number, batch: run.log(train(batch))
    wandb.teardown()


def traceml(train, model):
    import traceml_ai

    traceml_ai.init(mode="auto")

    def record(number, batch):
        with traceml_ai.trace_step(model):
            train(batch)

    yield record
    time.sleep(3)  # its aggregator needs that long to catch up


TOOLS = {
    tool.__name__: contextlib.contextmanager(tool)
    for tool in (
        bare,
        watchtrain_api,
        watchtrain_hooks,
        tqdm_update,
        tqdm_without_redraw,
        tensorboard,
        trackio,
        wandb,
        traceml,
    )
}


def floats(count):
    numbers = random.Random(0)
    names = ("loss", "accuracy", "lr", "grad_norm", "scale")[:count]
    return itertools.cycle([{name: numbers.random() for name in names} for _ in range(1024)]), dict.copy, None


def tensor(tool):
    """The peers' manuals have the script call `item`."""
    losses = [{"loss": torch.rand((), requires_grad=True) * 2} for _ in range(1024)]
    takes_tensors = tool in ("bare", "watchtrain_api")
    return (
        itertools.cycle(losses),
        dict.copy if takes_tensors else lambda row: {"loss": row["loss"].item()},
        None,
    )


class Ballast:
    """Matrix products that lengthen a step, and leave the processor's caches as cold as real work does.

    Their own time varies by more than a tool costs, so it is taken off the figures.
    """

    def __init__(self):
        self.seconds = 0.0
        self._weights = itertools.cycle([torch.randn(512, 512) for _ in range(8)])
        self._rows = torch.randn(32, 512)

    def run(self, seconds):
        began = time.thread_time()
        while time.thread_time() < began + seconds:
            torch.mm(self._rows, next(self._weights))
        self.seconds += time.thread_time() - began


BALLAST = Ballast()
CORE = max(os.sched_getaffinity(0))


def mlp(ballast_seconds):
    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.randn(8192, 64), torch.randint(10, (8192,)))
    loader = torch.utils.data.DataLoader(data, batch_size=32, shuffle=True)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def train(batch):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(batch[0]), batch[1])
        if ballast_seconds:
            BALLAST.run(ballast_seconds / 2)
        loss.backward()
        if ballast_seconds:
            BALLAST.run(ballast_seconds / 2)
        optimizer.step()
        return {"loss": loss.item()}

    return (batch for _ in itertools.count() for batch in loader), train, model


def workload_named(name, tool):
    if name.startswith("mlp"):
        return mlp(0.004 if name == "mlp_5ms" else 0)
    return tensor(tool) if name == "tensor" else floats(int(name[-1]))


def timed(function, totals):
    def call(*arguments):
        began = time.thread_time()
        result = function(*arguments)
        totals[function] = totals.get(function, 0.0) + time.thread_time() - began
        return result

    return call


def turn(record, batches, numbers, steps):
    """This thread's CPU seconds for so many steps, less the ballast's."""
    began = time.thread_time() - BALLAST.seconds
    for number, batch in zip(itertools.islice(numbers, steps), batches, strict=False):
        record(number, batch)
    return time.thread_time() - BALLAST.seconds - began


def start_twin(record, batches, steps):
    """Returns a function that has the twin take a turn, and gives its seconds."""
    near, far = multiprocessing.Pipe()
    if not os.fork():
        near.close()
        os.sched_setaffinity(0, [CORE])
        numbers = itertools.count()
        with contextlib.suppress(EOFError):
            while far.recv():
                far.send(turn(record, batches, numbers, steps))
        os._exit(0)
    return lambda: (near.send(True), near.recv())[1]


def repeat(function, seconds):
    results, until = [], time.perf_counter() + seconds
    while time.perf_counter() < until:
        results.append(function())
    return results


def cpu_of_all(driver):
    """The driver adopts orphans and reaps nothing until the end, so helpers that have ended still count."""
    total = 0.0
    for process in psutil.Process(driver).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def measure_start(tool):
    """By itself, since each page that a forked process writes to first has to be copied."""
    _, train, model = mlp(0)
    began = time.perf_counter()
    with TOOLS[tool](train, model):
        return {"start_ms": (time.perf_counter() - began) * 1e3, "steps": 0}


def measure(tool, workload, driver):
    if workload == "start":
        return measure_start(tool)
    batches, train, model = workload_named(workload, tool)
    turn_steps, seconds = {"mlp": (128, 3.0), "mlp_5ms": (8, 16.0)}.get(workload, (2048, 0.5))
    inside, numbers = {}, itertools.count()
    work = timed(train, inside) if model else train
    with TOOLS["bare"](work, model) as bare_record:
        bare_record = timed(bare_record, {}) if model else bare_record
        repeat(lambda: turn(bare_record, batches, itertools.count(), turn_steps), 0.3)
        twins_turn = start_twin(bare_record, batches, turn_steps)
    with TOOLS[tool](work, model) as record:
        own_turn = functools.partial(
            turn, timed(record, inside) if model else record, batches, numbers, turn_steps
        )
        repeat(lambda: (own_turn(), twins_turn()), 0.5)
        # Only this thread is pinned; the tool's own threads and processes are there by now.
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [CORE])
        inside.clear()
        BALLAST.seconds = 0.0
        pairs = repeat(lambda: (own_turn(), twins_turn()), seconds)
        own, bare = (sum(column) / (len(pairs) * turn_steps) for column in zip(*pairs, strict=True))
        figures = {"thread_us": (own - bare) * 1e6}
        if model:
            figures["bare_us"] = (bare + BALLAST.seconds / (len(pairs) * turn_steps)) * 1e6
            figures["in_call_us"] = (inside[record] - inside[train]) / (len(pairs) * turn_steps) * 1e6
        os.sched_setaffinity(0, cores)
        # The other threads and processes are measured without the pauses for the twin.
        others_before = cpu_of_all(driver) - time.thread_time()
        steps = len(repeat(own_turn, seconds / 2 + 1)) * turn_steps
        training_seconds = time.thread_time()
    others = (cpu_of_all(driver) - training_seconds - others_before) / steps
    return figures | {"all_processes_us": (own - bare + others) * 1e6, "steps": next(numbers)}


if __name__ == "__main__":
    Path("result.json").write_text(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
