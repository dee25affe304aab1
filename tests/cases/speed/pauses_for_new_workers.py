"""Epochs are short, and each starts workers that take long to set up.

expect: pauses
names: persistent_workers
"""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def open_files(worker):
    time.sleep(1.5)


inputs = torch.randn(640, 64)
data = TensorDataset(inputs, inputs[:, :1])
loader = DataLoader(data, batch_size=32, num_workers=1, worker_init_fn=open_files)
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
for _ in range(8):
    for features, target in loader:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(features), target).backward()
        optimizer.step()
        time.sleep(0.02)  # a larger model's work, at a pace that the machine's load does not change
