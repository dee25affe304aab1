"""How quick and how light is the dashboard, beside `wandb leet`?

    python tests/benchmarks/dashboard.py [opening keys scale live] [--peer-python PYTHON] [--huge]

Prints JSON. Every figure is taken through the real command in a 160x48 tmux, by looking at the screen,
so times include tmux's own few milliseconds. Linux only. With a peer, the script moves into a network
namespace that has only loopback, and wandb runs offline with its telemetry and probes off.
"""

import argparse
import bisect
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.benchmarks.isolation import QUIET, leave_the_network
from tests.support.processes import WATCHTRAIN, until
from tests.support.streams import FakeHost
from tests.tui.terminal import Terminal
from watchtrain.records import framing, hardware, tables
from watchtrain.records.registry import encode
from watchtrain.records.stacks import Frame, Site, SiteNumber

PARTS = ("opening", "keys", "scale", "live")
METRICS = ("loss", "accuracy", "lr", "grad_norm", "probe")
DAY_SECONDS = 86_400
SSH_LOGIN = {"SSH_CONNECTION": "127.0.0.1 50000 127.0.0.1 22", "SSH_TTY": "/dev/pts/0"}
# Each of these changes the screen, in this order.
KEYS = (
    "Left S-Left + + , . - 0 l l s x x Tab Enter Enter Space 0 "
    "2 Tab Enter Enter 3 4 + 0 5 6 7 8 ? BSpace 1 Left Escape"
)

# Takes a rate for each line of its input, and prints the time of each step.
TRAINER = """
import math, random, select, sys, time
{start}
step, rate, due = 0, 0.0, 0.0
while True:
    if select.select([sys.stdin], [], [], max(due - time.time(), 0) if rate else None)[0]:
        line = sys.stdin.readline()
        if not line:
            break
        rate, count = (*map(float, line.split()), math.inf)[:2]
        due = time.time()
    while rate and count and due <= time.time():
        step, due, count = step + 1, due + 1 / rate, count - 1
        loss = (2 * math.exp(-step / 2000) + 0.3) * random.lognormvariate(0, 0.1)
        print(time.time(), file=times, flush=True)
        log(dict(loss=loss, accuracy=1 - loss / 3, lr=1e-3, grad_norm=random.random(), probe=step))
    if not count:
        break
finish()
"""


class Tool(NamedTuple):
    python: str
    start: str
    viewer: list[str]
    step_pattern: str


def tools(peer_python: str | None) -> dict[str, Tool]:
    start = "import watchtrain; run = watchtrain.start('bench'); log = lambda values: run.step(**values)"
    found = {"watchtrain": Tool(sys.executable, start, [*WATCHTRAIN, "attach"], r"step ([\d,]+)")}
    if peer_python:
        start = "import wandb; run = wandb.init(project='bench'); log = run.log"
        viewer = [peer_python, "-m", "wandb", "leet", "wandb/latest-run"]
        found["leet"] = Tool(peer_python, start, viewer, r"probe +(\d+) +│")
    return found


@contextlib.contextmanager
def workplace():
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        stack.callback(os.chdir, os.getcwd())
        os.chdir(folder)
        yield {"PATH": os.environ["PATH"], "HOME": folder, "WATCHTRAIN_DIR": f"{folder}/runs", **QUIET}


def trainer(tool: Tool, env: dict) -> subprocess.Popen:
    source = TRAINER.format(start=f"{tool.start}; finish = run.finish; times = open('times', 'w')")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([tool.python, "-c", source], env=env, text=True, bufsize=1, **pipes)


def step_shown(tool: Tool, screen: str) -> int:
    found = re.search(tool.step_pattern, screen)
    return int(found[1].replace(",", "")) if found else 0


def processes(terminal: Terminal) -> list[psutil.Process]:
    viewer = psutil.Process(int(terminal.ask("pane_pid")))
    return [viewer, *viewer.children(recursive=True)]


def cpu_seconds(terminal: Terminal) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes(terminal))


def peak_megabytes(terminal: Terminal) -> int:
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in processes(terminal))
    return round(sum(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses) * 1024 / 1e6)


def time_opening(tool: Tool, env: dict, steps: int, rounds: int = 3) -> dict:
    """Until the last step and the charts are on the screen."""
    seconds = []
    for _ in range(rounds):
        started = time.monotonic()
        with Terminal(tool.viewer, env) as terminal:
            until(lambda: step_shown(tool, terminal.screen()) == steps, 600, 0.01)
            seconds.append(time.monotonic() - started)
            assert re.search("[⠁-⣿]", terminal.screen())
            used = {"cpu_seconds": round(cpu_seconds(terminal), 2), "megabytes": peak_megabytes(terminal)}
    return {"seconds": round(statistics.median(seconds), 2), **used}


