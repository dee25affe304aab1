"""The model and optimizer are saved after every step, not every epoch.

expect: pauses
"""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

inputs = torch.randn(2048, 64)
loader = DataLoader(TensorDataset(inputs, inputs[:, :1]), batch_size=8)
model = nn.Sequential(nn.Linear(64, 1500), nn.ReLU(), nn.Linear(1500, 1500), nn.ReLU(), nn.Linear(1500, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
end = time.process_time() + 12
while time.process_time() < end:
    for features, target in loader:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(features), target).backward()
        optimizer.step()
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pt")  # cause
        if time.process_time() > end:
            break
