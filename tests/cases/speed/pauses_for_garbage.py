"""gc.collect() is called after every step.

expect: pauses
"""

import gc
import time

import torch
from torch import nn

model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
end = time.process_time() + 11
while time.process_time() < end:
    features = torch.randn(64, 64)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(features), features[:, :1]).backward()
    optimizer.step()
    gc.collect()  # cause
