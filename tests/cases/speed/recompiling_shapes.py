"""Each new length is compiled again.

expect: changing-shapes
allow: slowdown, pauses
"""

import random

import torch
import torch.nn.functional as F
from torch import nn

model = nn.Sequential(nn.Conv1d(4, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 4))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
compiled = torch.compile(model, backend="aot_eager", dynamic=False)
for _ in range(600):
    x = torch.randn(16, 4, random.randint(20, 200)) + torch.randn(16, 4, 1)
    optimizer.zero_grad()
    F.mse_loss(compiled(x), x.mean(2)).backward()  # cause
    optimizer.step()
