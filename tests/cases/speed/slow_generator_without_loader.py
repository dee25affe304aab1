"""Batches come from a slow generator, with no DataLoader.

expect: input-bound
"""

import time

import numpy as np
import torch
from torch import nn


def batches():
    while True:
        rows = [np.median(np.random.randn(64, 500), axis=1) for _ in range(16)]  # cause
        yield 20 * torch.tensor(np.stack(rows), dtype=torch.float32)


model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
end = time.process_time() + 10
for features in batches():
    optimizer.zero_grad()
    nn.functional.mse_loss(model(features), features[:, :1]).backward()
    optimizer.step()
    if time.process_time() > end:
        break
