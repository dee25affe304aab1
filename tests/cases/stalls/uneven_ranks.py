"""Rank 1 has more batches, so it waits in backward for a rank that has left the loop.

expect: stall
names: rank
ranks: 2
stop-after: 240
"""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

dist.init_process_group("gloo")
x = torch.randn(16 * (200 + 5 * dist.get_rank()), 64)
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1)))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
for inputs, targets in DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=16):
    optimizer.zero_grad()
    nn.functional.mse_loss(model(inputs), targets).backward()  # cause
    optimizer.step()
time.sleep(3600)  # cause
