"""A net learns a few noisy samples by heart. The script has no logger, and only prints its validation loss.

expect: overfitting
holds: close(column("val_loss"), numbers("held out"))
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def samples(count):
    inputs = torch.randn(count, 20)
    labels = (inputs[:, 0] + torch.randn(count) > 0).long()
    return DataLoader(TensorDataset(inputs, labels), 32, shuffle=True)


torch.manual_seed(0)
training, held_out = samples(256), samples(500)
model = nn.Sequential(nn.Linear(20, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 2))
optimizer = torch.optim.Adam(model.parameters(), 2e-4)
for _ in range(60):
    model.train()
    for inputs, labels in training:
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        total = sum(F.cross_entropy(model(inputs), labels, reduction="sum") for inputs, labels in held_out)
    print("held out", total.item() / 500)
