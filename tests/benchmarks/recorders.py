"""One measurement of what a tool costs the training process: `recorders.py TOOL WORKLOAD DRIVER_PID`.

The same loop is timed bare and then recorded. The figures are left in `result.json`.
"""

import contextlib
import itertools
import json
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
        self._weights = [torch.randn(512, 512) for _ in range(8)]
        self._rows = torch.randn(32, 512)

    def run(self, seconds):
        began = time.thread_time()
        while time.thread_time() < began + seconds:
            for weight in self._weights:
                torch.mm(self._rows, weight)
        self.seconds += time.thread_time() - began


BALLAST = Ballast()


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


def loop(record, batches, seconds):
    """The steps made, and this thread's CPU seconds for each, less the ballast's."""
    steps, until, began = 0, time.perf_counter() + seconds, time.thread_time()
    BALLAST.seconds = 0.0
    while time.perf_counter() < until:
        for number, batch in zip(range(steps, steps + 128), batches, strict=False):
            record(number, batch)
        steps += 128
    return steps, (time.thread_time() - began - BALLAST.seconds) / steps


def cpu_of_all(driver):
    """The driver adopts orphans and reaps nothing until the end, so helpers that have ended still count."""
    total = 0.0
    for process in psutil.Process(driver).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def measure(tool, workload, driver):
    batches, train, model = workload_named(workload, tool)
    is_slow = workload == "mlp_5ms"
    inside = {}
    work = timed(train, inside) if model else train
    with TOOLS["bare"](work, model) as record:
        record = timed(record, {}) if model else record
        loop(record, batches, 0.3)
        _, bare_seconds = loop(record, batches, 5.0 if is_slow else 1.5 if model else 0.2)
    began = time.perf_counter()
    with TOOLS[tool](work, model) as record:
        start_seconds = time.perf_counter() - began
        inside.clear()
        cpu_before = cpu_of_all(driver)
        duration = 15.0 if is_slow else 3.0 if model else 1.0
        steps, seconds = loop(timed(record, inside) if model else record, batches, duration)
    figures = {
        "steps": steps,
        "thread_us": (seconds - bare_seconds) * 1e6,
        "all_processes_us": ((cpu_of_all(driver) - cpu_before - BALLAST.seconds) / steps - bare_seconds)
        * 1e6,
        "start_ms": start_seconds * 1e3,
    }
    if model:
        figures |= {
            "bare_us": (bare_seconds + BALLAST.seconds / steps) * 1e6,
            "in_call_us": (inside[record] - inside[train]) / steps * 1e6,
        }
    return figures


if __name__ == "__main__":
    Path("result.json").write_text(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
