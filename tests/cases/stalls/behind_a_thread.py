"""A home-made prefetch thread hangs, and the loop waits on its queue.

expect: stall
stop-after: 240
"""

import queue
import threading

import torch
from torch import nn

batches = queue.Queue(4)


def prefetch():
    for number in range(10_000):
        if number == 400:
            threading.Event().wait()  # cause
        batches.put(torch.randn(64, 64))


threading.Thread(target=prefetch, daemon=True).start()
model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
while True:
    features = batches.get()  # cause
    optimizer.zero_grad()
    nn.functional.mse_loss(model(features), features[:, :1]).backward()
    optimizer.step()
