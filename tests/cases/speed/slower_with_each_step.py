"""All errors so far are scored again at each step.

expect: slowdown
"""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def score(errors):
    time.sleep(3e-6 * len(errors) ** 2)  # cause
    return sorted(errors)[len(errors) // 2]


inputs = torch.randn(64 * 260, 64)
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
errors = []
for features, target in DataLoader(TensorDataset(inputs, inputs[:, :1].tanh()), batch_size=64):
    error = (model(features) - target).abs().mean()
    time.sleep(0.03)  # a larger model's work, at a pace that the machine's load does not change
    optimizer.zero_grad()
    error.backward()
    optimizer.step()
    errors.append(error.item())
    median_error = score(errors)
