"""What does watchtrain add to a real GPU step, beside a loop that calls `loss.item()`?

    python tests/benchmarks/gpu.py [--rounds N] [--steps N] [--cpu]

Prints JSON. A transformer is trained in short blocks, each way once in a round and in shuffled order,
so that drift in clocks and heat falls on all alike. A block ends when the card has done its work.
The figure is the median over the rounds of each way's time against the plain loop's, with a 95%
interval. `--cpu` only exercises this script, with a tiny model.
"""

import argparse
import json
import os
import random
import tempfile
import time

import numpy as np
import torch
from torch import nn

import watchtrain

WAYS = ("plain", "plain again", "loss.item()", "watchtrain", "watchtrain, no code")
TARGET_PERCENT = 0.2
VOCABULARY = 8192
# The collector's start is a cost for each run, not for each step.
SETTLING_SECONDS = 1.0


class Training:
    def __init__(self, device, steps):
        width, layers, batch, tokens = (512, 8, 32, 256) if device == "cuda" else (32, 1, 2, 16)
        layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True, norm_first=True)
        self.model = nn.Sequential(
            nn.Embedding(VOCABULARY, width),
            nn.TransformerEncoder(layer, layers, enable_nested_tensor=False),
            nn.Linear(width, VOCABULARY),
        ).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4)
        self.device, self.on_gpu = device, device == "cuda"
        self.bfloat16 = self.on_gpu and torch.cuda.get_device_capability() >= (8, 0)
        batches = torch.randint(VOCABULARY, (steps, batch, tokens))
        self.loader = torch.utils.data.DataLoader(batches, batch_size=None, pin_memory=self.on_gpu)

    def seconds_per_step(self, batches, record):
        self.wait()
        began = time.perf_counter()
        for tokens in batches:
            tokens = tokens.to(self.device, non_blocking=True)
            with torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16):
                scores = self.model(tokens[:, :-1])
                loss = nn.functional.cross_entropy(scores.flatten(0, 1), tokens[:, 1:].flatten())
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            record(loss)
        self.wait()
        return (time.perf_counter() - began) / len(self.loader)

    def wait(self):
        if self.on_gpu:
            torch.cuda.synchronize()


def measure(training, way):
    def block(batches, record):
        settled = time.monotonic() + SETTLING_SECONDS
        while time.monotonic() < settled:
            training.seconds_per_step(batches, record)
        return training.seconds_per_step(batches, record)

    def ignore(loss):
        pass

    if not way.startswith("watchtrain"):
        return block(training.loader, torch.Tensor.item if way == "loss.item()" else ignore)
    no_code = way != "watchtrain"
    with watchtrain.start("gpu-benchmark", auto=no_code, quiet=True) as watch:
        return block(training.loader, ignore) if no_code else block(watch.wrap(training.loader), watch.step)


def added(seconds, plain):
    percents = 100 * (np.array(seconds) / plain - 1)
    resampled = np.median(np.random.default_rng(0).choice(percents, (2000, len(percents))), axis=1)
    return {
        "step_ms": round(1000 * float(np.median(seconds)), 3),
        "added_percent": round(float(np.median(percents)), 3),
        "interval_percent": np.percentile(resampled, (2.5, 97.5)).round(3).tolist(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--steps", type=int, default=100, help="in a block")
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()
    if not options.cpu and not torch.cuda.is_available():
        parser.error("there is no CUDA GPU; --cpu exercises the script without one")
    torch.manual_seed(0)
    training = Training("cpu" if options.cpu else "cuda", options.steps)
    seconds, order = {way: [] for way in WAYS}, random.Random(0)
    with tempfile.TemporaryDirectory() as runs:
        os.environ["WATCHTRAIN_DIR"] = runs
        for _ in range(options.rounds):
            for way in order.sample(WAYS, len(WAYS)):
                seconds[way].append(measure(training, way))
    figures = {
        "hardware": "CPU only: these figures say nothing of a GPU"
        if options.cpu
        else torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "parameters": sum(parameter.numel() for parameter in training.model.parameters()),
        "target_percent": TARGET_PERCENT,
        **{way: added(seconds[way], seconds["plain"]) for way in WAYS},
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
