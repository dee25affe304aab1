"""Halfway through, each step begins to ask a server for a penalty, and takes several times as long.

expect: slowdown
"""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def ask_for_penalty():
    time.sleep(0.2)  # cause
    return 0.01


x = torch.randn(64 * 480, 64)
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
for step, (inputs, targets) in enumerate(DataLoader(TensorDataset(x, x[:, :1].sin()), batch_size=64)):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(inputs), targets)
    time.sleep(0.025)  # a larger model's work, at a pace that the machine's load does not change
    if step >= 410:
        loss = loss + ask_for_penalty()
    loss.backward()
    optimizer.step()
