"""MAML: tasks come from a loader, losses add up over several, and validation adapts with gradients.

expect: nothing
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def tasks(count):
    x = torch.rand(count, 20, 1) * 6 - 3
    return DataLoader(TensorDataset(x, torch.sin(x) * (1 + torch.rand(count, 1, 1))), batch_size=None)


def adapted_loss(x, y, second_order):
    weights = dict(model.named_parameters())
    gradients = torch.autograd.grad(
        F.mse_loss(model(x[:10]), y[:10]), weights.values(), create_graph=second_order
    )
    fast = {name: weight - 0.01 * g for (name, weight), g in zip(weights.items(), gradients, strict=True)}
    return F.mse_loss(torch.func.functional_call(model, fast, x[10:]), y[10:])


model = nn.Sequential(nn.Linear(1, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
train, validation = tasks(320), tasks(32)
end = time.process_time() + 5
while time.process_time() < end:
    model.train()
    meta_loss = 0
    for index, (x, y) in enumerate(train):
        meta_loss = meta_loss + adapted_loss(x, y, True) / 16
        if index % 16 == 15:
            optimizer.zero_grad()
            meta_loss.backward()
            optimizer.step()
            meta_loss = 0
    model.eval()
    print(sum(adapted_loss(x, y, False).item() for x, y in validation))
