"""Outliers skip backward, in a loop with no DataLoader.

expect: skipped-backward
names: loss
"""

import time

import torch
import torch.nn.functional as F
from torch import nn


def main():
    model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    end = time.process_time() + 3
    while time.process_time() < end:
        x = torch.randn(32, 64)
        loss = F.mse_loss(model(x), x[:, :1])
        if x.max() > 4:
            continue  # cause
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


main()
