"""Each batch is attacked in eval mode with backward passes that are thrown away, also during validation.

expect: nothing
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def attack(x, y):
    was_training, noise = model.training, torch.zeros_like(x, requires_grad=True)
    model.eval()
    for _ in range(10):
        model.zero_grad()
        F.cross_entropy(model(x + noise), y).backward()
        noise.data = (noise + 0.01 * noise.grad.sign()).clamp(-0.03, 0.03)
        noise.grad = None
    model.train(was_training)
    return x + noise.detach()


def data(count):
    x = torch.randn(count, 64)
    return DataLoader(TensorDataset(x, x[:, :4].argmax(1)), batch_size=32)


model = nn.Sequential(nn.Linear(64, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 4))
optimizer = torch.optim.SGD(model.parameters(), 0.05)
train, validation = data(2048), data(384)
end = time.process_time() + 5
while time.process_time() < end:
    model.train()
    for x, y in train:
        x = attack(x, y)
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    model.eval()
    for x, y in validation:
        x = attack(x, y)
        with torch.no_grad():
            accuracy = (model(x).argmax(1) == y).float().mean()
