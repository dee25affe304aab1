"""The model is built again after its optimizer.

expect: not-learning
names: other parameters
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def build():
    return nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1))


x = torch.randn(2048, 64)
model = build()
optimizer = torch.optim.Adam(model.parameters(), 1e-3)  # cause
model = build()
end = time.process_time() + 3
while time.process_time() < end:
    for inputs, targets in DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=32):
        optimizer.zero_grad()
        F.mse_loss(model(inputs), targets).backward()
        optimizer.step()
