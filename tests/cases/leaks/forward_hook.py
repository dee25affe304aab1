"""A forward hook keeps every activation. There is no DataLoader.

expect: memory-leak
names: activations
"""

import time

import torch
import torch.nn.functional as F
from torch import nn

activations = []


def remember(module, inputs, output):
    activations.append(output.detach())  # cause


def main():
    model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 1))
    model[1].register_forward_hook(remember)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    end = time.process_time() + 6
    while time.process_time() < end:
        x = torch.randn(16, 64)
        optimizer.zero_grad()
        F.mse_loss(model(x), x[:, :1]).backward()
        optimizer.step()


main()