def write_run(runs: str, steps: int, *, over_a_day: bool) -> None:
    """Five metrics. Over a day, each step has its own frame, among each second's readings."""
    fake = FakeHost("bench")
    random = np.random.default_rng(0)
    site = Site(Frame("/src/train.py", 9, "main", True, "loss.backward()"), "", tables.TRAINING, False, False)
    fake.add(SiteNumber(0, site))
    seconds = DAY_SECONDS if over_a_day else 10
    layouts = [
        tables.Layout(1000, tables.STEPS, 0, "", (*tables.STEP_COLUMNS, *METRICS)),
        tables.Layout(1001, tables.HOST, None, "", hardware.HOST_COLUMNS),
        tables.Layout(1002, tables.PROCESSES, 0, "", hardware.PROCESS_COLUMNS),
        tables.Layout(1003, tables.HEARTBEATS, 0, tables.TRAINING, tables.HEARTBEAT_COLUMNS),
        tables.Layout(1004, tables.PROFILE, 0, "", tables.PROFILE_COLUMNS),
    ]
    with open(fake.save(runs) / f"{fake.stream}.wt", "ab") as file:
        file.write(b"".join(map(encode, layouts)))
        for second in range(seconds):
            numbers = np.arange(steps * second // seconds, steps * (second + 1) // seconds) + 1.0
            rows = random.random((len(numbers), len(layouts[0].columns)))
            rows[:, 0] = fake.now + numbers * seconds / steps
            rows[:, 1] = numbers
            rows[:, -1] = numbers
            rows[:, 2] = seconds / steps
            rows[:, 3] = rows[:, 3] * seconds / steps / 10
            rows[:, 4] = np.exp(-4 * numbers / steps) + rows[:, 4] / 10
            for batch in rows if over_a_day else [rows]:
                file.writelines(tables.row_frames(layouts[0], batch.tobytes()))
            for layout in layouts[1:]:
                reading = [fake.now + second + 1, 0, *[1] * (len(layout.columns) - 2)]
                file.write(framing.frame(layout.channel, np.array(reading, float).tobytes()))
    write_summary(fake, runs)


def write_summary(fake: FakeHost, runs: str) -> None:
    """As a collector leaves one; without it, finding the run would read it too."""
    summary = {"id": fake.opening.run_id, "name": "bench", "state": "running", "started": 0, "host": "node0"}
    Path(runs, fake.opening.run_id, f"{fake.stream}.json").write_text(json.dumps(summary))


def opening(found: dict[str, Tool], huge: bool) -> dict:
    figures = {}
    sizes = [
        (100_000, False),
        (1_000_000, False),
        (1_000_000, True),
        *([(10_000_000, False)] if huge else []),
    ]
    for steps, over_a_day in sizes:
        with workplace() as env:
            write_run(env["WATCHTRAIN_DIR"], steps, over_a_day=over_a_day)
            name = f"{steps:,} steps{' over a day' if over_a_day else ''}"
            figures[name] = {"watchtrain": time_opening(found["watchtrain"], env, steps)}
    for steps in [100_000, *([1_000_000] if huge else [])] if "leet" in found else ():
        with workplace() as env:
            trainer(found["leet"], env).communicate(f"1e9 {steps}\n")
            figures[f"{steps:,} steps"]["leet"] = time_opening(found["leet"], env, steps, rounds=1)
    return figures


def time_keys(terminal: Terminal, keys: str) -> dict:
    milliseconds = []
    for key in keys.split():
        time.sleep(0.15)
        before = terminal.screen(colours=True).partition("\n")[2]
        started = time.monotonic()
        terminal.press(key)
        until(lambda: terminal.screen(colours=True).partition("\n")[2] != before, 5, 0.001)  # noqa: B023
        milliseconds.append((round((time.monotonic() - started) * 1000), key))
    slowest = {key: taken for taken, key in sorted(milliseconds)[-3:]}
    return {"median_ms": statistics.median(taken for taken, _ in milliseconds), "slowest_ms": slowest}


def keys(tool: Tool) -> dict:
    with workplace() as env:
        write_run(env["WATCHTRAIN_DIR"], 1_000_000, over_a_day=True)
        with Terminal(tool.viewer, env) as terminal:
            terminal.wait_for("step 1,000,000")
            return time_keys(terminal, KEYS)


def scale(tool: Tool) -> dict:
    def metrics(runs: str) -> None:
        fake = FakeHost("bench")
        random = np.random.default_rng(0)
        fake.steps(
            1000, loss=1.0, **{f"layer{n // 20}/norm{n % 20}": random.random(1000) for n in range(2000)}
        )
        fake.save(runs)
        write_summary(fake, runs)

    def ranks(runs: str) -> None:
        for node in range(128):
            fake = FakeHost(
                "bench", ranks=range(8 * node, 8 * node + 8), world_size=1024, node=node, host=f"n{node}"
            )
            for _ in range(10):
                fake.steps(100, loss=np.linspace(1, 0, 100))
                fake.heartbeat()
            fake.save(runs)
            write_summary(fake, runs)

    figures = {}
    cases: tuple[tuple[str, Callable[[str], None], str], ...] = (
        ("2,000 metrics", metrics, "2 NPage NPage End / n 1 9 Enter Enter Enter 1"),
        ("1,024 ranks on 128 hosts", ranks, "6 Down NPage End Enter h 3 1 Left"),
    )
    for name, write, pressed in cases:
        with workplace() as env:
            write(env["WATCHTRAIN_DIR"])
            figures[name] = {"opening": time_opening(tool, env, 1000, rounds=1)}
            with Terminal(tool.viewer, env) as terminal:
                terminal.wait_for("step 1,000")
                figures[name]["keys"] = time_keys(terminal, pressed)
    return figures


def time_delays(tool: Tool, terminal: Terminal, seconds: float) -> dict:
    """From each log call until the screen shows that step or a later one."""
    started = time.time()
    looks = []
    while time.time() < started + seconds:
        looks.append((step_shown(tool, terminal.screen()), time.time()))
        time.sleep(0.01)
    delays = []
    for step, logged in enumerate(map(float, Path("times").read_text().split()), 1):
        first = bisect.bisect_left(looks, (step, 0))
        if logged > started and first < len(looks):
            delays.append(looks[first][1] - logged)
    if not delays:
        return {"median_seconds": f"over {seconds}"}
    return {"median_seconds": round(statistics.median(delays), 3), "worst_seconds": round(max(delays), 3)}


def cost(terminal: Terminal, seconds: float) -> dict:
    before = cpu_seconds(terminal), os.path.getsize("output")
    time.sleep(seconds)
    return {
        "cpu_percent": round((cpu_seconds(terminal) - before[0]) / seconds * 100, 1),
        "kilobytes_per_second": round((os.path.getsize("output") - before[1]) / seconds / 1000, 2),
    }


def live(tool: Tool, seconds: float = 20) -> dict:
    with workplace() as env, trainer(tool, env) as training:
        print(100, file=training.stdin)
        until(lambda: os.path.exists("times") and Path("times").read_text().count("\n") > 300)
        with Terminal(tool.viewer, env | SSH_LOGIN) as terminal:
            terminal.record(os.path.abspath("output"))
            until(lambda: step_shown(tool, terminal.screen()))
            time.sleep(1)
            figures = {"100 steps/s": cost(terminal, seconds) | time_delays(tool, terminal, seconds / 2)}
            print(1, file=training.stdin)
            figures["1 step/s"] = time_delays(tool, terminal, seconds)
            print(0, file=training.stdin)
            time.sleep(1)
            figures["idle, the run alive"] = cost(terminal, seconds / 2)
            training.communicate()
            time.sleep(2)
            figures["idle, the run ended"] = cost(terminal, seconds / 2)
    return figures


def measure(parts=PARTS, peer_python: str | None = None, huge: bool = False) -> dict:
    """`peer_python` has wandb. With it, the calling script starts again in a network of its own."""
    if peer_python:
        leave_the_network()
    found = tools(peer_python)
    measures = {
        "opening": lambda: opening(found, huge),
        "keys": lambda: keys(found["watchtrain"]),
        "scale": lambda: scale(found["watchtrain"]),
        "live": lambda: {name: live(tool) for name, tool in found.items()},
    }
    return {part: measures[part]() for part in parts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--peer-python", help="a Python that has wandb")
    parser.add_argument("--huge", action="store_true", help="also ten million steps, and leet on a million")
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.parts or PARTS, arguments.peer_python, arguments.huge), indent=1))


if __name__ == "__main__":
    main()
