"""The dataset keeps every sample that it has made, in each worker.

expect: memory-leak
names: self.seen
allow: input-bound
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Crops(Dataset):
    def __init__(self):
        self.seen = []

    def __len__(self):
        return 2048

    def __getitem__(self, index):
        crop = np.zeros(2048, np.float32)
        crop[:64] = np.random.randn(64)
        self.seen.append(crop)  # cause
        return crop[:64], crop[:1]


if __name__ == "__main__":
    model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.Linear(1024, 1))
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    loader = DataLoader(Crops(), batch_size=16, num_workers=1, persistent_workers=True)
    for _ in range(10):
        for inputs, targets in loader:
            optimizer.zero_grad()
            F.mse_loss(model(inputs), targets).backward()
            optimizer.step()
