"""Validation calls eval() and forgets no_grad().

expect: validation-with-grad
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def data(count):
    x = torch.randn(count, 64)
    return DataLoader(TensorDataset(x, x[:, :1].sin()), batch_size=32)


def evaluate(model, loader):
    model.eval()
    total = 0
    for inputs, targets in loader:
        total += F.mse_loss(model(inputs), targets)  # cause
    model.train()
    return total / len(loader)


model = nn.Sequential(nn.Linear(64, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
validation = data(1024)
end = time.process_time() + 4
while time.process_time() < end:
    for inputs, targets in data(4096):  # fresh, or it would overfit
        optimizer.zero_grad()
        F.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    score = evaluate(model, validation)
