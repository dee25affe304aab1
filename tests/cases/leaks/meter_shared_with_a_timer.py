"""The loss goes into a meter with its graph. A timer uses the same class, so the fix belongs at the caller.

expect: memory-leak
names: loss.item()
"""

import time

import torch


class RunningMean:
    def __init__(self):
        self.total = 0
        self.count = 0

    def add(self, value, weight=1):
        self.total += value * weight
        self.count += weight


model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
means = {"loss": RunningMean(), "seconds": RunningMean()}
for _ in range(300):
    began = time.monotonic()
    loss = model(torch.randn(32, 8)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    time.sleep(0.01)
    means["loss"].add(loss, 32)  # cause
    means["seconds"].add(time.monotonic() - began)
