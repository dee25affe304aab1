"""accelerate with accumulation: its loader reads one batch ahead.

expect: nothing
"""

import time

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def data(count):
    x = torch.randn(count, 64)
    return DataLoader(TensorDataset(x, x[:, :1].sin()), batch_size=32)


accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
model = nn.Sequential(
    nn.Linear(64, 1024), nn.BatchNorm1d(1024), nn.ReLU(), nn.Linear(1024, 256), nn.Linear(256, 1)
)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
model, optimizer, train, validation = accelerator.prepare(model, optimizer, data(4000), data(256))
end = time.process_time() + 4
while time.process_time() < end:
    model.train()
    for inputs, targets in train:
        with accelerator.accumulate(model):
            accelerator.backward(F.mse_loss(model(inputs), targets))
            optimizer.step()
            optimizer.zero_grad()
    model.eval()
    for inputs, _ in validation:
        with torch.no_grad():
            accelerator.gather_for_metrics(model(inputs))
