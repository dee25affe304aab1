"""The residual needs gradients with respect to the inputs, in validation as in training.

expect: nothing
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


def residual(x):
    u = model(x.requires_grad_())
    (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
    return F.mse_loss(slope, x.cos())


model = nn.Sequential(nn.Linear(1, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
train, validation = (DataLoader(torch.rand(count, 1) * 4, batch_size=64) for count in (4096, 512))
end = time.process_time() + 4
while time.process_time() < end:
    model.train()
    for x in train:
        optimizer.zero_grad()
        residual(x).backward()
        optimizer.step()
    model.eval()
    print(sum(residual(x).item() for x in validation))
