"""The loop computes gradients but never steps the optimizer. The loader is wrapped by another iterator.

expect: not-learning
names: optimizer
"""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

x = torch.randn(4096, 64)
loader = DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
end = time.process_time() + 10
while time.process_time() < end:
    for _index, (inputs, targets) in enumerate(batch for batch in loader):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
