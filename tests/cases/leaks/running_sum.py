"""An epoch's loss is summed without `.item()`.

expect: memory-leak
names: total_loss
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def train_one_epoch(model, loader, optimizer):
    total_loss = 0
    for inputs, targets in loader:
        optimizer.zero_grad()
        loss = F.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        total_loss += loss  # cause
    return total_loss / len(loader)


x = torch.randn(2048, 64)
model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
loader = DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=32)
end = time.process_time() + 5
while time.process_time() < end:
    print(train_one_epoch(model, loader, optimizer).item())
