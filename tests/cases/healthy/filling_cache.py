"""A dict of decoded samples fills throughout one long epoch, and features are extracted before training.

expect: nothing
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset


class Decoded(Dataset):
    def __init__(self):
        self.loaded = {}

    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        if index not in self.loaded:
            self.loaded[index] = torch.zeros(1024)
            self.loaded[index][:64] = torch.randn(64)
        return self.loaded[index][:64]


backbone = nn.Sequential(nn.Linear(64, 1024), nn.BatchNorm1d(1024), nn.ReLU())
head = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1))
optimizer = torch.optim.Adam(head.parameters(), 1e-4)
with torch.no_grad():
    gallery = [backbone(x) for (x,) in DataLoader(TensorDataset(torch.randn(2048, 64)), batch_size=32)]
end = time.process_time() + 6
for x in DataLoader(Decoded(), batch_size=16, shuffle=True):
    with torch.no_grad():
        features = backbone(x)
    optimizer.zero_grad()
    F.mse_loss(head(features), x[:, :1]).backward()
    optimizer.step()
    if time.process_time() > end:
        break
