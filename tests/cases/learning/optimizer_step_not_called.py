"""`optimizer.step` lacks its parentheses, there is no zero_grad() either, and no loader.

expect: not-learning
names: optimizer
"""

import time

import torch
import torch.nn.functional as F
from torch import nn


def main():
    model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.Linear(1024, 1))
    optimizer = torch.optim.SGD(model.parameters(), 1e-2)
    end = time.process_time() + 5
    while time.process_time() < end:
        x = torch.randn(256, 64)
        F.mse_loss(model(x), x[:, :1]).backward()
        optimizer.step  # noqa: B018


main()
