"""Lengths vary and cudnn.benchmark is on, but nothing is tuned on a CPU, and the compiler turns dynamic.

expect: nothing
"""

import random

import torch
import torch.nn.functional as F
from torch import nn

torch.backends.cudnn.benchmark = True
model = nn.Sequential(nn.Linear(4, 256), nn.ReLU(), nn.Linear(256, 4))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
compiled = torch.compile(model, backend="aot_eager")
for _ in range(800):
    x = torch.randn(16, random.randint(20, 200), 4)
    optimizer.zero_grad()
    F.mse_loss(compiled(x), x).backward()
    optimizer.step()
