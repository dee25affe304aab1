"""How quickly do the commands read runs and other tools' logs, beside TensorBoard's own reader?

    python tests/benchmarks/reading.py [--large STEPS] [--no-peer]

Prints JSON: wall seconds, CPU seconds and peak memory of each real command, start-up included. The peer
is TensorBoard's Python `EventAccumulator`, which reads the file and opens no connection.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.support.processes import WATCHTRAIN
from tests.support.streams import FakeHost
from watchtrain.common import paths
from watchtrain.runs.follower import summarize
from watchtrain.runs.importers.event_messages import checksum, checksums
from watchtrain.runs.summary import write_summary

METRICS = ("loss", "accuracy", "lr", "grad_norm", "probe")
PEER = """
import sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
assert EventAccumulator(sys.argv[1], {"scalars": 0}).Reload().Scalars("loss")
"""
# A child's peak memory begins at its parent's, so a small process starts the one that is measured.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


def timed(command, runs, repeats=3):
    """The quickest of some tries."""
    env = os.environ | {"WATCHTRAIN_DIR": str(runs), "OMP_NUM_THREADS": "1", "DO_NOT_TRACK": "1"}
    measure = [sys.executable, "-c", MEASURE, *map(str, command)]
    tries = [subprocess.check_output(measure, env=env).split() for _ in range(repeats)]
    seconds, cpu_seconds, peak = min(tuple(map(float, figures)) for figures in tries)
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return {"seconds": round(seconds, 3), "cpu_seconds": round(cpu_seconds, 3), "peak_mb": round(megabytes)}


def curves(steps):
    random = np.random.default_rng(steps)
    return {name: (random.random(steps) + np.geomspace(5, 1, steps)).astype("f4") for name in METRICS}


def save(host, runs):
    host.end()
    summary = replace(summarize(host.run), stream=host.stream)
    write_summary(str(host.save(runs) / (host.stream + paths.SUMMARY_SUFFIX)), summary)


def dense_run(runs, name, steps):
    host, seconds = FakeHost(name, run_id=name), np.random.default_rng(0).uniform(0.01, 0.02, steps)
    host.steps(steps, seconds=seconds, wait=seconds / 10, **curves(steps))
    save(host, runs)


def sparse_run(runs, name):
    """100,000 steps, and 2,000 metrics that take turns."""
    host = FakeHost(name, run_id=name)
    for turn in range(200):
        host.steps(500, loss=curves(500)["loss"])
        host.log({f"layer{number}/norm": number / 7 for number in range(turn % 10, 2000, 10)})
    save(host, runs)


def write_events(path, steps):
    """TensorBoard's own messages. Its checksums in pure Python would take minutes, so they are ours."""
    from tensorboard.compat.proto.event_pb2 import Event

    messages, event = [], Event()
    value = event.summary.value.add()
    for step, row in enumerate(zip(*(curve.tolist() for curve in curves(steps).values()), strict=True), 1):
        for value.tag, value.simple_value in zip(METRICS, row, strict=True):
            event.step, event.wall_time = step, 1.7e9 + step / 50
            messages.append(event.SerializeToString())
    sizes, sums, heads = np.array(list(map(len, messages))), np.empty(len(messages), "<u4"), {}
    for size in np.unique(sizes).tolist():
        alike = b"".join(message for message in messages if len(message) == size)
        sums[sizes == size] = checksums(np.frombuffer(alike, np.uint8).reshape(-1, size))
        heads[size] = size.to_bytes(8, "little") + checksum(size.to_bytes(8, "little")).to_bytes(4, "little")
    tails = sums.view("V4").tolist()
    path.write_bytes(
        b"".join(heads[len(data)] + data + tail for data, tail in zip(messages, tails, strict=True))
    )


def write_logs(folder, steps):
    """The same values in each format, by the format's name."""
    folder.mkdir()
    columns = {"step": range(1, steps + 1)} | {name: curve.tolist() for name, curve in curves(steps).items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    lines = [",".join(columns), *(",".join(map(str, row.values())) for row in rows)]
    texts = {
        "csv": "\n".join(lines) + "\n",
        "jsonl": "".join(json.dumps(row) + "\n" for row in rows),
        "trainer_state": json.dumps({"log_history": rows}, indent=2),
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    write_events(folder / "events.out.tfevents.1.host", steps)
    for path in folder.iterdir():
        os.utime(path, (time.time() - 86_400,) * 2)
    return {name: folder / name for name in texts} | {"tensorboard": folder / "events.out.tfevents.1.host"}


def measure(large_steps=1_000_000, peer=True):
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        runs, many = Path(scratch, "runs"), Path(scratch, "many")
        for steps in (1000, large_steps):
            for name in ("a", "b"):
                dense_run(runs, f"{name}{steps}", steps)
            commands = {
                "export csv": ["export", f"a{steps}"],
                "export jsonl": ["export", f"a{steps}", "--format", "jsonl"],
                "report": ["report", f"a{steps}"],
                "compare": ["compare", f"a{steps}", f"b{steps}"],
            }
            for name, words in commands.items():
                figures[f"{name}, {steps:,} steps"] = timed([*WATCHTRAIN, *words], runs)
            logs = write_logs(Path(scratch, f"logs{steps}"), steps // len(METRICS))
            for name, path in logs.items():
                figures[f"report on {name}, {steps:,} values"] = timed([*WATCHTRAIN, "report", path], runs)
            if peer:
                reader = [sys.executable, "-c", PEER, logs["tensorboard"]]
                figures[f"TensorBoard's reader, {steps:,} values"] = timed(reader, runs, repeats=1)
        sparse_run(runs, "sparse")
        for form in ("csv", "jsonl"):
            command = [*WATCHTRAIN, "export", "sparse", "--format", form]
            figures[f"export {form}, 2,000 sparse metrics"] = timed(command, runs)
        for number in range(1000):
            dense_run(many, f"run{number}", 10)
        figures["ls, 5 runs"] = timed([*WATCHTRAIN, "ls"], runs)
        figures["ls, 1,000 runs"] = timed([*WATCHTRAIN, "ls"], many)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--large", type=int, default=1_000_000, metavar="STEPS")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.large, not arguments.no_peer), indent=2))


if __name__ == "__main__":
    main()
