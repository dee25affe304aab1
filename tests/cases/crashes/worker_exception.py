"""A loader worker raises; the report must point at the dataset's line, not at torch's re-raise.

expect: crash
status: 1
names: KeyError
allow: input-bound
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

LABELS = {index: float(index % 2) for index in range(2000)}


class Samples(Dataset):
    def __len__(self):
        return 2100

    def __getitem__(self, index):
        label = LABELS[index]  # cause
        return torch.randn(64) + label, torch.tensor([label])


if __name__ == "__main__":
    model = nn.Sequential(
        nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1)
    )
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    for inputs, targets in DataLoader(Samples(), batch_size=16, num_workers=1):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
