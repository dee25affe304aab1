"""Validation runs without model.eval(), so it rewrites the batch-norm statistics.

expect: validation-in-train-mode
"""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def batches(count):
    x = torch.randn(count, 64)
    return DataLoader(TensorDataset(x, x[:, :1].sin()), batch_size=32)


train, validation = batches(4096), batches(1024)
model = nn.Sequential(
    nn.Linear(64, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 512), nn.Linear(512, 1)
)
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
end = time.process_time() + 8
while time.process_time() < end:
    for inputs, targets in train:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    with torch.no_grad():
        total = sum(nn.functional.mse_loss(model(inputs), targets).item() for inputs, targets in validation)
