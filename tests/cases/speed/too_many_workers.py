"""Many more busy workers than there are cores.

expect: oversubscribed
alone: it takes a whole core
names: num_workers
"""

import os
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Augmented(Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        return torch.randn(60_000).sort().values[::1000]


# On one core, the job gets most of the time that it asks for even if the machine is busy.
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
model = nn.Sequential(nn.Linear(60, 256), nn.ReLU(), nn.Linear(256, 60))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
end = time.monotonic() + 25
for batch in DataLoader(Augmented(), batch_size=8, num_workers=16):
    optimizer.zero_grad()
    nn.functional.mse_loss(model(batch), batch).backward()
    optimizer.step()
    if time.monotonic() > end:
        break
