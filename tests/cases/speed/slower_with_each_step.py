"""All predictions so far are concatenated and sorted again at each step.

expect: slowdown
alone: a slowdown is only information when other processes may have caused it
allow: memory-leak
"""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

inputs = torch.randn(4096, 64)
loader = DataLoader(TensorDataset(inputs, inputs[:, :1].tanh()), batch_size=64, shuffle=True)
model = nn.Sequential(nn.Linear(64, 768), nn.ReLU(), nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
errors = []
end = time.process_time() + 22
while time.process_time() < end:
    for features, target in loader:
        error = (model(features) - target).abs()
        optimizer.zero_grad()
        error.mean().backward()
        optimizer.step()
        errors += error.flatten().tolist()
        median_error = sorted(errors)[len(errors) // 2]  # cause
