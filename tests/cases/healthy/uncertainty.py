"""Dropout stays on at test time on purpose, and batch-norm statistics are refreshed on the training data.

expect: nothing
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def data(count):
    x = torch.randn(count, 64)
    return DataLoader(TensorDataset(x, x[:, :1].sin()), batch_size=32)


model = nn.Sequential(nn.Linear(64, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Dropout(0.2), nn.Linear(512, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
train, held_out = data(4096), data(256)
end = time.process_time() + 4
while time.process_time() < end:
    for inputs, targets in train:
        optimizer.zero_grad()
        F.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    torch.optim.swa_utils.update_bn(train, model)
    with torch.no_grad():
        for inputs, _ in held_out:
            spread = torch.stack([model(inputs) for _ in range(4)]).std(0)
