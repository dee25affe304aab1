"""A loader worker waits for a lock that nobody will release.

expect: stall
stop-after: 240
"""

import threading

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        if index == 3000:
            lock = threading.Lock()
            lock.acquire()
            lock.acquire()  # cause
        x = torch.randn(64)
        return x, x[:1] * 2


if __name__ == "__main__":
    model = nn.Sequential(
        nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1)
    )
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    for inputs, targets in DataLoader(Samples(), batch_size=16, num_workers=1):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
