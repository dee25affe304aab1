"""What do the collector and the background thread cost, and how long can a call be held up? Prints JSON."""

import json
import statistics
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.support.processes import WATCHTRAIN, Lab, until

# Makes steps at a given rate for each line of input, and prints its longest call.
PACED = """
import sys, time, watchtrain
watch = watchtrain.start(quiet=True)
for line in sys.stdin:
    count, pause = line.split()
    longest = 0.0
    for step in range(int(count)):
        began = time.perf_counter()
        watch.step(1 / (step + 1), accuracy=0.1, lr=0.2, grad_norm=0.3, scale=0.4)
        longest = max(longest, time.perf_counter() - began)
        if float(pause) and not step % round(max(0.01 / float(pause), 1)):
            time.sleep(max(float(pause), 0.01))
    print(longest, flush=True)
"""

STARTING = """
import time
began = time.perf_counter()
import watchtrain
watchtrain.start(quiet=True)
print(time.perf_counter() - began)
"""

# The CPU time of watchtrain's thread and of its checks on the training thread, for 20 ms steps.
BACKGROUND = """
import sys, threading, time, torch, watchtrain
from watchtrain.trainer import session
watch = watchtrain.start(quiet=True, auto=True)
checks = [0.0]
events = session.current().recorder._events
def timed_tick(now, tick=events.on_tick):
    began = time.thread_time()
    tick(now)
    checks[0] += time.thread_time() - began
events.on_tick = timed_tick
layers = [layer for _ in range(8) for layer in (torch.nn.Linear(256, 256), torch.nn.ReLU())]
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.Adam(model.parameters())
(thread,) = sys._current_frames().keys() - {threading.get_ident()}
clock = time.pthread_getcpuclockid(thread)
losses, began, before = [], time.perf_counter(), time.clock_gettime(clock)
for batch in torch.utils.data.DataLoader(torch.randn(1000, 256), sampler=range(1000), batch_size=1):
    due = time.perf_counter() + 0.02
    loss = model(batch).square().mean()
    optimizer.zero_grad(), loss.backward(), optimizer.step(), losses.append(loss.item())
    while time.perf_counter() < due:
        torch.randn(200, 200).sum()
print((time.clock_gettime(clock) - before + checks[0]) / (time.perf_counter() - began))
"""


@contextmanager
def new_lab():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, closing(Lab(Path(folder))) as lab:
        yield lab


def steps(trainer, count, pause):
    trainer.stdin.write(f"{count} {pause}\n")
    trainer.stdin.flush()
    return float(trainer.stdout.readline())


def megabytes(process):
    return round(process.memory_info().rss / 1e6)


def collector_at_100_steps_a_second():
    with new_lab() as lab:
        trainer = lab.start(PACED)
        steps(trainer, 500, 0.01)
        (collector,) = lab.collectors()
        (stream,) = lab.runs.glob("*/*.wt")
        cpu, began, size = sum(collector.cpu_times()[:2]), time.monotonic(), stream.stat().st_size
        steps(trainer, 3000, 0.01)
        share = (sum(collector.cpu_times()[:2]) - cpu) / (time.monotonic() - began)
        return {
            "cpu_percent": round(share * 100, 2),
            "megabytes": megabytes(collector),
            "bytes_a_step": round((stream.stat().st_size - size) / 3000, 1),
        }


def memory_over_ten_million_steps():
    figures = {}
    with new_lab() as lab:
        trainer = lab.start(PACED)
        for name, count in (("1,000,000", 10**6), ("10,000,000", 9 * 10**6)):
            steps(trainer, count, 4e-6)
            time.sleep(2)
            figures[name] = {
                "trainer_megabytes": megabytes(trainer),
                "collector_megabytes": megabytes(lab.collectors()[0]),
            }
        figures["dropped"] = lab.report()["run"]["dropped"]
    return figures


def longest_holds():
    figures = {}
    for fate in ("suspend", "kill"):
        with new_lab() as lab:
            trainer = lab.start(PACED)
            steps(trainer, 100, 0.01)
            getattr(until(lab.collectors)[0], fate)()
            longest = steps(trainer, 10**6, 4e-6)
            began = time.monotonic()
            trainer.stdin.close()
            trainer.wait()
            figures[fate] = {
                "call_ms": round(longest * 1e3, 1),
                "exit_seconds": round(time.monotonic() - began, 2),
            }
    return figures


def start_up():
    with new_lab() as lab:

        def seconds(*command):
            began = time.perf_counter()
            lab.call([*command, sys.executable, "-c", "pass"])
            return time.perf_counter() - began

        starts = [float(lab.train(STARTING).stdout) for _ in range(15)]
        launches = [seconds(*WATCHTRAIN, "run", "--") - seconds() for _ in range(15)]
    return {
        "import_and_start_ms_without_torch": round(statistics.median(starts) * 1e3, 1),
        "launcher_ms": round(statistics.median(launches) * 1e3, 1),
    }


def measure():
    with new_lab() as lab:
        background = float(lab.train(BACKGROUND).stdout)
    return {
        "start_up": start_up(),
        "sampler_and_checks_percent_of_a_20_ms_step": round(background * 100, 2),
        "collector_at_100_steps_a_second": collector_at_100_steps_a_second(),
        "memory": memory_over_ten_million_steps(),
        "longest_holds": longest_holds(),
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
