"""The last layer is replaced after the optimizer was built.

expect: not-learning
names: replaced
"""

import time

import torch
import torch.nn.functional as F
from torch import nn

model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 100))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)  # cause
model[2] = nn.Linear(1024, 4)
end = time.process_time() + 3
while time.process_time() < end:
    x = torch.randn(32, 64)
    optimizer.zero_grad()
    F.cross_entropy(model(x), x[:, :4].argmax(1)).backward()
    optimizer.step()
