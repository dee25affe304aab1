"""What does recording cost the training process, beside the peers? `recording.py [TOOL…]` prints JSON.

Each measurement is a fresh process (see recorders.py); rounds interleave the tools, and the figures are
medians. Linux only.
"""

import contextlib
import ctypes
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.benchmarks.isolation import leave_the_network

ALL = ("start", "float1", "float5", "tensor", "mlp")
LOOPS = ("start", "mlp", "mlp_5ms")
WORKLOADS = {
    "bare": ("float1", "mlp", "mlp_5ms"),
    "watchtrain_api": ALL,
    "watchtrain_hooks": LOOPS,
    "tqdm_update": ("float1", "mlp"),
    "tqdm_without_redraw": ALL,
    "tensorboard": ALL,
    "trackio": ALL,
    "wandb": ALL,
    "traceml": LOOPS,
}
PR_SET_CHILD_SUBREAPER = 36


def once(tool, workload):
    arguments = [str(Path(__file__).with_name("recorders.py")), tool, workload, str(os.getpid())]
    command = [sys.executable, *arguments]
    if tool == "traceml":
        command = [
            str(Path(sys.executable).with_name("traceml")),
            "run",
            arguments[0],
            "--args",
            *arguments[1:],
        ]
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"HOME": folder, "WATCHTRAIN_DIR": f"{folder}/runs"}
        try:
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)
        finally:
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
                    process.wait(5)
        result = Path(folder, "result.json")
        if not result.exists():
            raise RuntimeError(f"{tool} failed on {workload}:\n{done.stderr[-2000:]}")
        figures = json.loads(result.read_text())
        stored = sum(
            path.stat().st_size
            for path in Path(folder).rglob("*")
            if path.is_file() and not path.is_symlink()
        )
    if steps := figures.pop("steps"):
        figures["disk_bytes_a_step"] = stored / steps
    return figures


def measure(tools=tuple(WORKLOADS), rounds=3):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    jobs = [(tool, workload) for tool in tools for workload in WORKLOADS[tool]]
    samples = {job: [] for job in jobs}
    for turn in range(rounds):
        for job in random.Random(turn).sample(jobs, len(jobs)):
            samples[job].append(once(*job))
    figures = {tool: {} for tool in tools}
    for (tool, workload), rows in samples.items():
        figures[tool][workload] = {
            name: round(statistics.median(row[name] for row in rows), 2) for name in rows[0]
        }
    return figures


if __name__ == "__main__":
    leave_the_network()
    print(json.dumps(measure(sys.argv[1:] or tuple(WORKLOADS)), indent=2))
