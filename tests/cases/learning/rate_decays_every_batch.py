"""A schedule that is meant for epochs is stepped with each batch.

expect: not-learning
names: learning rate
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

x = torch.randn(4096, 64)
loader = DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=32)
model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1))
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 7, 0.1)
end = time.process_time() + 3
while time.process_time() < end:
    for inputs, targets in loader:
        optimizer.zero_grad()
        F.mse_loss(model(inputs), targets).backward()
        optimizer.step()
        schedule.step()
