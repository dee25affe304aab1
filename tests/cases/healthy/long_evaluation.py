"""A slow start, then training with one long evaluation that uses no DataLoader.

expect: nothing
"""

import time

import torch
from torch import nn


def train(model, optimizer, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        features = torch.randn(64, 64)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(features), features[:, :1]).backward()
        optimizer.step()


def evaluate(model):
    features = torch.randn(2048, 64)
    return nn.functional.mse_loss(model(features), features[:, :1]).item()


time.sleep(12)
model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
train(model, optimizer, 4)
end = time.monotonic() + 16
while time.monotonic() < end:
    with torch.no_grad():
        evaluate(model)
train(model, optimizer, 3)
