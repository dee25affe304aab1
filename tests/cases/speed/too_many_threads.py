"""torch is given many more threads than there are cores.

expect: oversubscribed
alone: it takes a whole core
names: threads
"""

import os
import time

import torch
from torch import nn

# On one core, the job gets most of the time that it asks for even if the machine is busy.
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
torch.set_num_threads(32)
model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.Conv2d(32, 3, 3))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
end = time.monotonic() + 20
while time.monotonic() < end:
    images = torch.randn(32, 3, 38, 38)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(images), images[:, :, 3:-3, 3:-3]).backward()
    optimizer.step()
