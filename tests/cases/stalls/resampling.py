"""The dataset draws random crops until one is large enough, which for one sample is never.

expect: stall
allow: input-bound
stop-after: 240
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Crops(Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        mask = torch.zeros(64) if index == 9000 else torch.ones(64)
        while True:  # cause
            start = int(torch.randint(32, ()))  # cause
            if mask[start : start + 32].sum() > 8:  # cause
                return torch.randn(64)


model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
for features in DataLoader(Crops(), batch_size=32):
    optimizer.zero_grad()
    nn.functional.mse_loss(model(features), features[:, :1]).backward()
    optimizer.step()
