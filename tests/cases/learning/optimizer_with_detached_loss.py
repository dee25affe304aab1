"""The loss is rebuilt from a number, so that no gradient reaches the model.

expect: not-learning
names: detach
"""

import time

import torch
import torch.nn.functional as F
from torch import nn

model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1))
optimizer = torch.optim.SGD(model.parameters(), 1e-2)
end = time.process_time() + 3
while time.process_time() < end:
    x = torch.randn(32, 64)
    loss = torch.tensor(F.mse_loss(model(x), x[:, :1]).item(), requires_grad=True)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
